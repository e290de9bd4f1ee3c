"""One GEMM: its sizes, types, layouts and what is fused into it."""

from dataclasses import MISSING, dataclass, replace
from itertools import accumulate
from typing import Any

from autotune.errors import UserError
from autotune.space.combinations import OUT_DTYPES, SUPPORTED, refusals
from autotune.space.epilogue import SCALE_SIGNED, Step, packing_limit, steps_of, weight_steps_of
from autotune.space.options import SWITCHES, Choice, Number, Option, Real, options_of, spelt
from autotune.space.tensor import (
    BF16,
    DTYPES,
    FP16,
    FP32,
    INT4,
    INT8,
    INT32,
    INT64,
    MAX_EXTENT,
    UINT64,
    DType,
    Tensor,
    ceil_div,
    spellings_of,
)

MATRIX_DTYPES = spellings_of(INT8, FP16, BF16, FP32, INT32)
_INPUT_DTYPES = spellings_of(INT8, FP16, BF16, FP32)
_ROW_OR_COL = spelt(row="row_major rowmajor nd", col="column col_major colmajor column_major")
_NZ = spelt(nz="fractal_nz")
_NONE: dict[str, Any] = {"none": None}
_BIASES = _NONE | spellings_of(FP16, BF16, FP32, INT32)
_BIASES |= {word: is_on or None for word, is_on in SWITCHES.items()}
INPUTS: tuple[str, ...] = ("a", "b", "bias", "scale", "weight_offset", "token_scale", "assist")
INPUTS += ("group_ends", "group_counts", "group_offsets")
# Inside a model the op before has just written these, so `l2: served` finds them in L2.
ACTIVATIONS = ("a", "token_scale", "group_ends", "group_counts")
OUTPUTS = ("c", "out_scale")  # the operands that a kernel writes
LOAD = ("live_rows", "active_groups", "imbalance")  # they decide times, and never a kernel's text


def _extent(help: str, default: Any = MISSING) -> Any:
    return Number(help, 1, MAX_EXTENT).field(default)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """C[m, n] = A[m, k] @ B[k, n]. docs/problems.md says more on each field."""

    m: int = _extent("Rows of A and C.")
    n: int = _extent("Columns of B and C.")
    k: int = _extent("Columns of A and rows of B.")
    dtype: str = Choice("Type of A and B.", _INPUT_DTYPES, f". {SUPPORTED}").field("fp16")
    weight_dtype: str | None = Choice(
        "Type of B, where it is narrower than A.", _NONE | spellings_of(INT8, INT4)
    ).field(None)
    out_dtype: str = Choice(
        "Type of C. Default: int32 for int8, fp16 with a scale, else A's.", MATRIX_DTYPES
    ).field("")
    layout_a: str = Choice("How A is stored.", _ROW_OR_COL).field("row")
    layout_b: str = Choice("How B is stored.", _ROW_OR_COL | _NZ | spelt("nz_col")).field("row")
    layout_c: str = Choice("How C is stored.", _ROW_OR_COL | _NZ).field("row")
    lda: int | None = _extent("Elements from one stored row of A to the next.", None)
    ldb: int | None = _extent("Elements from one stored row of B to the next.", None)
    ldc: int | None = _extent("Elements from one stored row of C to the next.", None)
    batch: int = _extent("Matrices in each of A, B and C.", 1)
    interleave_a: int | None = _extent(
        "Elements from one A to the next, side by side in lda.", None
    )
    interleave_c: int | None = _extent(
        "Elements from one C to the next, side by side in ldc.", None
    )
    groups: int = Number("Experts of a grouped GEMM, each with its own B.", 0, 65535).field(0)
    group_list: str = Choice(
        "How the groups' rows are given.", spelt(ends="end cumsum 0", counts="count 1")
    ).field("ends")
    weight_list: bool = Choice("Each expert's weights lie apart.", SWITCHES).field(False)
    live_rows: int | None = _extent("Rows of A that belong to a group. Default: all.", None)
    active_groups: int | None = _extent("Groups that have rows. Default: all that can.", None)
    imbalance: float = Real("The busiest group's rows over their mean.", 1, 65535).field(1.0)
    bias: str | None = Choice("Type of a bias along N, or true for the usual.", _BIASES).field(None)
    scale: str | None = Choice(
        "Scale of quantised weights.", _NONE | spelt(tensor="per_tensor", channel="per_channel")
    ).field(None)
    scale_dtype: str = Choice(
        "Type of the scale; uint64 is packed.", spellings_of(FP32, BF16, FP16, UINT64)
    ).field("fp32")
    scale_k: int | None = _extent("Rows of B that share a scale, if not all do.", None)
    weight_offset: bool = Choice("Add an offset to each weight before its scale.", SWITCHES).field(
        False
    )
    token_scale: bool = Choice("Also scale each row of C.", SWITCHES).field(False)
    relu: bool = Choice("Apply ReLU last.", SWITCHES).field(False)
    swiglu: bool = Choice("C is SiLU of the left half, times the right.", SWITCHES).field(False)
    swiglu_limit: float = Real("Clip both halves first; 0 does not.", 0, 1e30).field(0.0)
    token_quant: bool = Choice(
        "After SwiGLU, quantise each row to int8 with a scale of its own.", SWITCHES
    ).field(False)
    accumulate: str | None = Choice(
        "Combine with what C holds.", _NONE | spelt("add", "max", "min")
    ).field(None)
    triangle: str | None = Choice(
        "Compute only this triangle of C.", _NONE | spelt("upper", "lower")
    ).field(None)
    precision: str | None = Choice(
        "With fp32, `reduced` accepts HF32 or TF32 products.",
        dict.fromkeys(("full", "ieee", "none")) | spelt(reduced="hf32 tf32"),
        ", which is also spelt hf32 or tf32",
    ).field(None)
    batch_invariant: bool = Choice(
        "A row's bits depend on neither its place nor M.", SWITCHES
    ).field(False)

    def __post_init__(self) -> None:
        self._respell()
        if reason := next(refusals(self), None):
            raise UserError(reason)

    def _respell(self) -> None:
        values = self.__dict__  # frozen, and still under construction
        values["out_dtype"] = self.out_dtype or ""
        for name, option in FIELDS.items():
            if values[name] is not option.default:
                values[name] = option.parse(name, values[name])
        if values["bias"] is True:
            values["bias"] = "int32" if self.dtype == "int8" else self.dtype
        if self.dtype != "fp32":  # a config's default, which means nothing to the other types
            values["precision"] = None
        if self.weight_dtype == self.dtype:
            values["weight_dtype"] = None
        if self.weight_dtype:
            values["scale"] = self.scale or "channel"
        if self.is_weight_only and self.scale_dtype == "fp32":
            values["scale_dtype"] = self.dtype
        if not self.out_dtype:
            usual = "fp16" if self.scale and self.dtype == "int8" else OUT_DTYPES[self.dtype][0]
            values["out_dtype"] = "int8" if self.token_quant else usual
        if self.scale_k and self.scale_k >= self.k:
            values["scale_k"] = None
        if self.batch == 1:
            values["interleave_a"] = values["interleave_c"] = None
        if self.interleave_a and not self.lda:
            values["lda"] = FIELDS["lda"].parse("lda", self.batch * self.interleave_a)
        if self.interleave_c and not self.ldc:
            values["ldc"] = FIELDS["ldc"].parse("ldc", self.batch * self.interleave_c)
        # A stride that equals the row is the same problem as none, unless that row is M long.
        tight = {
            "lda": self.k if self.layout_a == "row" else None,
            "ldb": {"row": self.n, "col": self.k}.get(self.layout_b),
            "ldc": self.columns if self.layout_c == "row" else None,
            "live_rows": self.m if self.groups else None,
            "active_groups": self.groups,
        }
        values.update({name: None for name, row in tight.items() if values[name] == row})

    @property
    def a_dtype(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def b_dtype(self) -> DType:
        return DTYPES[self.weight_dtype or self.dtype]

    @property
    def is_w4a8(self) -> bool:
        return self.dtype == "int8" and self.weight_dtype == "int4"

    @property
    def is_weight_only(self) -> bool:
        """Integer weights for a float A."""
        return self.dtype != "int8" and self.weight_dtype is not None

    @property
    def macs_per_cycle(self) -> int:
        """Of one cube core. HF32 doubles it."""
        return self.a_dtype.macs_per_cycle * (2 if self.precision else 1)

    @property
    def columns(self) -> int:
        """Of C."""
        return self.n // 2 if self.swiglu else self.n

    @property
    def scale_rows(self) -> int:
        return ceil_div(self.k, self.scale_k or self.k)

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
    def weight_steps(self) -> tuple[Step, ...]:
        return weight_steps_of(self)

    @property
    def fixpipe_limit(self) -> str | None:
        """Why the cube core cannot finish this output alone, if it cannot."""
        return next(filter(None, (step.fixpipe_limit for step in self.epilogue)), None)

    @property
    def flops(self) -> int:
        cells = (self.live_rows or self.m) * self.n
        if self.triangle:
            short = min(self.m, self.n)
            along = self.n if self.triangle == "upper" else self.m
            cells = short * along - short * (short - 1) // 2
        return 2 * self.batch * cells * self.k

    def tensors(self, m: int | None = None) -> tuple[Tensor, ...]:
        """The launcher's operands at run-time `m`, in its argument order."""
        m = self.m if m is None else m
        steps = (*self.weight_steps, *self.epilogue)
        vectors = {step.name: self._vector(step, m) for step in steps if step.dtype}
        order = dict.fromkeys((*FIELDS, *vectors)) if vectors else ()
        found = [*self.matrices(m), *(vectors[name] for name in order if name in vectors)]
        if self.groups:
            found.append(Tensor(f"group_{self.group_list}", INT64, 1, self.groups, is_vector=True))
        if self.weight_list:
            listed = sum(tensor.is_per_group for tensor in found)
            found.append(Tensor("group_offsets", INT64, listed, self.groups, is_vector=True))
        if self.token_quant:
            found.append(Tensor("out_scale", FP32, 1, m, is_vector=True))
        return tuple(found)

    def tensor(self, name: str) -> Tensor:
        return next(tensor for tensor in self.tensors() if tensor.name == name)

    def matrices(self, m: int) -> tuple[Tensor, ...]:
        n, k, batch, is_grouped = self.n, self.k, self.batch, self.groups > 0
        c = m, self.columns, self.layout_c, self.ldc, batch
        return (
            Tensor(
                "a", self.a_dtype, m, k, self.layout_a, self.lda, batch, stride=self.interleave_a
            ),
            Tensor(
                "b", self.b_dtype, k, n, self.layout_b, self.ldb, self.groups or batch, is_grouped
            ),
            Tensor("c", self.c_dtype, *c, stride=self.interleave_c),
        )

    def _vector(self, step: Step, m: int) -> Tensor:
        assert step.dtype
        rows = self.scale_rows if step.name in ("scale", "weight_offset") else 1
        length = {"m": m, "n": self.n, "": 1}[step.along]
        groups = 0 if step.along == "m" else self.groups
        return Tensor(
            step.name, step.dtype, rows, length, "row", None, groups or 1, groups > 0, True
        )

    def at(self, m: int) -> "Problem":
        """The same GEMM with another number of rows, all of them live and evenly spread."""
        return replace(
            self, m=m, live_rows=None, active_groups=None, imbalance=FIELDS["imbalance"].default
        )

    @property
    def load(self) -> dict[str, Any]:
        """The fields that say how the rows fall on the groups, if any do."""
        return {name: value for name, value in self.to_dict().items() if name in LOAD}

    def group_rows(self) -> list[int]:
        """The load that times are for: one busiest group, and the other active ones alike."""
        if not self.groups:
            return [self.m]
        live = self.live_rows or self.m
        active = min(self.active_groups or self.groups, live)
        sizes = _shares(live, active)
        if (busiest := min(round(self.imbalance * live / active), live - active + 1)) > sizes[-1]:
            sizes = [busiest, *_shares(live - busiest, active - 1)]
        remaining = iter(sizes)
        return [is_active and next(remaining) for is_active in _shares(active, self.groups)]

    def group_ends(self) -> list[int]:
        return list(accumulate(self.group_rows()))

    def check_group_list(self, name: str, listed: list[int]) -> None:
        """Raises a UserError unless it divides at most M rows."""
        is_ends = self.group_list == "ends"
        ends = [0, *(listed if is_ends else accumulate(listed)), self.m]
        if ends != sorted(ends):
            rule = "the ends are cumulative, so they must rise from 0"
            rule = rule if is_ends else "the counts must be 0 or more, and add up"
            raise UserError(f"{name}: {rule} to at most {self.m}")

    @property
    def may_scale_in_fixpipe(self) -> bool:
        """Under some schedule."""
        return not (self.fixpipe_limit and packing_limit(self))

    @property
    def needs_positive_scales(self) -> bool:
        """Fixpipe applies ReLU before it scales."""
        return bool(self.relu and self.scale) and self.may_scale_in_fixpipe

    def check_scales(self, values: Any) -> None:
        """Raises a UserError unless the kernels follow the formula for this array or tensor."""
        sizes = abs(values)
        if not (sizes < float("inf")).all():
            other = ", or comes with a NaN offset" if self.scale_dtype == "uint64" else ""
            raise UserError(f"scale: it holds a NaN or an infinity{other}")
        if self.may_scale_in_fixpipe and ((sizes > 0) & (sizes < 2.0**-126)).any():
            raise UserError("scale: it holds a subnormal number, which Fixpipe does not take")
        if self.needs_positive_scales and (values < 0).any():
            raise UserError(
                "scale: with relu it cannot be negative, since the cube applies ReLU first"
            )

    def check_packed_scales(self, packed: Any) -> None:
        """Of int64 values. Without this bit Fixpipe writes unsigned bytes."""
        if self.out_dtype == "int8" and not self.is_w4a8 and not (packed & SCALE_SIGNED).all():
            raise UserError('scale: for an int8 output, pack it with pack_scale(scale, "int8")')

    def offsets_row(self, name: str) -> int:
        """That operand's row of `group_offsets`."""
        return [tensor.name for tensor in self.tensors() if tensor.is_per_group].index(name)

    def group_tables(self, ends: list[int]) -> dict[str, list[int]]:
        """What the int64 operands hold, for these ends and for weights that lie in order."""
        counts = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        strides = [tensor.matrix_stride for tensor in self.tensors() if tensor.is_per_group]
        offsets = [group * stride for stride in strides for group in range(self.groups)]
        return {"group_ends": ends, "group_counts": counts, "group_offsets": offsets}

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


def _shares(total: int, parts: int) -> list[int]:
    """As equal as can be. The last is one of the largest."""
    return [(part + 1) * total // parts - part * total // parts for part in range(parts)]


FIELDS: dict[str, Option] = options_of(Problem)
SIZES = ("m", "n", "k")
_ALWAYS_SAID = (*SIZES, "dtype", "out_dtype", "layout_a", "layout_b")
