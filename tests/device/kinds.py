"""One problem of each kind, for the stand-in and for a real card."""

import pytest

from autotune.space import Problem

W8A8 = {"dtype": "int8", "scale": "channel"}
PER_TOKEN = W8A8 | {"token_scale": True, "out_dtype": "bf16"}


def problems(*kinds):
    made = [Problem(**{"m": 20, "n": 48, "k": 96} | kind) for kind in kinds]
    return [pytest.param(problem, id=str(problem)) for problem in made]


WITH_LIBRARY = problems(
    {"dtype": "int8", "layout_a": "col", "bias": "int32"},
    {"dtype": "fp16", "layout_b": "nz", "bias": "fp16", "relu": True},
    {"dtype": "bf16", "batch": 2, "lda": 112, "ldc": 64, "accumulate": "add"},
    {"dtype": "fp32", "layout_c": "col", "triangle": "upper"},
    {"dtype": "bf16", "groups": 3, "bias": "fp32"},
    W8A8 | {"layout_b": "nz", "scale_dtype": "uint64", "out_dtype": "int8"},
    W8A8 | {"scale": "tensor"},
    PER_TOKEN | {"layout_b": "nz_col", "bias": "bf16"},
    PER_TOKEN | {"layout_b": "nz", "groups": 3, "scale_dtype": "bf16"},
    {"groups": 3, "group_list": "counts", "weight_list": True, "bias": "fp16", "layout_b": "nz"},
    {"batch": 2, "interleave_a": 96, "interleave_c": 48},
)
# The library rounds these in other places, so they are only timed beside it.
W4A8 = PER_TOKEN | {"weight_dtype": "int4", "scale_dtype": "uint64", "n": 128}
FUSED = {"groups": 3, "layout_b": "nz", "swiglu": True, "token_quant": True, "out_dtype": "int8"}
SERVED = problems(
    PER_TOKEN | FUSED | {"n": 128, "live_rows": 7},
    W4A8 | FUSED | {"k": 128, "scale_k": 64},
    W4A8 | {"groups": 3, "group_list": "counts", "weight_list": True},
    W4A8 | {"k": 512, "scale_k": 256},
    {"weight_dtype": "int8", "weight_offset": True, "layout_b": "nz"},
    {"dtype": "bf16", "weight_dtype": "int8", "groups": 2},
    {"dtype": "bf16", "swiglu": True},
)
WITHOUT_LIBRARY = problems(
    {"layout_c": "nz"},
    {"accumulate": "max", "out_dtype": "fp32"},
    PER_TOKEN | {"groups": 3},  # the library's grouped call wants bf16 scales for a bf16 output
)
