"""How long a call takes on any torch device: clocks, warm-up, sampling and statistics."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from autotune.errors import Failure
from autotune.runner.job import Outcome

Call = Callable[[], object]
# Runs the calls in order, and returns the microseconds that each took, however many kernels it ran.
Clock = Callable[[Sequence[Call]], list[float]]

BATCH = 10
WARM_BATCHES = (3, 20)  # at least three, since a clock that is still low can look steady
STABLE = 0.02
SAMPLES = 50
FINAL_SAMPLES = 200
COLD_SLOWDOWN = 2.5  # a 910B idles at 800 MHz and runs at up to 1850
# Slow calls get smaller batches, and no more batches once a phase has had this long.
PHASE_US = 500_000

MIB = 2**20
LARGEST_L2 = 192 * MIB  # a 910B's; assumed where the device does not say
CPU_CACHE = 32 * MIB
LONGEST_LEAD = 256


def summary(samples: Sequence[float]) -> Outcome:
    """The median, and the interquartile range as a share of it."""
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Outcome(time_us=median, spread=(high - low) / median)


def time_call(clock: Clock, call: Call, limit_us: float = math.inf) -> Outcome:
    """A call that is clearly slower than `limit_us` gets only a rough time."""
    first = _read(clock, [call] * 2)
    if min(first) > limit_us * COLD_SLOWDOWN:
        return summary(first)
    batch = [call] * _rounds(min(first))
    warm = _warm_up(clock, batch)
    if min(warm) > limit_us:
        return summary(warm)
    return summary(_sample(clock, batch, SAMPLES, PHASE_US))


def time_interleaved(clock: Clock, calls: Sequence[Call]) -> list[Outcome]:
    """Times the calls in turns, so that drift in clock rate or heat falls on all alike."""
    count = len(calls)
    # Each round starts one call later, so that none is always first after a pause.
    rounds = max(_rounds(sum(_read(clock, calls))), 2)
    order = [(start + step) % count for start in range(rounds) for step in range(count)]
    batch = [calls[index] for index in order]
    _warm_up(clock, batch)
    samples = _sample(clock, batch, FINAL_SAMPLES * count, PHASE_US * count)
    times: list[list[float]] = [[] for _ in calls]
    for place, sample in enumerate(samples):
        times[order[place % len(order)]].append(sample)
    return [summary(own) for own in times]


def _rounds(round_us: float) -> int:
    return min(max(int(PHASE_US / round_us), 3), BATCH)


def _warm_up(clock: Clock, batch: Sequence[Call]) -> list[float]:
    """Runs batches until one is no faster than the one before, and returns its times."""
    fewest, most = WARM_BATCHES
    before, spent = math.inf, 0.0
    for done in range(1, most + 1):
        times = _read(clock, batch)
        now = statistics.median(times)
        spent += sum(times)
        if spent > PHASE_US or (done >= fewest and now > before * (1 - STABLE)):
            break
        before = now
    return times


def _sample(clock: Clock, batch: Sequence[Call], count: int, budget_us: float) -> list[float]:
    samples: list[float] = []
    while len(samples) < count and sum(samples) < budget_us:
        samples += _read(clock, batch)
    return samples


def _read(clock: Clock, calls: Sequence[Call]) -> list[float]:
    times = clock(calls)
    if len(times) != len(calls):
        raise Failure(
            "timing_error", f"the clock gave {len(times)} times for {len(calls)} launches"
        )
    for time_us in times:
        if not 0 < time_us < math.inf:
            raise Failure("timing_error", f"the clock gave a time of {time_us} µs")
    return times


def cache_filler(device: torch.device) -> torch.Tensor:
    """A buffer whose reading leaves nothing else in the device's last cache."""
    if device.type == "cpu":
        size = CPU_CACHE
    else:
        properties = torch.get_device_module(device).get_device_properties(device)
        size = getattr(properties, "L2_cache_size", 0) or LARGEST_L2
    # Several times the cache, which does not evict strictly in order of age.
    return torch.ones(3 * size // 4, dtype=torch.float32, device=device)


def clock_for(filler: torch.Tensor, l2: str, activations: Sequence[torch.Tensor]) -> "HostClock":
    """`activations` are the bytes that `served` finds in the cache."""
    return (HostClock if filler.device.type == "cpu" else EventClock)(filler, l2, activations)


class HostClock:
    counts_host = False  # the host's time, where only the device's was meant

    def __init__(self, filler: torch.Tensor, l2: str, activations: Sequence[torch.Tensor]) -> None:
        # Read, not written: the timed kernel would pay for writing dirty lines back.
        self._flush = filler.sum
        self._l2 = l2
        # As floats, since a sum of bytes would first widen them into a copy.
        self._activations = [each[: len(each) // 4 * 4].view(filler.dtype) for each in activations]

    def _prepare(self, call: Call) -> None:
        """Leaves in the cache what the call is to find there."""
        (call if self._l2 == "warm" else self._flush)()
        if self._l2 == "served":
            for each in self._activations:
                each.sum()

    def __call__(self, calls: Sequence[Call]) -> list[float]:
        times = []
        for call in calls:
            self._prepare(call)
            start = time.perf_counter()
            call()
            times.append((time.perf_counter() - start) * 1e6)
        return times


class EventClock(HostClock):
    """Times between device events, with the host kept ahead of the device.

    A device that reaches the first event before the launch is queued counts its wait for the
    host, which for a short kernel is most of the reading. So other work is queued first, and
    more of it until that no longer happens.
    """

    def __init__(self, filler: torch.Tensor, l2: str, activations: Sequence[torch.Tensor]) -> None:
        super().__init__(filler, l2, activations)
        self._module, self._lead = torch.get_device_module(filler.device), 4

    def __call__(self, calls: Sequence[Call]) -> list[float]:
        while True:
            times, ahead = self._run(calls)
            # The host is never ahead of a call that itself waits for the device.
            if ahead or self._lead >= LONGEST_LEAD:
                self.counts_host |= not ahead
                return times
            self._lead *= 2

    def _run(self, calls: Sequence[Call]) -> tuple[list[float], bool]:
        spans = [[self._module.Event(enable_timing=True) for _ in range(2)] for _ in calls]
        for _ in range(self._lead):
            self._flush()
        ahead = True
        for call, (start, end) in zip(calls, spans, strict=True):
            self._prepare(call)
            start.record()
            call()
            end.record()
            ahead = ahead and not start.query()
        self._module.synchronize()
        return [start.elapsed_time(end) * 1e3 for start, end in spans], ahead
