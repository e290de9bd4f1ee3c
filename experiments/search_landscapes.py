"""Judges the samplers on exhaustively measured landscapes, as best time / time found.

A landscape is a gzipped CSV of every legal config: knob columns, optional m, n and k, and either
us_* columns (their median counts) or time_ms. The default is our int8 GEMM on an H100.
"""

import argparse
import csv
import gzip
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from search_curves import Curves, plot, print_table

from autotune.search import Search, minimize
from autotune.search.hints import History

H100 = Path(__file__).parent / "data" / "h100_int8_landscape.csv.gz"
SHAPE = ("m", "n", "k")
PAST_TRIALS = 100

Trials = list[tuple[dict[str, int], dict[str, int], float]]


@dataclass
class Landscape:
    shape: dict[str, int]
    knobs: list[str]
    times: dict[tuple[int, ...], float]

    def search(self, trials: int, seed: int, sampler: str, history: History = ()) -> Trials:
        space = dict(zip(self.knobs, map(set, zip(*self.times, strict=True)), strict=True))
        done: Trials = []

        def legal(config: dict[str, int]) -> bool:
            return tuple(config.values()) in self.times

        def measure(config: dict[str, int]) -> float:
            done.append((self.shape, config, self.times[tuple(config.values())]))
            return done[-1][2]

        if sampler == "guided":
            minimize(space, measure, legal, trials, seed, self.shape, history)
        else:
            search = Search(space, legal, seed, sampler=sampler)
            while len(done) < trials and (config := search.ask()):
                search.tell(config, measure(config))
        return done

    def curve(self, trials: Trials) -> list[float]:
        return list(min(self.times.values()) / np.minimum.accumulate([t for *_, t in trials]))


def read(path: Path) -> list[Landscape]:
    with gzip.open(path, "rt", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    timings = [name for name in rows[0] if name.startswith(("us_", "time_"))]
    knobs = [name for name in rows[0] if name not in (*SHAPE, *timings, "std_ms")]
    shapes: dict[tuple[int, ...], dict[tuple[int, ...], float]] = defaultdict(dict)
    for row in rows:
        shape = tuple(int(row[name]) for name in SHAPE if name in row)
        time = statistics.median(float(row[name]) for name in timings)
        shapes[shape][tuple(int(row[name]) for name in knobs)] = time
    return [Landscape(dict(zip(SHAPE, s, strict=False)), knobs, t) for s, t in shapes.items()]


def with_history(
    landscapes: list[Landscape], source: str, trials: int, seeds: random.Random
) -> Iterator[list[float]]:
    """A curve for each landscape, given what the sampler `source` found on all the others."""
    pasts = [each.search(PAST_TRIALS, seeds.getrandbits(32), source) for each in landscapes]
    for each, own in zip(landscapes, pasts, strict=True):
        history = [trial for past in pasts if past is not own for trial in past]
        yield each.curve(each.search(trials, seeds.getrandbits(32), "guided", history))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[H100])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--plot", type=Path, help="write the curves to this image")
    args = parser.parse_args()
    landscapes = [each for path in args.files for each in read(path)]
    seeds, repeats = random.Random(0), range(args.seeds)
    curves: Curves = {}
    for sampler in ("guided", "tpe", "random"):
        curves[sampler] = [
            each.curve(each.search(args.trials, seeds.getrandbits(32), sampler))
            for _ in repeats
            for each in landscapes
        ]
    for source in ("guided", "random") if landscapes[0].shape else ():
        curves[f"guided, after {source} searches of the other shapes"] = [
            curve for _ in repeats for curve in with_history(landscapes, source, args.trials, seeds)
        ]
    print_table(curves, [count for count in (1, 10, 30, 50, 100) if count <= args.trials])
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
