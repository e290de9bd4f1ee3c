"""Judges the sampler on exhaustively measured landscapes, as best time / time found.

    python -m experiments.sampler.search_landscapes [--left-out] [--samplers guided tpe random]
    python -m experiments.sampler.search_landscapes --files FILE.csv.gz... [--trials 100]

A landscape is a gzipped CSV of every config: knob columns, optional m, n and k, and either us_*
columns (their median counts) or one time. An empty time is a config that the compiler refused.
The sampler was developed on data/*_landscape.csv.gz; the left-out ones only judge it.
"""

import argparse
import csv
import gzip
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from autotune.search import Search
from experiments import DATA

SHAPE = ("m", "n", "k")
SEQUENCE = 4  # shapes that are tuned in turn


@dataclass
class Landscape:
    shape: dict[str, int]
    knobs: list[str]
    times: dict[tuple[int, ...], float | None]

    def search(self, trials, seed, sampler, history=(), knows_shape=True):
        space = dict(zip(self.knobs, map(set, zip(*self.times, strict=True)), strict=True))
        context = self.shape if knows_shape else None
        search = Search(
            space, lambda x: tuple(x.values()) in self.times, seed, context, history, sampler
        )
        done = []
        while len(done) < trials and (config := search.ask()):
            search.tell(config, time := self.times[tuple(config.values())])
            done.append((self.shape, config, time))
        return done

    def score(self, trials):
        found = min((time for *_, time in trials if time), default=math.inf)
        return min(filter(None, self.times.values())) / found


def read(path):
    with gzip.open(path, "rt", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    timings = [name for name in rows[0] if name.startswith(("us_", "time_"))]
    knobs = [name for name in rows[0] if name not in (*SHAPE, *timings, "std_ms")]
    shapes = defaultdict(dict)
    for row in rows:
        shape = tuple(int(row[name]) for name in SHAPE if name in row)
        time = row[timings[0]] and statistics.median(float(row[name]) for name in timings)
        shapes[shape][tuple(int(row[name]) for name in knobs)] = time or None
    return [Landscape(dict(zip(SHAPE, s, strict=False)), knobs, t) for s, t in shapes.items()]


def alone(landscapes, trials, seed, sampler, knows_shape=True):
    return [x.score(x.search(trials, seed, sampler, knows_shape=knows_shape)) for x in landscapes]


def in_turn(landscapes, trials, seed, sampler):
    """In order of M, each with the earlier ones as history."""
    for first in range(0, len(landscapes), SEQUENCE):
        history = []
        for each in sorted(landscapes[first : first + SEQUENCE], key=lambda x: x.shape["m"]):
            history += (done := each.search(trials, seed, sampler, list(history)))
            yield each.score(done)


def independent_knobs(seed, sampler):
    """The trials that six knobs of 12 values take, up to 200."""
    search = Search({f"x{index}": range(1, 13) for index in range(6)}, seed=seed, sampler=sampler)
    for trial in range(1, 201):
        config = search.ask()
        search.tell(config, 1 + sum(abs(math.log(value / 5)) for value in config.values()))
        if set(config.values()) == {5}:
            return trial
    return math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--left-out", action="store_true")
    parser.add_argument("--files", nargs="+", type=Path)
    parser.add_argument("--trials", type=int, default=30, help="for --files")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--samplers", nargs="+", default=["guided"])
    args = parser.parse_args()
    if args.files:
        given = [each for path in args.files for each in read(path)]
        tasks = {f"{args.trials} trials": lambda *run: alone(given, args.trials, *run)}
    else:
        name = "h200_{}_left_out.csv.gz" if args.left_out else "h100_{}_landscape.csv.gz"
        bf16, int8 = (read(DATA / name.format(dtype)) for dtype in ("bf16", "int8"))
        tasks = {
            "bf16, 24 trials, in turn": lambda *run: in_turn(bf16, 24, *run),
            "bf16, 24 trials, alone": lambda *run: alone(bf16, 24, *run),
            "int8, 30 trials, alone": lambda *run: alone(int8, 30, *run),
            "the same, not told the shape": lambda *run: alone(int8, 30, *run, knows_shape=False),
        }
    for sampler in args.samplers:
        for title, task in tasks.items():
            scores = [score for seed in range(args.seeds) for score in task(seed, sampler)]
            error = statistics.stdev(scores) / math.sqrt(len(scores))
            mean = statistics.mean(scores)
            print(
                f"{sampler}, {title}: {mean:.3f} ± {error:.3f}, worst {min(scores):.2f}", flush=True
            )
        if not (args.files or args.left_out):
            needed = [independent_knobs(seed, sampler) for seed in range(args.seeds)]
            print(f"{sampler}, independent knobs: solved after {needed} trials")


if __name__ == "__main__":
    main()
