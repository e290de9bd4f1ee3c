"""Maps a range of values to pixels."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: int  # the pixel of `low`
    end: int

    def __call__(self, value: float) -> int:
        """Whole pixels, which keep a page of many charts small."""
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start))

    def ticks(self, most: int, least_step: float = 0) -> list[float]:
        """Round values."""
        rough = max((self.high - self.low) / most, least_step)
        decade = 10.0 ** math.floor(math.log10(rough))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [step * index for index in steps]
