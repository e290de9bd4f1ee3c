"""`autotune.matmul` on CPU tensors, which run the generated kernel in the emulator."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autotune
from autotune import Problem
from autotune.cache import files
from autotune.ops.inference import Operands, Options, describe, output_shape
from tests.ops.support import generate, int8, integers, product, tiles, tuned

LINEAR = Problem(m=16, n=24, k=40, layout_b="col")
WEIGHT = integers(24, 40)


def test_the_winner_runs_on_a_transposed_weight_without_a_copy(launches):
    winner, x = tuned(LINEAR), integers(2, 3, 2, 40)
    result = autotune.matmul(x, WEIGHT.t())
    assert torch.equal(result, product(x, WEIGHT.t()).half())
    [(source, m, buffers)] = launches
    assert (source, m) == (winner.source, 12)
    assert [buffer.address for buffer in buffers] == [t.data_ptr() for t in (x, WEIGHT, result)]


def test_each_m_gets_the_winner_that_covers_it(launches):
    sources = {m: tuned(replace(LINEAR, m=m), tiles(m)).source for m in (16, 32, 128)}
    for m, served_by in [(1, 16), (16, 16), (17, 32), (65, 128)]:
        x = integers(m, 40)
        assert torch.equal(autotune.matmul(x, WEIGHT.t()), product(x, WEIGHT.t()).half())
        assert launches[-1][0] == sources[served_by]


def test_a_winner_stored_later_takes_over_from_the_analytic_pick(launches):
    x = integers(16, 40)
    assert torch.equal(autotune.matmul(x, WEIGHT.t()), product(x, WEIGHT.t()).half())
    winner = tuned(LINEAR, tiles(48))
    autotune.matmul(x, WEIGHT.t())
    assert [source == winner.source for source, *_ in launches] == [False, True]


def test_source_from_elsewhere_is_generated_anew(launches):
    with files.locked():
        tuned(LINEAR, edit=lambda text: text + "// edited", keep=files.write)
    autotune.matmul(integers(16, 40), WEIGHT.t())
    assert launches[0][0] == generate(LINEAR, tiles())


def test_a_slice_is_copied_unless_its_stride_is_tuned(launches):
    tuned(LINEAR)
    x = integers(16, 64)[:, 3:43]
    right = product(x, WEIGHT.t()).half()
    assert torch.equal(autotune.matmul(x, WEIGHT.t()), right)
    tuned(replace(LINEAR, lda=64))
    assert torch.equal(autotune.matmul(x, WEIGHT.t()), right)
    assert [buffers[0].address == x.data_ptr() for *_, buffers in launches] == [False, True]


@st.composite
def views(draw, shape):
    """A tensor of this shape whose dimensions are permuted, sliced, stepped or repeated."""
    order = draw(st.permutations(range(len(shape))))
    cuts = [draw(st.sampled_from([(0, 1)] * 3 + [(2, 1), (1, 2), (0, 0)])) for _ in shape]
    stored = [start + max(size * step, 1) for size, (start, step) in zip(shape, cuts, strict=True)]
    whole = integers(*(stored[dim] for dim in order))
    whole = whole.permute([order.index(dim) for dim in range(len(shape))])
    return whole[tuple(slice(start, None, step or 1) for start, step in cuts)].expand(shape)


@st.composite
def operand_pairs(draw):
    m, n, k = (draw(st.sampled_from([1, 2, 3])) for _ in range(3))
    batches = st.sampled_from([(), (), (1,), (2,), (3, 1), (3, 2)])
    a_shape = draw(st.sampled_from([(k,), *[(*draw(batches), m, k)] * 4]))
    b_shape = draw(st.sampled_from([(k,), *[(*draw(batches), k, n)] * 4]))
    return draw(views(a_shape)), draw(views(b_shape))


def as_the_kernel_reads(tensor, spec):
    strides = (spec.pitch, 1) if spec.layout == "row" else (1, spec.pitch)
    return tensor.as_strided((spec.count, spec.rows, spec.cols), (spec.matrix_stride, *strides))


@settings(max_examples=300)
@given(operand_pairs())
def test_any_strides_are_honoured_or_copied(pair):
    x, right = Operands(*pair), product(*pair)
    gemm = describe(x, Options())
    assert output_shape(x, Options()) == right.shape
    for problem in (gemm.problem, gemm.strided):
        given = gemm.with_copies(x, gemm.to_copy(problem))[:2]
        read = map(as_the_kernel_reads, given, problem.tensors())
        assert torch.equal(product(*read).view(right.shape), right)


def test_a_broadcast_batch_with_a_column_major_operand():
    a, b = integers(3, 1, 40, 5, dtype=torch.float32).mT, integers(2, 40, 24, dtype=torch.float32)
    assert torch.equal(autotune.matmul(a, b), a @ b)


def test_part_of_a_matrix_times_its_own_transpose():
    tuned(LINEAR)
    rows = WEIGHT[2:5]
    assert torch.equal(autotune.matmul(rows, WEIGHT.t()), product(rows, WEIGHT.t()).half())


def test_bias_relu_and_a_wider_output_through_a_workspace():
    tuned(replace(LINEAR, bias="fp32", relu=True, out_dtype="fp32"), tiles(split_k=2))
    x, bias = integers(5, 40), integers(48, dtype=torch.float32)[::2]
    result = autotune.matmul(x, WEIGHT.t(), bias=bias, relu=True, out_dtype=torch.float32)
    assert torch.equal(result, (product(x, WEIGHT.t()) + bias).relu().float())


def test_a_lazily_negated_view_is_read_with_its_sign():
    parts = integers(2, 5, 40, dtype=torch.float32)
    a, b = torch.complex(*parts).conj().imag, integers(40, 24, dtype=torch.float32)
    assert a.is_neg()
    assert torch.equal(autotune.matmul(a, b), -parts[1] @ b)
    assert torch.equal(autotune.matmul(torch._neg_view(parts[0]), b), -parts[0] @ b)


def test_a_scale_may_be_a_number():
    a, b = int8(5, 40), int8(40, 24)
    assert torch.equal(autotune.matmul(a, b, scale=2**-4), (product(a, b) / 16).half())


def test_groups_take_their_own_weights():
    x, weights, ends = int8(20, 40), int8(3, 40, 24), torch.tensor([7, 7, 20])
    right = torch.cat([product(x[:7], weights[0]), product(x[7:], weights[2])])
    assert torch.equal(autotune.matmul(x, weights, group_ends=ends), right.int())


@pytest.mark.parametrize(
    ("a", "b", "shape"),
    [((0, 40), (40, 24), (0, 24)), ((2, 0, 8), (8, 4), (2, 0, 4)), ((3, 8), (8, 0), (3, 0))],
)
def test_an_empty_result_runs_nothing(launches, a, b, shape):
    result = autotune.matmul(int8(*a), int8(*b))
    assert (result.shape, result.dtype, launches) == (shape, torch.int32, [])


def test_a_sum_of_no_terms_is_its_bias():
    bias = integers(24)
    result = autotune.matmul(integers(3, 0), integers(0, 24), bias=bias, use="library")
    assert torch.equal(result, bias.expand(3, 24))


def test_meta_tensors_give_a_shape():
    result = autotune.matmul(int8(2, 5, 40).to("meta"), int8(40, 24).to("meta"))
    assert (result.shape, result.dtype, result.is_meta) == ((2, 5, 24), torch.int32, True)


def test_the_library_can_be_asked_for(launches, monkeypatch):
    tuned(LINEAR)
    x = integers(2, 8, 40)
    monkeypatch.setenv("AUTOTUNE_USE", "Library")
    assert torch.equal(autotune.matmul(x, WEIGHT.t()), product(x, WEIGHT.t()).half())
    assert not launches
    autotune.matmul(x, WEIGHT.t(), use="kernel")
    monkeypatch.delenv("AUTOTUNE_USE")
    autotune.matmul(x, WEIGHT.t())
    assert len(launches) == 2


@pytest.mark.parametrize(
    ("a", "b", "keywords", "message"),
    [
        (integers(4, 8), integers(9, 4), {}, r"\(4, 8\) and b \(9, 4\) cannot be multiplied"),
        (integers(2, 4, 8), integers(3, 8, 4), {}, "do not broadcast"),
        (int8(4, 8), integers(8, 4), {}, "a is torch.int8, and b torch.float16. Supported"),
        (integers(4, 8).double(), integers(8, 4).double(), {}, "float64.*Supported"),
        (int8(4, 8), int8(8, 4), {"out_dtype": torch.float16}, "without a scale.*Supported"),
        (integers(4, 8), integers(8, 4).to("meta"), {}, "a is on cpu, and b on meta"),
        (integers(4, 8), integers(8, 4), {"bias": integers(5)}, r"bias: expected the shape \(4,\)"),
        (integers(4, 8), integers(8, 4), {"bias": integers(4, 1)}, "bias: expected the shape"),
        (int8(4, 8), int8(8, 6), {"scale": torch.ones(4)}, "scale: expected the shape"),
        (int8(4, 8), int8(8, 6), {"scale": torch.ones(6), "token_scale": torch.ones(6)}, "token_"),
        (int8(4, 8), int8(8, 6), {"group_ends": torch.tensor([4])}, r"\(groups, K, N\)"),
        (integers(4, 8), integers(8, 4), {"use": "kernal"}, "did you mean 'kernel'"),
        (integers(4, 8), integers(8, 4), {"chip": "910X"}, "unknown chip"),
    ],
)
def test_bad_input_is_refused_by_name(a, b, keywords, message):
    with pytest.raises(ValueError, match=message):
        autotune.matmul(a, b, **keywords)


ONLY_TORCH = """
import sys
for name in "numpy ml_dtypes yaml tvm optuna mlflow pydantic rich typer sklearn joblib".split():
    sys.modules[name] = None
import autotune, torch
assert len(autotune.prepare()) == 1
ones = torch.ones(24, 40, dtype=torch.float16)
print(autotune.matmul(ones[:3], ones.t()).sum().item())
"""


def test_a_stored_winner_needs_only_torch():
    tuned(LINEAR)
    done = subprocess.run([sys.executable, "-c", ONLY_TORCH], capture_output=True, text=True)
    assert done.stdout == "2880.0\n", done.stderr
