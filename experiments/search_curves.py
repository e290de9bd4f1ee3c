"""Prints and plots the search experiments' curves of best time / time found."""

from pathlib import Path

import numpy as np

Curves = dict[str, list[list[float]]]  # by sampler: for each run, a value after each trial


def print_table(curves: Curves, counts: list[int]) -> None:
    width = max(map(len, curves))
    print(f"{'trials':{width}}", *(f"{count:>15}" for count in counts))
    for name, runs in curves.items():
        values = np.array(runs)[:, np.array(counts) - 1]
        cells = zip(values.mean(0), values.std(0) / np.sqrt(len(runs)), strict=True)
        print(f"{name:{width}}", *(f"{mean:7.3f} ± {error:.3f}" for mean, error in cells))


def plot(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, runs in curves.items():
        mean = np.mean(runs, axis=0)
        axes.plot(range(1, len(mean) + 1), mean, label=name)
    axes.set(xlabel="trials", ylabel="best time / time found")
    axes.set_ylim(max(axes.get_ylim()[0], 0.5), 1.005)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)
