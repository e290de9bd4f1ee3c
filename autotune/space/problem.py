"""One GEMM: its sizes, types, layouts and what is fused into it."""

from dataclasses import dataclass, fields
from typing import Any

from autotune.errors import UserError
from autotune.space.spelling import SWITCHES, one_of, switch, whole_number
from autotune.space.tensor import Tensor

MAX_EXTENT = 2**30 - 1  # so that a row of four-byte elements fits a 32-bit stride field


def _spellings(**names: str) -> dict[str, str]:
    return {word: name for name, others in names.items() for word in (name, *others.split())}


DTYPES = _spellings(
    int8="i8 s8",
    fp16="float16 half f16",
    bf16="bfloat16",
    fp32="float32 float f32",
    int32="i32 s32",
)
_ROW_OR_COL = _spellings(row="row_major rowmajor nd", col="column col_major colmajor column_major")
_NZ = _spellings(nz="fractal_nz")
_NONE: dict[str, str | None] = {"none": None}

# Every field that is a name, with the spellings it accepts.
CHOICES: dict[str, dict[str, Any]] = {
    "dtype": DTYPES,
    "out_dtype": DTYPES,
    "layout_a": _ROW_OR_COL,
    "layout_b": _ROW_OR_COL | _NZ | _spellings(nz_col=""),
    "layout_c": _ROW_OR_COL | _NZ,
    "bias": _NONE | {word: name for word, name in DTYPES.items() if name != "int8"},
    "scale": _NONE | _spellings(tensor="per_tensor", channel="per_channel"),
    "scale_dtype": _spellings(fp32="float32 float f32", bf16="bfloat16", uint64="int64 packed"),
    "accumulate": _NONE | _spellings(add="", max="", min=""),
    "triangle": _NONE | _spellings(upper="", lower=""),
}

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


@dataclass(frozen=True, kw_only=True)
class Problem:
    """C[m, n] = A[m, k] @ B[k, n]. docs/problems.md defines each field."""

    m: int
    n: int
    k: int
    dtype: str = "fp16"
    out_dtype: str = ""  # int32 for int8, fp16 with a scale, else the input's type
    layout_a: str = "row"
    layout_b: str = "row"
    layout_c: str = "row"
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    batch: int = 1
    groups: int = 0
    bias: str | None = None
    scale: str | None = None
    scale_dtype: str = "fp32"
    token_scale: bool = False
    relu: bool = False
    accumulate: str | None = None
    triangle: str | None = None

    def __post_init__(self) -> None:
        self._respell()
        self._check_types()
        self._check_epilogue()
        self._check_shape()

    def _respell(self) -> None:
        values = self.__dict__  # frozen, and still under construction
        for name in ("m", "n", "k", "batch"):
            values[name] = whole_number(name, values[name], 1, MAX_EXTENT)
        values["groups"] = whole_number("groups", self.groups, 0, 65535)
        for name in ("token_scale", "relu"):
            values[name] = switch(name, values[name])
        try:
            values["dtype"] = one_of("dtype", self.dtype, DTYPES)
        except ValueError as error:
            raise UserError(f"{error}. {SUPPORTED}") from None
        if str(self.bias).strip().lower() in SWITCHES:  # a plain yes asks for the usual type
            usual = "int32" if self.dtype == "int8" else self.dtype
            values["bias"] = usual if switch("bias", self.bias) else None
        for name, spellings in CHOICES.items():
            if name != "out_dtype" or self.out_dtype:
                values[name] = one_of(name, values[name], spellings)
        if not self.out_dtype:
            values["out_dtype"] = "fp16" if self.scale else _OUT_DTYPES.get(self.dtype, ("",))[0]
        for name in ("lda", "ldb", "ldc"):
            if values[name] is not None:
                values[name] = whole_number(name, values[name], 1, MAX_EXTENT)
        # A stride that equals the row is the same problem as none, unless that row is M long.
        tight = {
            "lda": self.k if self.layout_a == "row" else None,
            "ldb": {"row": self.n, "col": self.k}.get(self.layout_b),
            "ldc": self.n if self.layout_c == "row" else None,
        }
        values.update({name: None for name, row in tight.items() if values[name] == row})

    def _check_types(self) -> None:
        scaled = self.scale and self.dtype == "int8"
        allowed = _SCALED_OUT_DTYPES if scaled else _OUT_DTYPES.get(self.dtype, ())
        if self.out_dtype not in allowed or (self.scale and not scaled):
            asked = f"{self.dtype} -> {self.out_dtype or self.dtype}"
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
        for tensor in self.tensors()[:3]:
            if tensor.ld is None:
                continue
            if tensor.is_packed:
                raise UserError(f"ld{tensor.name}: an NZ matrix has no leading dimension")
            if tensor.ld < (row := tensor.stored_shape[1]):
                raise UserError(f"ld{tensor.name}: {tensor.ld} is shorter than a row of {row}")

    @property
    def acc_dtype(self) -> str:
        return "int32" if self.dtype == "int8" else "fp32"

    @property
    def fixpipe_limit(self) -> str | None:
        """Why the cube core cannot finish this output alone, if it cannot."""
        if self.token_scale:
            return "Fixpipe has no per-token scales"
        if self.scale and self.out_dtype == "bf16":
            return "Fixpipe cannot turn int32 into bf16"
        if self.scale and self.bias not in (None, "int32"):
            return "Fixpipe cannot add a bias after scaling"
        if self.scale == "channel" and self.scale_dtype != "uint64":
            return "Fixpipe reads per-channel scales only when packed in 64 bits"
        if self.scale and self.scale_dtype == "bf16":
            return "Fixpipe reads no bf16 scales"
        if self.bias == "bf16":
            return "the cube's bias table takes no bf16"
        if self.layout_c == "col" and (self.bias or self.scale == "channel"):
            return "a column-major output turns channels into rows, which the cube cannot scale"
        return None

    @property
    def flops(self) -> int:
        cells = self.m * self.n
        if self.triangle:
            short = min(self.m, self.n)
            along = self.n if self.triangle == "upper" else self.m
            cells = short * along - short * (short - 1) // 2
        return 2 * self.batch * cells * self.k

    def tensors(self, m: int | None = None) -> tuple[Tensor, ...]:
        """The launcher's operands at run-time `m`, in its argument order."""
        m = self.m if m is None else m
        n, k, experts = self.n, self.k, self.groups or 1
        found = [
            Tensor("a", self.dtype, m, k, self.layout_a, self.lda, self.batch),
            Tensor("b", self.dtype, k, n, self.layout_b, self.ldb, self.batch * experts),
            Tensor("c", self.out_dtype, m, n, self.layout_c, self.ldc, self.batch),
        ]
        if self.bias:
            found.append(Tensor("bias", self.bias, 1, n, count=experts))
        if self.scale:
            width = n if self.scale == "channel" else 1
            found.append(Tensor("scale", self.scale_dtype, 1, width, count=experts))
        if self.token_scale:
            found.append(Tensor("token_scale", "fp32", 1, m))
        if self.groups:
            found.append(Tensor("group_ends", "int64", 1, self.groups))
        return tuple(found)

    @property
    def max_m(self) -> int:
        """The largest run-time M: a column-major stride is fixed, and bounds it."""
        strides = ((self.lda, self.layout_a), (self.ldc, self.layout_c))
        return min((ld for ld, layout in strides if ld and layout == "col"), default=MAX_EXTENT)

    def to_dict(self) -> dict[str, Any]:
        """The keywords that rebuild this problem. Unused features are left out, so that a stored
        key stays the same when a release adds a field."""
        always = ("dtype", "out_dtype", "layout_a", "layout_b")
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name in always or getattr(self, field.name) != field.default
        }

    def __str__(self) -> str:
        rest = list(self.to_dict().items())[7:]
        extras = [name if value is True else f"{name}={value}" for name, value in rest]
        head = f"{self.m}x{self.n}x{self.k} {self.dtype}->{self.out_dtype}"
        return " ".join([head, f"{self.layout_a}/{self.layout_b}", *extras])
