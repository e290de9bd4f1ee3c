import pytest

from autotune import emulator
from autotune.ops import emulated


@pytest.fixture
def launches(monkeypatch):
    """The text, M and buffers of every kernel that the emulator runs."""
    seen, compile_kernel = [], emulator.compile_kernel

    def spy(source):
        kernel = compile_kernel(source)
        run = kernel.run
        kernel.run = lambda chip, m, buffers: (
            seen.append((source, m, buffers)),
            run(chip, m, buffers),
        )
        return kernel

    emulated.load.cache_clear()
    monkeypatch.setattr(emulator, "compile_kernel", spy)
    yield seen
    emulated.load.cache_clear()
