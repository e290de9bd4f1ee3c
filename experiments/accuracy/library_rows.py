"""Published timings of the vendor's library, in data/library_timings.csv.

Each row names its source. Those from msopmodeling's test data (Mulan PSL 2) are medians of
launches inside running models; the scored rows are the plain and W8A8 GEMMs among them. The others
come from cann-bench (CANN OSL 2.0), FlagGems (Apache 2.0) and pto-dsl. Ours are the reading of
`l2`, the chip of an A3 row, the layout of bf16 weights in a model, and evening out the groups.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

from autotune.space import Chip, Problem, find_chip
from autotune.space.problem import FIELDS
from experiments import DATA

TABLE = DATA / "library_timings.csv"
# From the same sources, with each call's load. No fit reads it. The times with SwiGLU include a
# conversion of all weights to NZ, so they only bound the fused kernel from above.
EXPERT_TABLE = TABLE.with_name("expert_timings.csv")
_PIPES = ("cube", "scalar", "mte2", "fixpipe", "vector")


@dataclass(frozen=True)
class LibraryRow:
    id: str
    is_scored: bool
    op: str  # as the profiler or the benchmark names it
    problem: Problem
    chip: Chip
    l2: str
    time_us: float
    blocks: int | None
    busy_us: dict[str, float]  # where the profile has them
    source: str

    @property
    def group(self) -> tuple[int, int]:
        """Rows of one weight matrix are left out of a fit together."""
        return self.problem.n, self.problem.k


def library_rows(table: Path = TABLE) -> list[LibraryRow]:
    return [_parse(row) for row in csv.DictReader(table.read_text("utf-8").splitlines())]


def scored_rows() -> list[LibraryRow]:
    return [row for row in library_rows() if row.is_scored]


def _parse(row: dict[str, str]) -> LibraryRow:
    return LibraryRow(
        id=row["id"],
        is_scored=row.get("scored") == "yes",
        op=row["op"],
        problem=Problem(**{name: row[name] for name in FIELDS if row.get(name)}),
        chip=find_chip(row["chip"]),
        l2=row["l2"],
        time_us=float(row["time_us"]),
        blocks=int(row["blocks"]) if row.get("blocks") else None,
        busy_us={pipe: float(row[f"{pipe}_us"]) for pipe in _PIPES if row.get(f"{pipe}_us")},
        source=row["source"],
    )
