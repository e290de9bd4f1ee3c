"""Checks a kernel that was just compiled on this machine, with nothing but torch.

A search has validated the text far more thoroughly. This catches what can change afterwards: the
compiler, the driver and the card. Inputs are small integers and scales are powers of two, so no
sum rounds. The rows of A repeat, so the reference is cheap at any M.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from autotune.errors import Failure
from autotune.runtime.tensors import TORCH_DTYPES, named_views, unpack
from autotune.space import Problem
from autotune.space.epilogue import multiply, pack_scale_bits
from autotune.space.tensor import UINT64

_PERIOD = 61  # a prime, so that no tile's rows are those of another
_COLUMNS = 1024  # of B at a time, since the reference widens it to fp64
_POISON = 0x7F


def prove(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    """Raises a Failure unless every element is right, at both ends of the M that it serves."""
    for m in {problem.m, problem.m // 2 + 1}:
        with torch.device("cpu"):  # a server may have made its card the default
            _prove_at(replace(problem, m=m), launch, device)


def _prove_at(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    memories = {t.name: torch.zeros(t.nbytes, dtype=torch.uint8) for t in problem.tensors()}
    memories["c"].fill_(_POISON)
    x = named_views(problem, problem.m, list(memories.values()))
    _fill(problem, x)
    on_card = {name: memory.to(device) for name, memory in memories.items()}
    if not launch(problem.m, *on_card.values()):
        raise Failure("wrong", f"it refuses M = {problem.m}")
    memories["c"].copy_(on_card["c"])
    if wrong := _count_wrong(problem, x):
        raise Failure("wrong", f"{wrong} of {x['c'].numel()} elements are wrong at M = {problem.m}")


def _fill(problem: Problem, x: dict[str, Tensor]) -> None:
    generator = torch.Generator().manual_seed(0)  # the program's own stays as it is

    def draw(shape: tuple[int, ...]) -> Tensor:
        values = torch.randint(-2, 2, shape, generator=generator, dtype=torch.int8)
        return values.add_(values >= 0)  # a zero would hide a missing term

    rows = draw((*x["a"].shape[:-2], _PERIOD, problem.k))
    x["a"].copy_(rows[..., torch.arange(problem.m) % _PERIOD, :])
    x["b"].copy_(draw(x["b"].shape))
    if (b := problem.tensor("b")).is_packed:  # its padding is zeros
        height, width = b.stored_shape
        x["b"][..., height:, :] = x["b"][..., -1, :, width % b.nz_width or b.nz_width :] = 0
    for step in (step for step in problem.epilogue if step.dtype):
        values = draw(x[step.name].shape).float()
        if step.formula is multiply:
            values = 2.0 ** (values - 3 * (step.name == "scale"))
        if step.dtype == UINT64:
            values = pack_scale_bits(values.view(torch.int32).long(), 0, is_signed=True)
        x[step.name].copy_(values)
    if problem.groups:
        x["group_ends"].copy_(torch.tensor(problem.even_group_ends()))


def _count_wrong(problem: Problem, x: dict[str, Tensor]) -> int:
    b = x["b"]
    if problem.tensor("b").is_packed:
        b = unpack(problem.tensor("b"), b)
        b = b.mT if problem.layout_b == "nz_col" else b
    ends = x["group_ends"].tolist() if problem.groups else [problem.m]
    wrong = 0
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        weights = b[group] if problem.groups else b
        a = x["a"][..., start : start + _PERIOD, :].double()
        sums = torch.cat([a @ part.double() for part in weights.split(_COLUMNS, -1)], -1)
        for first in range(start, end, _PERIOD):
            rows = slice(first, min(first + _PERIOD, end))
            right = _finished(problem, sums[..., : rows.stop - first, :], x, group, rows)
            wrong += int((~_agrees(problem, x["c"][..., rows, :], right)).sum())
    return wrong


def _finished(
    problem: Problem, values: Tensor, x: dict[str, Tensor], group: int, rows: slice
) -> Tensor:
    """The epilogue, and the rounding to the output's type."""
    for step in problem.epilogue:
        operand = x.get(step.name)
        if operand is not None:
            operand = operand.int().view(torch.float32) if step.dtype == UINT64 else operand
            if step.along == "m":
                operand = operand[rows, None]
            elif problem.groups:
                operand = operand[group]
        values = step.formula(values, operand)
    values = values.round().clamp(-128, 127) if problem.out_dtype == "int8" else values
    return values.to(TORCH_DTYPES[problem.out_dtype])


def _agrees(problem: Problem, got: Tensor, right: Tensor) -> Tensor:
    """Equality, but a scaled result may lie one step off: the vendor leaves its ties open."""
    if not problem.scale:
        return got == right
    step = torch.finfo(got.dtype).eps * right.abs() if got.is_floating_point() else 1
    return (got.float() - right.float()).abs() <= step
