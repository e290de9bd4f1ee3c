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
from autotune.ops.w8a8 import SIGNED
from autotune.runner.device.tensors import TORCH_DTYPES, named_views, unpack
from autotune.space import Problem

_PERIOD = 61  # a prime, so that no tile's rows are those of another
_COLUMNS = 1024  # of B at a time, since the reference widens it to fp64
_POISON = 0x7F


def prove(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    """Raises a Failure unless every element is right, at both ends of the M that it serves."""
    for m in {problem.m, problem.m // 2 + 1}:
        with torch.device("cpu"):  # a server may have made its card the default
            _prove_at(replace(problem, m=m), launch, device)


def _prove_at(problem: Problem, launch: Callable[..., bool], device: torch.device) -> None:
    memories = [torch.zeros(spec.nbytes, dtype=torch.uint8) for spec in problem.tensors()]
    memories[2].fill_(_POISON)
    x = named_views(problem, problem.m, memories)
    _fill(problem, x)
    on_card = [memory.to(device) for memory in memories]
    if not launch(problem.m, *on_card):
        raise Failure("wrong", f"it refuses M = {problem.m}")
    memories[2].copy_(on_card[2])
    if wrong := _count_wrong(problem, x):
        raise Failure("wrong", f"{wrong} of {x['c'].numel()} elements are wrong at M = {problem.m}")


def _fill(problem: Problem, x: dict[str, Tensor]) -> None:
    generator = torch.Generator().manual_seed(0)  # the program's own stays as it is

    def draw(shape: tuple[int, ...]) -> Tensor:
        values = torch.randint(-2, 2, shape, generator=generator, dtype=torch.int8)
        return values.add_(values >= 0)  # a zero would hide a missing term

    rows = draw((*x["a"].shape[:-2], _PERIOD, problem.k))
    x["a"].copy_(rows[..., torch.arange(problem.m) % _PERIOD, :])
    for name in x.keys() & {"b", "bias"}:
        x[name].copy_(draw(x[name].shape))
    if (b := problem.tensors()[1]).is_packed:  # its padding is zeros
        height, width = b.stored_shape
        x["b"][..., height:, :] = x["b"][..., -1, :, width % b.nz_width or b.nz_width :] = 0
    if problem.scale:
        scales = 2.0 ** (draw(x["scale"].shape).float() - 3)
        is_packed = problem.scale_dtype == "uint64"
        x["scale"].copy_(scales.view(torch.int32).long() | SIGNED if is_packed else scales)
    if problem.token_scale:
        x["token_scale"].copy_(2.0 ** draw(x["token_scale"].shape).float())
    if problem.groups:
        x["group_ends"].copy_(torch.arange(1, problem.groups + 1) * problem.m // problem.groups)


def _count_wrong(problem: Problem, x: dict[str, Tensor]) -> int:
    b = x["b"]
    if problem.tensors()[1].is_packed:
        b = unpack(problem.tensors()[1], b)
        b = b.mT if problem.layout_b == "nz_col" else b
    ends = x["group_ends"].tolist() if problem.groups else [problem.m]
    wrong = 0
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        own = {name: x[name] for name in x.keys() & {"bias", "scale"}} | {"b": b}
        own = {name: tensor[group] for name, tensor in own.items()} if problem.groups else own
        a = x["a"][..., start : start + _PERIOD, :].double()
        sums = torch.cat([a @ part.double() for part in own["b"].split(_COLUMNS, -1)], -1)
        for first in range(start, end, _PERIOD):
            rows = slice(first, min(first + _PERIOD, end))
            tokens = x["token_scale"][rows, None] if problem.token_scale else 1
            right = _finished(problem, sums[..., : rows.stop - first, :], own, tokens)
            wrong += int((~_agrees(problem, x["c"][..., rows, :], right)).sum())
    return wrong


def _finished(
    problem: Problem, sums: Tensor, own: dict[str, Tensor], tokens: Tensor | int
) -> Tensor:
    """The epilogue, and the rounding to the output's type."""
    bias, scale = own.get("bias", 0), own.get("scale", torch.ones(1))
    scale = scale.int().view(torch.float32) if problem.scale_dtype == "uint64" else scale
    factor = scale.double() * tokens
    values = (sums + bias) * factor if problem.bias == "int32" else sums * factor + bias
    values = values.relu() if problem.relu else values
    values = values.round().clamp(-128, 127) if problem.out_dtype == "int8" else values
    return values.to(TORCH_DTYPES[problem.out_dtype])


def _agrees(problem: Problem, got: Tensor, right: Tensor) -> Tensor:
    """Equality, but a scaled result may lie one step off: the vendor leaves its ties open."""
    if not problem.scale:
        return got == right
    step = torch.finfo(got.dtype).eps * right.abs() if got.is_floating_point() else 1
    return (got.float() - right.float()).abs() <= step
