"""`autotune.quant_matmul` against the formulas in the manual of `torch_npu.npu_quant_matmul`."""

import inspect

import pytest
import torch

import autotune
from tests.ops.support import int8, product

X, WEIGHT = int8(2, 5, 40), int8(40, 24)
SUMS = product(X, WEIGHT)
SCALE, TOKENS = torch.linspace(1e-3, 3e-3, 24), torch.linspace(0.5, 2, 5)
CUT_SCALE = (SCALE.view(torch.int32) >> 13 << 13).view(torch.float32)
BIAS = torch.arange(-12, 12, dtype=torch.int32) * 1000


def test_the_signature_is_the_vendors():
    assert str(inspect.signature(autotune.quant_matmul)).count("= None") == 10
    assert list(inspect.signature(autotune.quant_matmul).parameters) == [
        *("x1", "x2", "scale", "offset", "pertoken_scale", "bias", "output_dtype", "x1_dtype"),
        *("x2_dtype", "pertoken_scale_dtype", "scale_dtype", "group_sizes", "y_scale"),
    ]


def test_dynamic_w8a8_adds_a_float_bias_after_both_scales():
    scale, bias = SCALE.bfloat16(), (BIAS / 100).bfloat16()
    compiled = torch.compile(autotune.quant_matmul, backend="aot_eager", fullgraph=True)
    result = compiled(
        X, WEIGHT, scale, pertoken_scale=TOKENS, bias=bias, output_dtype=torch.bfloat16
    )
    right = SUMS * scale * TOKENS[:, None] + bias
    torch.testing.assert_close(result, right.bfloat16(), rtol=2**-7, atol=1e-4)


def test_static_w8a8_adds_an_int32_bias_first_and_cuts_the_scale_to_19_bits():
    result = autotune.quant_matmul(X, WEIGHT, SCALE, bias=BIAS, output_dtype=torch.float16)
    assert torch.equal(result, ((SUMS + BIAS) * CUT_SCALE).half())
    assert not torch.equal(result, ((SUMS + BIAS) * SCALE).half())
    packed = torch.from_numpy(autotune.pack_scale(SCALE.numpy()).astype("int64"))
    assert torch.equal(autotune.quant_matmul(X, WEIGHT, packed, bias=BIAS, output_dtype=5), result)


def test_the_default_output_is_int8_with_a_rounded_offset():
    offset = torch.linspace(-20.3, 20.3, 24)
    result = autotune.quant_matmul(X, WEIGHT, SCALE[:1], offset=offset)
    right = ((SUMS * CUT_SCALE[0]).round() + offset.round()).clamp(-128, 127)
    assert torch.equal(result, right.to(torch.int8))


def test_a_nan_offset_is_refused_also_when_compiled():
    offset = torch.zeros(24).index_fill(0, torch.tensor(5), torch.nan)
    compiled = torch.compile(autotune.quant_matmul, backend="aot_eager", fullgraph=True)
    for call in (autotune.quant_matmul, compiled):
        with pytest.raises(ValueError, match="NaN offset"):
            call(X, WEIGHT, SCALE[:1], offset=offset)


def test_int32_is_not_scaled_and_each_matrix_may_have_its_bias():
    bias = torch.stack([BIAS, -BIAS])[:, None]
    result = autotune.quant_matmul(X, WEIGHT, SCALE, bias=bias, output_dtype=torch.int32)
    assert torch.equal(result, (SUMS + bias).int())


@pytest.mark.parametrize(
    "keywords",
    [
        {"output_dtype": torch.float32},
        {"pertoken_scale": TOKENS},
        {"bias": BIAS.float(), "output_dtype": torch.float16},
        {"offset": SCALE, "output_dtype": torch.bfloat16},
        {"group_sizes": [1, 1, 32]},
    ],
)
def test_what_the_library_has_no_w8a8_call_for_is_refused(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        autotune.quant_matmul(X, WEIGHT, SCALE, **keywords)


def test_a_scale_of_the_wrong_type_is_named_with_the_right_one():
    with pytest.raises(ValueError, match=r"scale: .* takes torch.float32.*not torch.float16"):
        autotune.quant_matmul(X, WEIGHT, SCALE.half(), output_dtype=torch.float16)
