import numpy as np
import pytest

from autotune import Problem, Schedule
from autotune.space import find_chip
from autotune.space.rules import parse_mask

SHAPE = {"m": 16, "n": 32, "k": 64}


@pytest.mark.parametrize("spelling", ["fp16", "FP16", "half", "torch.float16", np.float16])
def test_spellings_of_a_type_are_one_problem(spelling):
    assert Problem(**SHAPE, dtype=spelling) == Problem(**SHAPE, dtype="fp16", out_dtype="fp16")


@pytest.mark.parametrize(("dtype", "usual"), [("bf16", "bf16"), ("INT8", "int32")])
def test_a_bias_that_is_just_switched_on_has_the_usual_type(dtype, usual):
    assert Problem(**SHAPE, dtype=dtype, bias=True).bias == usual
    assert Problem(**SHAPE, dtype=dtype, bias="no").bias is None


def test_a_tight_leading_dimension_is_the_same_problem():
    assert Problem(**SHAPE, lda=64, ldb=32, ldc=32) == Problem(**SHAPE)
    assert Problem(**SHAPE, lda=65) != Problem(**SHAPE)


@pytest.mark.parametrize(
    "types",
    [
        {"dtype": "int8", "out_dtype": "fp16"},
        {"dtype": "int8 x fp16"},
        {"dtype": "fp16", "out_dtype": "int32"},
        {"dtype": "fp16", "scale": "tensor"},
    ],
)
def test_unsupported_types_are_refused_with_the_supported_ones(types):
    with pytest.raises(ValueError, match=r"Supported: .*int8 -> int32.*fp32 -> fp32"):
        Problem(**SHAPE, **types)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"m": 0}, "m: 0 is outside"),
        ({"k": 1.5}, "k: expected a whole number"),
        ({"lda": 63}, "shorter than a row of 64"),
        ({"layout_b": "nz", "ldb": 64}, "no leading dimension"),
        ({"layout_b": "colum"}, "did you mean 'col'"),
        ({"bias": "int32"}, "takes a bias of fp16 or fp32"),
        ({"groups": 2, "batch": 2}, "no batch"),
        ({"dtype": "int8", "token_scale": True}, "need scale"),
        (
            {"dtype": "int8", "scale": "channel", "scale_dtype": "uint64", "out_dtype": "bf16"},
            "cannot turn int32 into bf16",
        ),
    ],
)
def test_an_impossible_problem_says_why(fields, reason):
    with pytest.raises(ValueError, match=reason):
        Problem(**SHAPE | fields)


def test_a_problem_is_rebuilt_from_its_stored_fields():
    problem = Problem(**SHAPE, dtype="int8", scale="channel", token_scale=True, groups=3, lda=80)
    assert Problem(**problem.to_dict()) == problem
    assert "triangle" not in problem.to_dict()


@pytest.mark.parametrize("triangle", ["upper", "lower"])
@pytest.mark.parametrize(("m", "n"), [(5, 9), (9, 5)])
def test_a_triangle_counts_only_its_own_work(triangle, m, n):
    cells = (np.triu if triangle == "upper" else np.tril)(np.ones((m, n))).sum()
    assert Problem(m=m, n=n, k=7, triangle=triangle).flops == 2 * cells * 7


def test_rule_bits_keep_their_meaning():
    names = "split_tails peel_init unroll_l0 prefetch_tile stagger_k unit_flag keep_resident"
    names += " merge_loads carry_offsets"
    assert [parse_mask(name) for name in names.split()] == [2**bit for bit in range(9)]


@pytest.mark.parametrize("mask", [33, "0x21", "split_tails|UNIT_FLAG", ["split-tails", 32]])
def test_a_mask_is_a_number_or_names(mask):
    assert Schedule(block_m=16, block_n=16, block_k=16, l1_k=16, rule_mask=mask).rule_mask == 33


def test_chips_are_found_by_any_spelling_but_the_first_generation_is_not():
    assert find_chip("910b3") is find_chip("Ascend910B3")
    with pytest.raises(ValueError, match="unknown chip"):
        find_chip("Ascend910B")
