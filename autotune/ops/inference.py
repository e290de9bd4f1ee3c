"""Works out a call's problem from the types, shapes and strides of its tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.errors import UserError
from autotune.home import ENVIRON
from autotune.runtime.tensors import TORCH_DTYPES, nz_layout, packing_of
from autotune.space import Problem
from autotune.space.combinations import SUPPORTED
from autotune.space.tensor import MAX_EXTENT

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


class Options(NamedTuple):
    """The other arguments of the op, in its order."""

    out_dtype: torch.dtype | None = None
    relu: bool = False
    use: str | None = None
    chip: str | None = None
    swiglu: bool = False
    swiglu_limit: float = 0.0
    interleaves: bool = False  # the output is (M, batch, N)
    batch_invariant: bool | None = None
    precision: str | None = None


def switches() -> tuple[bytes | None, bytes | None]:
    """What the environment says about a call's route."""
    return ENVIRON.get(b"AUTOTUNE_USE"), ENVIRON.get(b"VLLM_BATCH_INVARIANT")


def is_invariant(asked: bool | None, device: torch.device) -> bool:
    """A call that does not say follows vLLM's switch, on the devices that we have kernels for."""
    is_switched_on = (switches()[1] or b"").strip().lower() in (b"1", b"true")
    return is_switched_on and device.type in ("npu", "cpu", "meta") if asked is None else asked


class Gemm:
    """What a call multiplies. It holds no tensor, so it serves all calls that look alike."""

    def __init__(
        self, problem: Problem, strided: Problem, batch: Shape, scattered: set[str]
    ) -> None:
        self.problem = problem  # with no gaps between rows
        self.strided = strided  # with the gaps that A and B have
        self.usual = strided if strided.interleave_a else problem  # where neither is tuned
        self._batch = batch  # the dimensions that make up `problem.batch`
        self._scattered = scattered  # the operands that no kernel can read where they lie
        inputs = [each for each in problem.tensors() if each.name != "c"]
        self._places = [(Operands._fields.index(x.name), x.name, x.shape) for x in inputs]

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
        return x._replace(**{name: copied(views[name], layouts.get(name)) for name in names})


def copied(view: Tensor, layout: str | None) -> Tensor:
    view = view.mT if layout == "col" else view
    return torch.empty(view.shape, dtype=view.dtype, device=view.device).copy_(view)


def output_shape(x: Operands, options: Options) -> Shape:
    """As torch.matmul's. Sizes may be symbolic."""
    a, b = x.a, x.b
    if not a.dim() or not b.dim() or a.shape[-1] != b.shape[-min(b.dim(), 2)]:
        raise UserError(f"a {tuple(a.shape)} and b {tuple(b.shape)} cannot be multiplied")
    if x.group_ends is not None and ((a.dim(), b.dim()) != (2, 3) or not b.shape[0]):
        raise UserError("with group_ends, a must be (M, K) and b must be (groups, K, N)")
    if options.swiglu and (b.dim() < 2 or b.shape[-1] % 2):
        raise UserError(f"swiglu: b {tuple(b.shape)} needs an even number of columns")
    if options.interleaves and (a.dim(), b.dim()) != (3, 3):
        raise UserError("perm_y: a must be (batch, M, K) and b must be (batch, K, N)")
    columns = [n // 2 if options.swiglu else n for n in b.shape[1:][-1:]]
    if options.interleaves:
        return (a.shape[1], *_batch_shape(x), *columns)
    return (*_batch_shape(x), *a.shape[-2:-1], *columns)


def output_dtype(x: Operands, out_dtype: torch.dtype | None) -> torch.dtype:
    return TORCH_DTYPES[_typed(x, out_dtype).out_dtype]


def _batch_shape(x: Operands) -> Shape:
    if x.group_ends is not None:
        return ()
    try:
        return tuple(torch.broadcast_shapes(x.a.shape[:-2], x.b.shape[:-2]))
    except RuntimeError:
        shapes = f"a {tuple(x.a.shape)} and b {tuple(x.b.shape)}"
        raise UserError(f"the batches of {shapes} do not broadcast") from None


def _typed(x: Operands, out_dtype: torch.dtype | None) -> Problem:
    """A problem of one element with the operands' types, which it checks."""
    wanted = {"token_scale": torch.float32, "group_ends": torch.int64}
    for name, tensor in x.given().items():
        if tensor.device != x.a.device:
            raise UserError(f"a is on {x.a.device}, and {name} on {tensor.device}")
        if tensor.dtype != wanted.get(name, tensor.dtype):
            raise UserError(f"{name}: expected {wanted[name]}, got {tensor.dtype}")
    if x.a.dtype != x.b.dtype:
        raise UserError(f"a is {x.a.dtype}, and b {x.b.dtype}. {SUPPORTED}")
    return Problem(
        m=1,
        n=1,
        k=1,
        dtype=str(x.a.dtype),
        out_dtype=str(out_dtype or ""),
        bias=None if x.bias is None else str(x.bias.dtype),
        scale=None if x.scale is None else "tensor",
        scale_dtype="fp32" if x.scale is None else str(x.scale.dtype),
        token_scale=x.token_scale is not None,
    )


def describe(x: Operands, options: Options) -> Gemm:
    """Reads no data. Neither the output nor K may be empty."""
    # As in torch.matmul, a vector is a row on the left and a column on the right.
    a, b = x.a if x.a.dim() > 1 else x.a[None], x.b if x.b.dim() > 1 else x.b[:, None]
    groups = 0 if x.group_ends is None else len(b)
    # With one B, the leading dimensions of A are only more rows.
    batch = _batch_shape(x) if b.shape[:-2].numel() > 1 or options.interleaves else ()
    m, (k, n) = (a.shape[-2] if batch else a.numel() // a.shape[-1]), b.shape[-2:]
    layout_a, lda = placement(a, batch)
    layout_b, ldb = placement(b, (groups,) if groups else batch)
    interleave_a = None
    if a.dim() == 3 and batch == a.shape[:1] != (1,) and _is_interleaved(a):
        layout_a, (interleave_a, lda, _) = "row", a.stride()
    if packing_of(x.a) is not None:
        interleave_a = lda = None
    if (packed := packing_of(x.b)) is not None:
        ldb = None
        if b.numel() == max(groups, math.prod(batch)) * k * n and (nz := nz_layout(b, packed)):
            layout_b, ldb = nz, 0
    _check_vectors(x, m, n, groups)
    typed = _typed(x, options.out_dtype)
    per_channel = x.scale is not None and x.scale.numel() > max(groups, 1)
    problem = replace(
        typed,
        m=m,
        n=n,
        k=k,
        layout_a=layout_a,
        layout_b=layout_b,
        batch=math.prod(batch),
        groups=groups,
        scale="channel" if per_channel else typed.scale,
        interleave_c=n // (1 + options.swiglu) if options.interleaves else None,
        relu=options.relu,
        swiglu=options.swiglu,
        swiglu_limit=options.swiglu_limit,
        batch_invariant=is_invariant(options.batch_invariant, a.device),
        precision=options.precision,
    )
    scattered = {name for name, ld in (("a", lda), ("b", ldb)) if ld is None}
    scattered |= {name for name, vector in x.vectors().items() if not vector.is_contiguous()}
    if x.token_scale is not None and x.token_scale.numel() != m:
        scattered.add("token_scale")
    strided = replace(problem, lda=lda or None, ldb=ldb or None, interleave_a=interleave_a)
    return Gemm(problem, strided, batch, scattered)


def _is_interleaved(a: Tensor) -> bool:
    """Its matrices lie side by side, as the heads of attention do."""
    (count, _, k), (step, pitch, unit) = a.shape, a.stride()
    return unit == 1 and k <= step and (count - 1) * step + k <= pitch <= MAX_EXTENT


def placement(tensor: Tensor, batch: Shape) -> tuple[str, int | None]:
    """The layout, and the leading dimension: 0 if it leaves no gap, None if there is none."""
    tensor = tensor.expand(*batch, -1, -1) if batch else tensor
    dims = list(zip(tensor.shape, tensor.stride(), strict=True))
    outer, rows, cols = dims[: len(batch)], dims[len(batch) : -1], dims[-1:]
    is_col = _stride(rows) == 1 and _stride(cols) != 1 and cols[0][0] > 1
    lines, along = (cols, rows) if is_col else (rows, cols)
    length = math.prod(size for size, _ in along)
    pitch = _stride([*outer, *lines], of_one=length)
    layout = "col" if is_col else "row"
    if _stride(along, of_one=1) != 1 or pitch is None or not length <= pitch <= MAX_EXTENT:
        return layout, None
    return layout, 0 if pitch == length else pitch


def _stride(dims: Sequence[tuple[int, int]], of_one: int | None = None) -> int | None:
    """The stride of several (size, stride) taken as one dimension, if they can be."""
    moving = [(size, stride) for size, stride in dims if size > 1]
    if any(outer != size * stride for (_, outer), (size, stride) in pairwise(moving)):
        return None
    return moving[-1][1] if moving else of_one


def _check_vectors(x: Operands, m: int, n: int, groups: int) -> None:
    each = (groups,) if groups else ()
    # Rows that are folded into M may have a scale each, or share those of one matrix.
    rows: list[Shape] = [(m,), x.a.shape[-2:-1]]
    if x.a.shape[:-1].numel() == m:
        rows.append(x.a.shape[:-1])
    shapes = {
        "bias": [(*each, n)],
        "scale": [(*each, n), (*each, 1), each],
        "token_scale": [(*shape, *column) for column in ((), (1,)) for shape in rows],
        "group_ends": [each],
    }
    for name, vector in x.vectors().items():
        if _trimmed(vector.shape) not in map(_trimmed, shapes[name]):
            got = tuple(vector.shape)
            raise UserError(f"{name}: expected the shape {shapes[name][0]}, got {got}")


def _trimmed(shape: Sequence[int]) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))
