"""How long a launch and a copy take, for the ranking and the roofline.

These are the timing model's figures in short form; docs/estimates.md gives their sources.
"""

import math

from autotune.space.plan import LINE_BYTES

READ_BYTES_PER_CYCLE = 170  # one core, from L2
WRITE_BYTES_PER_CYCLE = 118
L2_BYTES_PER_CYCLE = 108  # per core of the chip, when all of them read
HIT_LATENCY = 210  # cycles
MISS_LATENCY = 370
CROSS_CORE_US = 0.5


def launch_us(cores: int, is_mixed: bool) -> float:
    """With a cold L2."""
    return 4.3 + 0.14 * cores + 7.0 * is_mixed


def bursts_per_row(nbytes: int, pitch: int) -> float:
    """A converting copy cuts a row into bursts as large as its start's alignment allows."""
    alignment = math.gcd(pitch, nbytes, LINE_BYTES)
    if alignment < 32:
        return nbytes / 64 + 1
    if alignment < 128:
        return nbytes / 128 + 1 - alignment / 256
    # Tiles that are not whole lines wide start now on a line and now inside one.
    return math.ceil(nbytes / alignment) * (0.8 if pitch % LINE_BYTES == 0 < nbytes % 512 else 1)


def copy_cycles(rows: float, nbytes: float, bursts: float, rate: float, missed: float) -> float:
    """One copy while nothing else runs. `missed` is the share of it that comes from HBM."""
    streaming = rows * (nbytes / rate + missed * (3.0 * nbytes / LINE_BYTES + 2.1))
    return 16 + math.hypot(streaming, 4.1 * rows * bursts)


def shared(alone: float, at_full_rate: float) -> float:
    """Queueing sets in before a shared path is full."""
    return float((alone**4 + at_full_rate**4) ** 0.25)
