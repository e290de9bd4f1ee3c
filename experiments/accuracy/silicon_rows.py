"""Turns a table of published GEMM timings into problems and schedules.

id, group, scored, kernel   A group is one problem from one source.
assumed_chip or chip, cores
m, n, k, dtype_in, dtype_out, layout_a, layout_b   The problem. zN means NZ.
l1_m, l1_n, l1_k, l0_m, l0_n, l0_k, l1_stages, l0_stages, l0c_stages, swizzle, swizzle_dir,
split_k, unit_flag          An empty cell takes CATLASS's default, with unit_flag off.
other                       Joined by `;`: l1_ka=N, core_tile=MxN, preload=1, sync=manual,
                            shuffle_k=1, A resident, consecutive tiles, repack B, dequant.
time_us, cache_state, method   L2 is cold unless it says warm. An aic_time leaves out the launch.
"""

import csv
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.api import trace_schedule
from autotune.model.calibration import Sample
from autotune.space import CHIPS, Chip, Problem, Schedule, find_chip
from autotune.space.legality import Illegal, faults
from autotune.space.plan import Plan
from autotune.space.rules import ALL_RULES, Rule
from experiments import DATA

PUBLISHED = DATA / "published_timings.csv"

_PACKED = {"zn": "nz", "nz": "nz", "nZ": "nz_col"}  # CATLASS's names, in which case matters


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def says(self, remark: str) -> bool:
        return remark.lower() in self["other"].lower()

    def number(self, name: str, default: int = 0) -> int:
        """From the column of that name, or else from `other`."""
        pair = re.search(rf"\b{name}\s*=\s*(\d+)", self["other"], re.IGNORECASE)
        return int(float(self[name])) if self[name] else int(pair[1]) if pair else default

    @property
    def scored(self) -> bool:
        return self["scored"].lower() == "yes"

    @property
    def family(self) -> str:
        """Whose kernel it is, such as catlass or ptodsl."""
        return self["kernel"].split("_")[0]

    @property
    def time_us(self) -> float | None:
        return float(self["time_us"]) if self["time_us"] else None

    @property
    def l2(self) -> str:
        """Most sources do not say. The vendor's tuner clears L2, as ours does by default."""
        return "warm" if self["cache_state"].lower() in ("warm", "hot") else "cold"

    @property
    def has_launch(self) -> bool:
        return "aic_time" not in self["method"]

    def sample(self, weight: float = 1.0) -> Sample:
        """Our kernel for this row. The published ones start all their cores, with work or not."""
        trace = trace_schedule(self.problem, self.nearest_schedule(), self.chip)
        times = self.time_us or math.nan, self.has_launch
        return Sample(trace, self.chip, self.l2, *times, weight, blocks=self.number("cores"))

    @property
    def core_tile(self) -> tuple[int, int] | None:
        """The rectangle of C that each core owns, if it does."""
        found = re.search(r"core_tile=(\d+)x(\d+)", self["other"])
        return (int(found[1]), int(found[2])) if found else None

    @property
    def chip(self) -> Chip:
        if self["assumed_chip"]:
            return find_chip(self["assumed_chip"])
        if named := re.search(r"910(B\d(-1|C)?|_93\d\d)", self["chip"]):
            return find_chip(named[0])
        return CHIPS["Ascend910B2" if self.number("cores") > 20 else "Ascend910B3"]

    @property
    def problem(self) -> Problem:
        dtype, out_dtype = self["dtype_in"], self["dtype_out"]
        scaled = dtype.lower() == "int8" and out_dtype.lower() not in ("", "int32")
        # CATLASS's quantised samples all take a scale per channel and one per token.
        on_vector_cores = scaled and (self.says("dequant") or self.family == "catlass")
        return Problem(
            **{size: self.number(size) for size in "mnk"},
            dtype=dtype,
            out_dtype=out_dtype,
            layout_a=_layout(self["layout_a"]),
            layout_b=_layout(self["layout_b"]),
            scale="channel" if scaled else None,
            token_scale=on_vector_cores,
        )

    @property
    def schedule(self) -> Schedule:
        problem = self.problem
        default = Schedule.vendor_default(problem)
        block_m = self.number("l0_m") or self.number("l1_m", default.block_m)
        block_n = self.number("l0_n") or self.number("l1_n", default.block_n)
        block_k = self.number("l0_k", default.block_k)
        tile_n = self.number("l1_n", block_n)
        return Schedule(
            block_m=block_m,
            block_n=block_n,
            block_k=block_k,
            l1_k=self.number("l1_k", 4 * block_k),
            l1_ka=0 if self.says("A resident") else self.number("l1_ka"),
            step_m=max(self.number("l1_m") // block_m, 1),
            step_n=max(tile_n // block_n, 1),
            l1_stages=self.number("l1_stages") or self.number("l1b_stages", 2),
            l0_stages=self.number("l0_stages", 2),
            l0c_stages=self.number("l0c_stages", 1),
            split_k=self.number("split_k", 1),
            cores=self.number("cores"),
            repack=self.says("repack A") + 2 * self.says("repack B"),
            rule_mask=self._rules(),
            **self._order(problem, tile_n),
        )

    def _rules(self) -> int:
        stated = {
            Rule.prefetch_tile: self.number("preload") or self.says("sync=manual"),
            Rule.stagger_k: self.number("shuffle_k"),
            Rule.unit_flag: self.number("unit_flag"),
            Rule.keep_resident: self.says("resident"),
            Rule.merge_loads: False,  # the published kernels load one row of fractals a call
        }
        return ALL_RULES - sum(rule for rule, is_on in stated.items() if not is_on)

    def _order(self, problem: Problem, tile_n: int) -> dict[str, int]:
        if self.core_tile:  # consecutive tiles of a band that wide come nearest to a rectangle
            return {"deal": 1, "swizzle": -(-self.core_tile[1] // tile_n), "swizzle_dir": 1}
        return {
            "deal": int(self.says("consecutive tiles")),
            # Where the row is silent, what CATLASS's samples choose.
            "swizzle": self.number("swizzle", 3),
            "swizzle_dir": self.number("swizzle_dir", int(problem.m <= problem.n)),
        }

    def nearest_schedule(self) -> Schedule:
        """The row's own if it is legal here; else one with what does not fit halved."""
        schedule = self.schedule
        while fault := next(faults(Plan(self.problem, schedule, self.chip)), None):
            if (smaller := _shrunk(schedule, fault[0])) == schedule:
                raise Illegal(f"illegal schedule: {fault[1]}")
            schedule = smaller
        return schedule


def _shrunk(schedule: Schedule, fault: str) -> Schedule:
    knobs = {
        "L1": ("l1_k", "l1_ka"),
        "L0A": ("block_k",),
        "L0B": ("block_k",),
        "L0C": ("l0c_stages",),
        "K slices": ("split_k",),
        "flag ids": ("l1_stages", "l0_stages"),
    }.get(fault, ())
    return replace(schedule, **{knob: -(-getattr(schedule, knob) // 2) for knob in knobs})


def _layout(name: str) -> str:
    return _PACKED.get(name) or _PACKED.get(name.lower()) or name or "row"


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        table = csv.DictReader(file, restval="")
        table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
        if missing := {"id", "m", "n", "k", "dtype_in"} - set(table.fieldnames):
            raise ValueError(f"{path} has no column named {' or '.join(sorted(missing))}.")
        return [Row({name: cells[name].strip() for name in table.fieldnames}) for cells in table]
