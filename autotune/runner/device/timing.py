"""How long a call takes: warm-up, sampling and statistics, over any clock."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Call = Callable[[], object]
# Runs the calls in order, and returns the microseconds that each took.
Clock = Callable[[Sequence[Call]], list[float]]

BATCH = 10
WARM_BATCHES = (3, 20)  # at least three, since a clock that is still low can look steady
STABLE = 0.02
SAMPLES = 50
FINAL_SAMPLES = 200
COLD_SLOWDOWN = 2.5  # a 910B idles at 800 MHz and runs at up to 1850
# Slow calls get smaller batches, and no more batches once a phase has had this long.
PHASE_US = 500_000


class TimingError(Exception):
    """The clock's readings cannot be trusted."""


@dataclass(frozen=True)
class Timing:
    time_us: float  # the median
    spread: float  # the interquartile range, as a share of the median

    @staticmethod
    def of(samples: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return Timing(median, (high - low) / median)


def time_call(clock: Clock, call: Call, limit_us: float = math.inf) -> Timing:
    """A call that is clearly slower than `limit_us` gets only a rough time."""
    first = _read(clock, [call] * 2)
    if min(first) > limit_us * COLD_SLOWDOWN:
        return Timing.of(first)
    batch = [call] * _rounds(min(first))
    warm = _warm_up(clock, batch)
    if min(warm) > limit_us:
        return Timing.of(warm)
    return Timing.of(_sample(clock, batch, SAMPLES, PHASE_US))


def time_interleaved(clock: Clock, calls: Sequence[Call]) -> list[Timing]:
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
    return [Timing.of(own) for own in times]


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
        raise TimingError(f"the clock gave {len(times)} times for {len(calls)} launches")
    for time in times:
        if not 0 < time < math.inf:
            raise TimingError(f"the clock gave a time of {time} µs")
    return times
