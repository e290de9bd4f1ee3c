"""Clocks for any torch device. Each reading spans one whole call, however many kernels it runs."""

import time
from collections.abc import Sequence

import torch

from autotune.runner.device.timing import Call, Clock

MIB = 2**20
LARGEST_L2 = 192 * MIB  # a 910B's; assumed where the device does not say
CPU_CACHE = 32 * MIB
LONGEST_LEAD = 256


def cache_filler(device: torch.device) -> torch.Tensor:
    """A buffer whose reading leaves nothing else in the device's last cache."""
    if device.type == "cpu":
        size = CPU_CACHE
    else:
        properties = torch.get_device_module(device).get_device_properties(device)
        size = getattr(properties, "L2_cache_size", 0) or LARGEST_L2
    # Several times the cache, which does not evict strictly in order of age.
    return torch.ones(3 * size // 4, dtype=torch.float32, device=device)


def clock_for(filler: torch.Tensor, cold: bool) -> Clock:
    return (HostClock if filler.device.type == "cpu" else EventClock)(filler, cold)


class HostClock:
    def __init__(self, filler: torch.Tensor, cold: bool) -> None:
        # Read, not written: the timed kernel would pay for writing dirty lines back.
        self._flush = filler.sum
        self._cold = cold

    def __call__(self, calls: Sequence[Call]) -> list[float]:
        times = []
        for call in calls:
            (self._flush if self._cold else call)()
            start = time.perf_counter()
            call()
            times.append((time.perf_counter() - start) * 1e6)
        return times


class EventClock:
    """Times between device events, with the host kept ahead of the device.

    A device that reaches the first event before the launch is queued counts its wait for the
    host, which for a short kernel is most of the reading. So other work is queued first, and
    more of it until that no longer happens.
    """

    def __init__(self, filler: torch.Tensor, cold: bool) -> None:
        self._module = torch.get_device_module(filler.device)
        self._flush = filler.sum
        self._cold = cold
        self._lead = 4

    def __call__(self, calls: Sequence[Call]) -> list[float]:
        while True:
            times, ahead = self._run(calls)
            # The host is never ahead of a call that itself waits for the device.
            if ahead or self._lead >= LONGEST_LEAD:
                return times
            self._lead *= 2

    def _run(self, calls: Sequence[Call]) -> tuple[list[float], bool]:
        spans = [[self._module.Event(enable_timing=True) for _ in range(2)] for _ in calls]
        for _ in range(self._lead):
            self._flush()
        ahead = True
        for call, (start, end) in zip(calls, spans, strict=True):
            (self._flush if self._cold else call)()
            start.record()
            call()
            end.record()
            ahead = ahead and not start.query()
        self._module.synchronize()
        return [start.elapsed_time(end) * 1e3 for start, end in spans], ahead
