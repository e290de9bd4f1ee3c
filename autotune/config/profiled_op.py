"""One row of the Ascend profiler as a problem: it shows shapes, types and formats, and no flags."""

import math
from typing import Any, NamedTuple

from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.tensor import ceil_div

GEMM_TYPES = frozenset(
    {"MatMul", "MatMulV2", "MatMulV3", "MatMulCommon", "TransposeBatchMatMul"}
    | {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}
    | {"QuantBatchMatmulV3", "QuantBatchMatmulV4", "WeightQuantBatchMatmulV2", "GroupedMatmul"}
    | {f"GroupedMatmulSwigluQuant{form}" for form in ("", "V2", "WeightNzTensorList")}
)
_BIAS_SLOTS = {"QuantBatchMatmulV3": 4, "WeightQuantBatchMatmulV2": 6, "GroupedMatmul": 2}
_DTYPES = {"FLOAT": "fp32", "FLOAT16": "fp16", "BF16": "bf16", "BFLOAT16": "bf16"}


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    is_nz: bool

    @property
    def matrices(self) -> int:
        return math.prod(self.shape[: -4 if self.is_blocked else -2])

    @property
    def is_blocked(self) -> bool:
        return self.is_nz and len(self.shape) >= 4

    def is_stored_as(self, rows: int, columns: int) -> bool:
        per_item = 8 if self.dtype == "int32" else 1
        if not self.is_blocked:
            return (self.shape[-2], self.shape[-1] * per_item) == (rows, columns)
        across, down, height, width = self.shape[-4:]
        return (down, across) == (ceil_div(rows, height), ceil_div(columns, width * per_item))


def read_op(kind: str, looks: tuple[str, ...]) -> tuple[Problem, list[str]]:
    """And what had to be assumed. Raises a UserError if no kernel of ours can be this call."""
    inputs, outputs = _operands(*looks[:3]), _operands(*looks[3:])
    weights = [index for index, x in enumerate(inputs) if index and len(x.shape) > 1]
    if not (weights and outputs and len(inputs[0].shape) > 1 < len(outputs[0].shape)):
        raise UserError("the profile has no shapes for it")
    slots = [bool(shape.strip()) for shape in looks[0].strip('" \t').split(";")]
    call = _Call(kind, inputs[0], inputs[weights[0]], outputs[0], slots)
    rest = inputs[1 : weights[0]] + inputs[weights[0] + 1 :]
    fields = call.grouped(rest) if kind.startswith("Grouped") else call.plain(rest)
    try:
        return Problem(**fields), call.assumed
    except UserError as error:
        raise UserError(str(error).partition(". Supported")[0]) from None


def _operands(shapes: str, dtypes: str, formats: str = "") -> list[Operand]:
    """An absent one has no shape, whatever its type says."""
    found, stored = [], formats.strip('" ').split(";")
    cells = (text.strip('" \t').split(";") for text in (shapes, dtypes))
    for index, (shape, dtype) in enumerate(zip(*cells, strict=False)):
        sizes = [size.strip() for size in shape.split(",")]
        if all(size.isdecimal() and len(size) < 12 and int(size) for size in sizes):
            name = dtype.strip().upper().removeprefix("DT_")
            is_nz = "FRACTAL_NZ" in "".join(stored[index : index + 1]).upper()
            found.append(Operand(tuple(map(int, sizes)), _DTYPES.get(name, name.lower()), is_nz))
    return found


class _Call:
    def __init__(self, kind: str, a: Operand, b: Operand, c: Operand, slots: list[bool]) -> None:
        self.kind, self.a, self.b, self.c = kind, a, b, c
        self.assumed: list[str] = []
        # Some profiles keep an empty slot for each absent input. In the others, None is a doubt.
        place = _BIAS_SLOTS.get(kind)
        self.has_bias = None if all(slots) or not place else any(slots[place : place + 1])

    def _is_bias(self, otherwise: str) -> bool:
        """Of the only operand beside the scale, where its shape and type do not tell."""
        if self.has_bias is None:
            self.assumed.append(f"{otherwise}, where it could be a bias")
        return bool(self.has_bias)

    def plain(self, vectors: list[Operand]) -> dict[str, Any]:
        (m, n), batch = self.c.shape[-2:], self.b.matrices
        fields: dict[str, Any]
        if self.kind == "TransposeBatchMatMul" and len(self.c.shape) == 3:
            m, k = self.c.shape[0], self.a.shape[-1]
            is_turned = self.a.shape[:2] == (m, batch) != (batch, m)
            fields = {"interleave_a": k if is_turned else None, "interleave_c": n}
            if m == batch > 1:
                self.assumed.append("that A is not permuted, where M equals the batch")
        else:
            if self.c.matrices not in (self.a.matrices, batch) or 1 < batch != self.a.matrices:
                raise UserError("its batches are broadcast")
            is_row = self.a.shape[-2] == m
            k, fields = self.a.shape[-1 if is_row else -2], {"layout_a": "row" if is_row else "col"}
            if self.a.shape[-2:] == (m, m) and m > 1:
                self.assumed.append("that A is not transposed, where M = K")
            m *= self.c.matrices // batch
        if self.a.is_nz or self.c.is_blocked or math.prod(self.a.shape) != batch * m * k:
            raise UserError("its activations are not plain matrices")
        fields |= self._matrices(m, n, k, batch == 1) | {"batch": batch}
        if self.a.dtype == "int8":
            by_row = vectors[1:] and vectors[-1][:2] in (((m,), "fp32"), ((m, 1), "fp32"))
            if by_row and not (m == n and len(vectors) == 2 and self._is_bias("a token scale")):
                fields["token_scale"] = bool(vectors.pop()) and self.c.dtype != "int32"
            vectors = sorted(vectors, key=lambda x: x.dtype not in ("int64", "uint64"))
        return fields | self._vectors(vectors, n, k, 1)

    def grouped(self, vectors: list[Operand]) -> dict[str, Any]:
        is_gated = self.kind != "GroupedMatmul"
        lists = [x for x in vectors if x.dtype == "int64" and len(x.shape) == 1]
        if not lists or len(self.a.shape) != 2 or self.a.shape[0] != self.c.shape[0]:
            raise UserError("it is not cut along M by a group list")
        (m, k), n, (groups,) = self.a.shape, self.c.shape[-1] * (1 + is_gated), lists[-1].shape
        fields = self._matrices(m, n, k, False) | {"groups": groups}
        others = [x for x in vectors if x not in (lists[-1], self.b)]
        if self.a.dtype == "int8" and (tokens := Operand((m,), "fp32", False)) in others:
            others.remove(tokens)
            fields["token_scale"] = True
        if is_listed := self.b.matrices != groups:
            others, self.has_bias = others[::groups], None  # a list shifts the slots
        if not is_gated and others[1:]:  # this op has its bias first; a scale is like its offset
            others.append(others.pop(0))
        others.sort(key=lambda x: x.dtype not in ("int64", "uint64"))
        fields |= self._vectors(others, n, k, 1 if is_listed else groups)
        listed = "ends" if is_gated and not fields["weight_dtype"] else "counts"
        self.assumed.append(
            f"that the group list holds {listed}, and that all rows are live and even"
        )
        gating = {"swiglu": is_gated, "token_quant": is_gated}
        return fields | gating | {"group_list": listed, "weight_list": is_listed}

    def _matrices(self, m: int, n: int, k: int, is_linear: bool) -> dict[str, Any]:
        b = self.b
        plain, turned = ("nz", "nz_col") if b.is_nz else ("row", "col")
        stored = {plain: (k, n), turned: (n, k)}
        if not (layouts := [name for name in stored if b.is_stored_as(*stored[name])]):
            raise UserError("the shapes of its operands do not fit each other")
        # A float linear layer holds its weight as (N, K). All others turn theirs when they load.
        layout = layouts[-1 if is_linear and not b.dtype.startswith("int") else 0]
        if layouts[1:] and n > 1:
            order = "(K, N)" if layout == plain else "(N, K)"
            self.assumed.append(f"layout_b: {layout}, a weight stored as {order}, where N = K")
        weights = "int4" if b.dtype == "int32" else b.dtype
        types = {"dtype": self.a.dtype, "out_dtype": self.c.dtype}
        narrow = None if weights == self.a.dtype else weights
        return {"m": m, "n": n, "k": k, "layout_b": layout, "weight_dtype": narrow} | types

    def _vectors(self, vectors: list[Operand], n: int, k: int, groups: int) -> dict[str, Any]:
        """The scale comes first, if the weights are quantised."""
        fields: dict[str, Any] = {}
        if self.b.dtype.startswith("int") and vectors and vectors[0].dtype != "int32":
            scale, *vectors = vectors
            count = math.prod(scale.shape) // groups
            if self.c.dtype != "int32":
                fields["scale"] = "channel" if count > 1 else "tensor"
                fields["scale_dtype"] = scale.dtype.replace("uint", "int").replace("int", "uint")
                fields["scale_k"] = ceil_div(k, count // n) if count >= 2 * n else None
            if self.a.dtype != "int8" and vectors[:1] == [scale]:
                is_doubtful = len(vectors) == 1 and self.a.dtype == "fp16"  # bf16's bias is fp32
                if not (is_doubtful and self._is_bias("a weight offset")):
                    fields["weight_offset"] = bool(vectors.pop(0))
            elif self.a.dtype == "int8" and self.b.dtype != "int8":
                return fields  # the other one is the assist matrix
        if vectors[1:] or any(math.prod(x.shape) != groups * n for x in vectors):
            raise UserError("it has an operand that is neither a scale nor a bias")
        return fields | {"bias": vectors[0].dtype if vectors else None}
