"""Checks a kernel that was just compiled on this machine, with nothing but torch.

A search has validated the text far more thoroughly. This catches what can change afterwards: the
compiler, the driver and the card. Inputs are small integers and scales are powers of two, so no
sum rounds. The rows of A repeat, so the reference is cheap at any M.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.errors import Failure
from autotune.runtime.tensors import named_views, unpack
from autotune.space import Problem
from autotune.space.epilogue import Step, multiply, pack_scale_bits, swiglu
from autotune.space.problem import OUTPUTS
from autotune.space.tensor import INT4, UINT64

_PERIOD = 61  # a prime, so that no tile's rows are those of another
_COLUMNS = 1024  # of B at a time, since the reference widens it to fp64
_POISON = 0x7F


def prove(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    """Raises a Failure unless every element is right, at both ends of the M that it serves."""
    for m in {problem.m, problem.m // 2 + 1}:
        with torch.device("cpu"):  # a server may have made its card the default
            _prove_at(problem.at(m), launch, device)


def _prove_at(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    memories = {t.name: torch.zeros(t.nbytes, dtype=torch.uint8) for t in problem.tensors()}
    outputs = memories.keys() & set(OUTPUTS)
    for name in outputs:
        memories[name].fill_(_POISON)
    x = named_views(problem, problem.m, list(memories.values()))
    _fill(problem, x)
    on_card = {name: memory.to(device) for name, memory in memories.items()}
    if not launch(problem.m, *on_card.values()):
        raise Failure("wrong", f"it refuses M = {problem.m}")
    for name in outputs:
        memories[name].copy_(on_card[name])
    if wrong := _count_wrong(problem, x):
        raise Failure("wrong", f"{wrong} of {x['c'].numel()} elements are wrong at M = {problem.m}")


def _fill(problem: Problem, x: dict[str, Tensor]) -> None:
    generator = torch.Generator().manual_seed(0)  # the program's own stays as it is

    def draw(shape: tuple[int, ...]) -> Tensor:
        values = torch.randint(-2, 2, shape, generator=generator, dtype=torch.int8)
        return values.add_(values >= 0)  # a zero would hide a missing term

    rows = draw((*x["a"].shape[:-2], _PERIOD, problem.k))
    if problem.swiglu and problem.dtype != "int8":  # or its product would overflow fp16
        rows = rows / 32
    x["a"].copy_(rows[..., torch.arange(problem.m) % _PERIOD, :])
    x["b"].copy_(draw(x["b"].shape))
    if problem.b_dtype == INT4:
        x["b"].bitwise_and_(15).bitwise_or_(draw(x["b"].shape) << 4)
    if (b := problem.tensor("b").in_bytes()).is_packed:  # its padding is zeros
        height, width = b.stored_shape
        x["b"][..., height:, :] = x["b"][..., -1, :, width % b.nz_width or b.nz_width :] = 0
    shift = 11 if problem.swiglu and problem.dtype == "int8" else 3 + 3 * problem.is_w4a8
    for step in (step for step in (*problem.weight_steps, *problem.epilogue) if step.dtype):
        values = draw(x[step.name].shape).float()
        if step.formula is multiply:
            values = 2.0 ** (values - shift * (step.name == "scale"))
        if step.dtype == UINT64:
            values = pack_scale_bits(values.view(torch.int32).long(), 0, is_signed=True)
        x[step.name].copy_(values)
    for name, table in problem.group_tables(problem.group_ends()).items():
        if name in x:
            x[name].copy_(torch.tensor(table).view(x[name].shape))


def _count_wrong(problem: Problem, x: dict[str, Tensor]) -> int:
    b = x["b"]
    if problem.tensor("b").is_packed:
        b = unpack(problem.tensor("b"), b)
        b = b.mT if problem.layout_b == "nz_col" else b
    ends, wrong = problem.group_ends(), 0
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        a = x["a"][..., start : start + _PERIOD, :].double() - 8 * problem.is_w4a8
        sums = _product(problem, a, b[group] if problem.groups else b, x, group)
        for first in range(start, end, _PERIOD):
            rows = slice(first, min(first + _PERIOD, end))
            right = sums[..., : rows.stop - first, :]
            for step in problem.epilogue:
                right = step.formula(right, _operand(problem, step, x, group, rows))
            if problem.token_quant:
                scales = right.abs().amax(-1) / 127
                wrong += int((~_agrees(problem, x["out_scale"][rows], scales)).sum())
                right = right / scales.clamp(min=2.0**-126)[:, None]
            wrong += int((~_agrees(problem, x["c"][..., rows, :], right)).sum())
    return wrong


def _product(problem: Problem, a: Tensor, b: Tensor, x: dict[str, Tensor], group: int) -> Tensor:
    if problem.b_dtype == INT4:
        b = torch.stack([b << 4 >> 4, b >> 4], -1).flatten(-2)
    parts, stretch = [], torch.arange(problem.k) // (problem.scale_k or problem.k)
    for first in range(0, problem.n, _COLUMNS):
        weights = b[..., first : first + _COLUMNS].double()
        for step in problem.weight_steps:
            operand = _operand(problem, step, x, group).reshape(-1, problem.n)
            weights = step.formula(weights, operand[stretch, first : first + _COLUMNS])
        parts.append(a @ weights)
    return torch.cat(parts, -1)


def _operand(
    problem: Problem, step: Step, x: dict[str, Tensor], group: int, rows: slice | None = None
) -> Any:
    if not step.dtype:
        return problem.swiglu_limit if step.formula is swiglu else None
    operand = x[step.name].int().view(torch.float32) if step.dtype == UINT64 else x[step.name]
    if step.along == "m":
        return operand[rows, None]
    return operand[group] if problem.groups else operand


def _agrees(problem: Problem, got: Tensor, right: Tensor) -> Tensor:
    """Equality once it is rounded, but the vendor leaves open a scale's ties and exp's error."""
    right = (right.round().clamp(-128, 127) if got.dtype == torch.int8 else right).to(got.dtype)
    if not (problem.scale or problem.swiglu):
        return got == right
    step: Any = 1
    if got.is_floating_point():
        step = max(torch.finfo(got.dtype).eps, 2.0**-19 * problem.swiglu) * right.float().abs()
        step += 2.0**-24 * problem.swiglu
    return torch.le((got.float() - right.float()).abs(), step)
