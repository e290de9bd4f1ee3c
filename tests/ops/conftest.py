import pytest

from autotune.ops import loading
from autotune.ops.loading import load_in_emulator


@pytest.fixture
def launches(monkeypatch):
    """The text, M and buffers of every kernel that the emulator runs."""
    seen, compile_kernel = [], loading.compile_kernel

    def spy(source):
        kernel = compile_kernel(source)
        run = kernel.run
        kernel.run = lambda chip, m, buffers: (
            seen.append((source.text, m, buffers)),
            run(chip, m, buffers),
        )
        return kernel

    load_in_emulator.cache_clear()
    monkeypatch.setattr(loading, "compile_kernel", spy)
    yield seen
    load_in_emulator.cache_clear()
