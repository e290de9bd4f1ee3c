"""How long a launch and a copy take, for the ranking and the roofline.

These are the timing model's figures in short form; docs/estimates.md gives their sources.
"""

import functools
import math

from autotune.space.plan import LINE_BYTES

READ_BYTES_PER_CYCLE = 170  # one core, from L2
WRITE_BYTES_PER_CYCLE = 118
L2_BYTES_PER_CYCLE = 2250  # all cores together
L2_SHARE = 0.85  # of L2's size that holds data
HBM_ROW_BYTES = 14  # lost at each jump to another row
BURST_CYCLES = 4.18
ISSUE_CYCLES = 4
PIPE_LATENCY = 21  # cycles
HIT_LATENCY = 210
MISS_LATENCY = 387
CROSS_CORE_US = 0.5


def launch_us(cores: int, is_mixed: bool) -> float:
    """With a cold L2."""
    return 4.11 + 0.14 * cores + 7.19 * is_mixed


@functools.lru_cache(maxsize=1024)
def bursts_per_row(nbytes: int, pitch: int) -> float:
    """A converting copy cuts a row into bursts as large as its start's alignment allows.

    This is the mean over tiles that lie side by side.
    """
    total = 0
    for start in range(0, 4 * nbytes, nbytes):
        alignment = math.gcd(pitch, start, LINE_BYTES)
        burst = 64 if alignment < 32 else max(alignment, 128)
        whole, rest = divmod(nbytes + burst - alignment, burst)
        total += whole + (rest // 128).bit_count() + (rest % 128 > 0)
    return total / 4


def read_cycles(rows: int, nbytes: int, bursts: float, missed: float) -> float:
    """One copy while nothing else runs. `missed` is the share of it that comes from HBM."""
    moving = nbytes / READ_BYTES_PER_CYCLE + missed * (3.43 * nbytes / LINE_BYTES + 1.79)
    return 16 + rows * math.hypot(moving, BURST_CYCLES * bursts)


def write_cycles(rows: int, nbytes: int, bursts: float) -> float:
    return 16 + rows * math.hypot(nbytes / WRITE_BYTES_PER_CYCLE, BURST_CYCLES * bursts)


def shared(alone: float, at_full_rate: float) -> float:
    """Queueing sets in before a shared path is full."""
    return float((alone**4 + at_full_rate**4) ** 0.25)
