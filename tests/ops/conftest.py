import pytest

from autotune.ops import loading
from autotune.ops.loading import load_in_emulator


@pytest.fixture
def launches(monkeypatch):
    """The text, M and buffers of every kernel that the emulator runs."""
    seen = []

    class Spy(loading.EmulatedKernel):
        def run(self, m, buffers):
            seen.append((self.source.text, m, buffers))
            super().run(m, buffers)

    load_in_emulator.cache_clear()
    monkeypatch.setattr(loading, "EmulatedKernel", Spy)
    yield seen
    load_in_emulator.cache_clear()
