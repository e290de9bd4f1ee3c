"""torch.npu, as far as we use it and torch itself needs it."""

import contextlib
import itertools
import os
from types import SimpleNamespace

from torch_npu._card import CHIP, CORES, card


class _Config:
    """As the real one, it can be written and not read."""

    def __setattr__(self, name, value):
        if name == "allow_internal_format":
            card.internal_formats = value


config = _Config()
matmul = SimpleNamespace(allow_hf32=False)


def device_count():
    return int(os.environ.get("STANDIN_CARDS", 1))


def is_available():
    return device_count() > 0


def is_initialized():
    return True


def _is_in_bad_fork():
    return False


def manual_seed_all(seed):
    pass


def current_device():
    return card.index


def set_device(device):
    index = device if isinstance(device, int) else device.index
    assert 0 <= index < device_count(), "Invalid device id"
    card.index = index


@contextlib.contextmanager
def device(device):
    before = card.index
    set_device(device)
    yield
    card.index = before


def get_device_name(device_name=None):
    return CHIP


def get_device_properties(device_name=None):
    # A small L2, so that flushing it costs the tests little.
    return SimpleNamespace(
        name=CHIP, total_memory=64 << 30, L2_cache_size=4096, cube_core_num=CORES
    )


def synchronize(device=None):
    card.synchronize()


class Stream:
    _numbers = itertools.count(1)

    def __init__(self, number=None):
        self.number = next(self._numbers) if number is None else number

    def query(self):
        return not card.hanging

    def wait_stream(self, other):
        card.enqueue(lambda: card.barriers.get(other.number, set()).add(self.number))


def current_stream(device=None):
    return Stream(card.stream)


@contextlib.contextmanager
def stream(stream):
    before, card.stream = card.stream, stream.number
    yield
    card.stream = before


class Event:
    def __init__(self, enable_timing=False, blocking=False, interprocess=False):
        self._timed, self._reached_us = enable_timing, None

    def record(self, stream=None):
        card.check()
        card.enqueue(self._reach)

    def _reach(self):
        card.spend(0)
        self._reached_us = card.device_us

    def query(self):
        return self._reached_us is not None and self._reached_us <= card.host_us

    def elapsed_time(self, end_event):
        if not (self._timed and end_event._timed):
            raise RuntimeError("Both events must be created with enable_timing=True")
        card.synchronize()
        return (end_event._reached_us - self._reached_us) / 1e3


class NPUGraph:
    def replay(self):
        card.drain()
        for work in self._work:
            work()


@contextlib.contextmanager
def graph(npu_graph):
    card.synchronize()
    card.graph = npu_graph._work = []
    try:
        yield
        card.drain()
    finally:
        card.graph = None


def is_current_stream_capturing():
    return card.graph is not None
