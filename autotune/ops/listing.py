"""Counted problems as the text of a config. Standard library only."""

from collections import Counter
from collections.abc import Mapping

from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.chip import MOST_HBM_GIB

MAX_LISTED = 5000  # well inside a config's limits on problems, values and bytes
_MAX_BYTES = MOST_HBM_GIB * 2**30


def config_text(counts: Mapping[Problem | str, int]) -> str:
    """Text for a key says why that many calls are no problem. The heaviest problem comes first."""
    left_out = Counter({why: count for why, count in counts.items() if isinstance(why, str)})
    problems = [problem for problem in counts if isinstance(problem, Problem)]
    lines: list[str] = []
    for problem in sorted(problems, key=lambda each: (-counts[each] * each.flops, str(each))):
        if problem.operand_bytes > _MAX_BYTES:
            left_out["the operands fit on no card"] += counts[problem]
        elif len(lines) == MAX_LISTED:
            left_out[f"only the heaviest {MAX_LISTED} problems are listed"] += counts[problem]
        else:
            fields = problem.to_dict() | {"count": counts[problem]}
            pairs = ", ".join(f"{name}: {value}".lower() for name, value in fields.items())
            lines.append(f"  - {{{pairs}}}")
    if not lines:
        raise UserError("; ".join(["no GEMM that can be tuned has run", *left_out]))
    notes = [f"# Left out (count {count}): {why}" for why, count in left_out.items()]
    return "\n".join(["problems:", *lines, *notes, ""])
