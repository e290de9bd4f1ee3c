"""Batch invariance: the same rows, in other places and other company, must give the same bits."""

from collections.abc import Iterator, Mapping

import numpy as np

from autotune.runner.differences import bits_of
from autotune.runner.inputs import set_groups
from autotune.runner.operand import Array, Operand
from autotune.runner.reference import listed_ends
from autotune.space import Problem
from autotune.space.problem import OUTPUTS

Operands = Mapping[str, Operand]


def other_batches(problem: Problem, operands: Operands) -> Iterator[tuple[str, Array]]:
    """Each one's name, and which rows it has. A row stays with its group."""
    ends = listed_ends(problem, operands)
    spans = zip([0, *ends], ends, strict=False)
    turned = [np.arange(start, end)[::-1] for start, end in spans]
    yield "reversed", np.concatenate([*turned, np.arange(ends[-1], problem.m)])
    yield "thinned to every third", np.arange(ends[-1] - 1, -1, -3)[::-1]
    yield "cut to the last", np.array([ends[-1] - 1])


def with_rows(problem: Problem, operands: Operands, rows: Array) -> dict[str, Operand]:
    """The operands of that batch. The weights are shared, and the outputs are poisoned."""
    taken = dict(operands)
    for tensor in problem.tensors(len(rows)):
        name = tensor.name
        if name in ("a", "token_scale", f"group_{problem.group_list}", *OUTPUTS):
            taken[name] = Operand(tensor)
        for index in range(tensor.count) if name in ("a", "token_scale") else ():
            taken[name].write(operands[name].read(index).take(rows, int(tensor.is_vector)), index)
    ends = [int((rows < end).sum()) for end in listed_ends(problem, operands)]
    set_groups(problem, {name: x for name, x in taken.items() if x is not operands[name]}, ends)
    return taken


def changed_cells(whole: Operands, taken: Operands, rows: Array) -> int:
    changed = 0
    for name in whole.keys() & set(OUTPUTS):
        tensor = whole[name].tensor
        for index in range(tensor.count):
            before = whole[name].read(index).take(rows, int(tensor.is_vector))
            changed += int((bits_of(before) != bits_of(taken[name].read(index))).sum())
    return changed
