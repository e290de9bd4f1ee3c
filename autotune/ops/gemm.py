"""A call's tensors, and how they become the operands of its problem."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.space import Problem

Shape = tuple[int, ...]


class Operands(NamedTuple):
    """A kernel's inputs, named and ordered as in `Problem.tensors()`."""

    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    scale: Tensor | None = None
    token_scale: Tensor | None = None
    group_ends: Tensor | None = None

    def given(self) -> dict[str, Tensor]:
        return {name: x for name, x in zip(self._fields, self, strict=True) if x is not None}

    def vectors(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.given().items() if name not in ("a", "b")}


class Gemm:
    """What a call multiplies. It holds no tensor, so it serves all calls that look alike."""

    def __init__(
        self, problem: Problem, strided: Problem, batch: Shape, scattered: set[str]
    ) -> None:
        self.problem = problem  # with no gaps between rows
        self.strided = strided  # with the gaps that A and B have
        self._batch = batch  # the dimensions that make up `problem.batch`
        self._scattered = scattered  # the operands that no kernel can read where they lie
        self._places = list(_places(problem))

    def to_copy(self, problem: Problem) -> set[str]:
        """The operands that a kernel for `problem`, one of the two above, needs a copy of."""
        gaps = {"a": (problem.lda, self.strided.lda), "b": (problem.ldb, self.strided.ldb)}
        return self._scattered | {name for name, (wanted, has) in gaps.items() if wanted != has}

    def folded(self, tensors: Sequence[Any]) -> dict[str, Tensor]:
        """The operands in the problem's own shapes: views, wherever their strides allow it."""
        return {
            name: x if (x := tensors[index]).shape == shape else self._fold(name, x, shape)
            for index, name, shape in self._places
        }

    def _fold(self, name: str, x: Tensor, shape: Shape) -> Tensor:
        if x.numel() == math.prod(shape):
            return x.reshape(shape)
        if name == "token_scale":
            return x.flatten().repeat(self.problem.m // x.numel())
        return x.reshape(*x.shape[:-2], *shape[-2:]).expand(*self._batch, -1, -1).reshape(shape)

    def with_copies(self, x: Operands, names: set[str]) -> Operands:
        """Replaces the named operands by copies in the problem's layout, and in no NPU format."""
        views, layouts = self.folded(x), {"a": self.problem.layout_a, "b": self.problem.layout_b}
        return x._replace(**{name: _copy(views[name], layouts.get(name)) for name in names})


def _places(problem: Problem) -> Iterator[tuple[int, str, Shape]]:
    """Each input's index in `Operands`, its name and its shape."""
    for spec in problem.tensors():
        if spec.name != "c":
            shape = (spec.rows, spec.cols) if spec.name in ("a", "b") else (spec.cols,)
            is_stack = spec.count > 1 or (problem.groups and spec.name in ("b", "bias", "scale"))
            yield (
                Operands._fields.index(spec.name),
                spec.name,
                (spec.count, *shape) if is_stack else shape,
            )


def _copy(view: Tensor, layout: str | None) -> Tensor:
    view = view.mT if layout == "col" else view
    return torch.empty(view.shape, dtype=view.dtype, device=view.device).copy_(view)
