import pytest

from autotune.ops.loading import load_in_emulator
from autotune.runtime import emulated


@pytest.fixture
def launches(monkeypatch):
    """The text, M and buffers of every kernel that the emulator runs."""
    seen, compile_kernel = [], emulated.compile_kernel

    def spy(source, *options):
        kernel = compile_kernel(source, *options)
        run = kernel.run
        kernel.run = lambda chip, m, buffers: (
            seen.append((source, m, buffers)),
            run(chip, m, buffers),
        )
        return kernel

    load_in_emulator.cache_clear()
    monkeypatch.setattr(emulated, "compile_kernel", spy)
    yield seen
    load_in_emulator.cache_clear()
