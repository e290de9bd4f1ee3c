"""One GEMM: its sizes, types, layouts and what is fused into it."""

from dataclasses import MISSING, dataclass
from typing import Any

from autotune.errors import UserError
from autotune.space.epilogue import Step, steps_of
from autotune.space.options import SWITCHES, Choice, Number, Option, options_of, spelt
from autotune.space.tensor import (
    BF16,
    DTYPES,
    FP16,
    FP32,
    INT8,
    INT32,
    INT64,
    MAX_EXTENT,
    UINT64,
    DType,
    Tensor,
    spellings_of,
)

MATRIX_DTYPES = spellings_of(INT8, FP16, BF16, FP32, INT32)
_INPUT_DTYPES = spellings_of(INT8, FP16, BF16, FP32)
_ROW_OR_COL = spelt(row="row_major rowmajor nd", col="column col_major colmajor column_major")
_NZ = spelt(nz="fractal_nz")
_NONE: dict[str, Any] = {"none": None}
_BIASES = _NONE | spellings_of(FP16, BF16, FP32, INT32)
_BIASES |= {word: is_on or None for word, is_on in SWITCHES.items()}
_OUT_DTYPES = {
    "int8": ("int32",),
    "fp16": ("fp16", "fp32"),
    "bf16": ("bf16", "fp32"),
    "fp32": ("fp32",),
}
_SCALED_OUT_DTYPES = ("fp16", "bf16", "int8")
SUPPORTED = (
    "Supported: A and B of one type; int8 -> int32; int8 with a scale -> fp16, bf16 or int8; "
    "fp16 -> fp16 or fp32; bf16 -> bf16 or fp32; fp32 -> fp32"
)


def _extent(help: str, default: Any = MISSING) -> Any:
    return Number(help, 1, MAX_EXTENT).field(default)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """C[m, n] = A[m, k] @ B[k, n]. docs/problems.md says more on each field."""

    m: int = _extent("Rows of A and C.")
    n: int = _extent("Columns of B and C.")
    k: int = _extent("Columns of A and rows of B.")
    dtype: str = Choice("Type of A and B.", _INPUT_DTYPES, f". {SUPPORTED}").field("fp16")
    out_dtype: str = Choice(
        "Type of C. Default: int32 for int8, fp16 with a scale, else the input's.", MATRIX_DTYPES
    ).field("")
    layout_a: str = Choice("How A is stored.", _ROW_OR_COL).field("row")
    layout_b: str = Choice("How B is stored.", _ROW_OR_COL | _NZ | spelt("nz_col")).field("row")
    layout_c: str = Choice("How C is stored.", _ROW_OR_COL | _NZ).field("row")
    lda: int | None = _extent("Elements from one stored row of A to the next.", None)
    ldb: int | None = _extent("Elements from one stored row of B to the next.", None)
    ldc: int | None = _extent("Elements from one stored row of C to the next.", None)
    batch: int = _extent("Matrices in each of A, B and C.", 1)
    groups: int = Number("Experts of a grouped GEMM, each with its own B.", 0, 65535).field(0)
    bias: str | None = Choice("Type of a bias along N, or true for the usual.", _BIASES).field(None)
    scale: str | None = Choice(
        "Scale of an int8 GEMM.", _NONE | spelt(tensor="per_tensor", channel="per_channel")
    ).field(None)
    scale_dtype: str = Choice(
        "Type of the scale; uint64 is packed.", spellings_of(FP32, BF16, UINT64)
    ).field("fp32")
    token_scale: bool = Choice("Also scale each row of C.", SWITCHES).field(False)
    relu: bool = Choice("Apply ReLU last.", SWITCHES).field(False)
    accumulate: str | None = Choice(
        "Combine with what C holds.", _NONE | spelt("add", "max", "min")
    ).field(None)
    triangle: str | None = Choice(
        "Compute only this triangle of C.", _NONE | spelt("upper", "lower")
    ).field(None)

    def __post_init__(self) -> None:
        self._respell()
        self._check_types()
        self._check_epilogue()
        self._check_shape()

    def _respell(self) -> None:
        values = self.__dict__  # frozen, and still under construction
        values["out_dtype"] = self.out_dtype or ""
        for name, option in FIELDS.items():
            if values[name] is not option.default:
                values[name] = option.parse(name, values[name])
        if values["bias"] is True:
            values["bias"] = "int32" if self.dtype == "int8" else self.dtype
        if not self.out_dtype:
            values["out_dtype"] = "fp16" if self.scale else _OUT_DTYPES[self.dtype][0]
        # A stride that equals the row is the same problem as none, unless that row is M long.
        tight = {
            "lda": self.k if self.layout_a == "row" else None,
            "ldb": {"row": self.n, "col": self.k}.get(self.layout_b),
            "ldc": self.n if self.layout_c == "row" else None,
        }
        values.update({name: None for name, row in tight.items() if values[name] == row})

    def _check_types(self) -> None:
        scaled = self.scale and self.dtype == "int8"
        allowed = _SCALED_OUT_DTYPES if scaled else _OUT_DTYPES[self.dtype]
        if self.out_dtype not in allowed or (self.scale and not scaled):
            asked = f"{self.dtype} -> {self.out_dtype}"
            raise UserError(
                f"{asked} {'with' if self.scale else 'without'} a scale is not supported. "
                f"{SUPPORTED}"
            )

    def _check_epilogue(self) -> None:
        if not self.scale and (self.token_scale or self.scale_dtype != "fp32"):
            raise UserError("token_scale and scale_dtype need scale: tensor or channel")
        if self.dtype != "int8":
            biases: tuple[str, ...] = (self.dtype, "fp32")
        else:
            biases = ("int32", "fp32", "fp16", "bf16") if self.scale else ("int32",)
        if self.bias and self.bias not in biases:
            raise UserError(
                f"bias: {self.dtype} -> {self.out_dtype} takes a bias of "
                f"{' or '.join(dict.fromkeys(biases))}, not {self.bias}"
            )
        if self.scale_dtype == "uint64" and (reason := self.fixpipe_limit):
            raise UserError(f"scale_dtype: only Fixpipe reads packed scales, and {reason}")

    def _check_shape(self) -> None:
        if self.groups and (self.batch > 1 or self.triangle):
            raise UserError("groups: a grouped GEMM has no batch and no diagonal")
        if self.layout_c == "nz" and self.out_dtype == "int8":
            raise UserError("layout_c: NZ output needs a 16- or 32-bit type")
        for tensor in self._matrices(self.m):
            if tensor.ld is None:
                continue
            if tensor.is_packed:
                raise UserError(f"ld{tensor.name}: an NZ matrix has no leading dimension")
            if tensor.ld < (row := tensor.stored_shape[1]):
                raise UserError(f"ld{tensor.name}: {tensor.ld} is shorter than a row of {row}")

    @property
    def a_dtype(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def b_dtype(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def c_dtype(self) -> DType:
        return DTYPES[self.out_dtype]

    @property
    def acc_dtype(self) -> DType:
        return FP32 if self.a_dtype.is_float else INT32

    @property
    def epilogue(self) -> tuple[Step, ...]:
        return steps_of(self)

    @property
    def fixpipe_limit(self) -> str | None:
        """Why the cube core cannot finish this output alone, if it cannot."""
        return next(filter(None, (step.fixpipe_limit for step in self.epilogue)), None)

    @property
    def flops(self) -> int:
        cells = self.m * self.n
        if self.triangle:
            short = min(self.m, self.n)
            along = self.n if self.triangle == "upper" else self.m
            cells = short * along - short * (short - 1) // 2
        return 2 * self.batch * cells * self.k

    def tensors(self, m: int | None = None) -> tuple[Tensor, ...]:
        """The launcher's operands at run-time `m`, in its argument order: that of the fields."""
        m = self.m if m is None else m
        vectors = {step.name: self._vector(step, m) for step in self.epilogue if step.dtype}
        found = [*self._matrices(m), *(vectors[name] for name in FIELDS if name in vectors)]
        if self.groups:
            found.append(Tensor("group_ends", INT64, 1, self.groups, is_vector=True))
        return tuple(found)

    def tensor(self, name: str) -> Tensor:
        return next(tensor for tensor in self.tensors() if tensor.name == name)

    def _matrices(self, m: int) -> tuple[Tensor, ...]:
        n, k, weights, is_grouped = self.n, self.k, self.groups or self.batch, self.groups > 0
        return (
            Tensor("a", self.a_dtype, m, k, self.layout_a, self.lda, self.batch),
            Tensor("b", self.b_dtype, k, n, self.layout_b, self.ldb, weights, is_grouped),
            Tensor("c", self.c_dtype, m, n, self.layout_c, self.ldc, self.batch),
        )

    def _vector(self, step: Step, m: int) -> Tensor:
        assert step.dtype
        length = {"m": m, "n": self.n, "": 1}[step.along]
        groups = 0 if step.along == "m" else self.groups
        return Tensor(
            step.name, step.dtype, 1, length, "row", None, groups or 1, groups > 0, is_vector=True
        )

    def even_group_ends(self) -> list[int]:
        """The load that times are for."""
        return [(group + 1) * self.m // self.groups for group in range(self.groups)]

    @property
    def max_m(self) -> int:
        """The largest run-time M: a column-major stride is fixed, and bounds it."""
        strides = ((self.lda, self.layout_a), (self.ldc, self.layout_c))
        return min((ld for ld, layout in strides if ld and layout == "col"), default=MAX_EXTENT)

    @property
    def operand_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors())

    def to_dict(self) -> dict[str, Any]:
        """The keywords that rebuild this problem. Unused features are left out, so that a stored
        key stays the same when a release adds a field."""
        return {
            name: value
            for name, value in vars(self).items()
            if name in _ALWAYS_SAID or value != FIELDS[name].default
        }

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def signature(self) -> str:
        """All but the shape, for people."""
        extras = (
            name if value is True else f"{name}={value}"
            for name, value in self.to_dict().items()
            if name not in _ALWAYS_SAID
        )
        types, layouts = f"{self.dtype}->{self.out_dtype}", f"{self.layout_a}/{self.layout_b}"
        return " ".join([types, layouts, *extras])

    def __str__(self) -> str:
        return f"{self.shape} {self.signature}"


FIELDS: dict[str, Option] = options_of(Problem)
SIZES = ("m", "n", "k")
_ALWAYS_SAID = (*SIZES, "dtype", "out_dtype", "layout_a", "layout_b")
