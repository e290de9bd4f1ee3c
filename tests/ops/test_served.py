"""The calls of a mixture-of-experts server, on CPU tensors."""

import pytest
import torch

import autotune
from autotune import Problem
from autotune.config import load
from tests.ops.experts import COUNTS, EXAMPLES, LIVE, K, M, N, swiglu, uniform
from tests.ops.support import integers, product, tiles, tuned


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_call_gives_its_manuals_formula(name, launches):
    EXAMPLES[name].check(EXAMPLES[name]())
    assert len(launches) == 1


@pytest.mark.parametrize("name", ["W8A8, listed", "W4A8, fused", "W8A16", "W4A8 without groups"])
def test_each_call_is_one_op_under_compile(name):
    example, graphs = EXAMPLES[name], []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(example.function, fullgraph=True, backend=backend)
    example.check(compiled(*example.args, **example.keywords))
    assert sum("autotune" in str(node.target) for node in graphs[0].graph.nodes) == 1


def test_the_ops_pass_opcheck():
    for op, name in (("grouped_matmul", "W8A8"), ("grouped_matmul_swiglu_quant", "W4A8, fused")):
        _, args, keywords, _ = EXAMPLES[name]
        torch.library.opcheck(getattr(torch.ops.autotune, op).default, args, keywords)


def test_no_rows_launch_nothing(launches):
    example = EXAMPLES["W8A8, fused"].mapped(lambda x: x[:0] if len(x) == M else x)
    assert [tuple(x.shape) for x in example()] == [(0, N // 2), (0,)]
    assert not launches


def test_a_weight_whose_five_dimensions_spell_nz_out():
    example = EXAMPLES["W8A8, fused"]
    x, [weight], *rest = example.args
    example.check(example.function(x, [torch.from_numpy(autotune.pack_nz(weight))], *rest))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("W8A8", {"group_list": torch.tensor([3, 0, 19, 30])}, "group_list: the counts"),
        ("W8A8", {"group_list": torch.tensor([3, -1, 9, 3])}, "group_list: the counts"),
        ("W8A8", {"group_list_type": 0}, "group_list: the ends"),
        ("W8A8", {"group_list": COUNTS[:3]}, r"group_list: expected the shape \(4,\)"),
        ("W8A8", {"group_list": COUNTS.int()}, "group_list: expected torch.int64"),
        ("W8A8", {"per_token_scale": [uniform(LIVE)]}, "per_token_scale: expected the shape"),
        ("W8A8", {"split_item": 0}, "split_item: a kernel"),
        ("W4A8", {"bias": None}, "assist matrix"),
        ("W8A8, fused", {"smooth_scale": uniform(4)}, "smooth_scale"),
        ("W8A16", {"bias": uniform(N + 1)}, "bias: expected the shape"),
        ("W8A16", {"bias": 1.0}, "bias: expected a tensor"),
        ("W8A16", {"antiquant_group_size": 32}, "a group size of 32"),
        ("W8A16", {"quant_scale": uniform(N)}, "quant_scale and quant_offset"),
        ("W4A8", {"bias": [None]}, "bias: expected a tensor"),
        ("W4A8", {"group_type": None}, "group_type: a kernel"),
        ("W4A8", {"act_type": 2}, "act_type: a kernel"),
    ],
)
def test_a_bad_argument_is_named(name, change, message):
    example = EXAMPLES[name]
    with pytest.raises(ValueError, match=message):
        example._replace(keywords=example.keywords | change)()


def test_a_recording_lists_the_problems_whose_winners_then_run(tmp_path, launches):
    examples = [EXAMPLES[name] for name in ("W8A8, fused, listed, limited", "W4A8", "W8A16")]
    with autotune.record(tmp_path / "shapes.yaml"):
        for example in examples:
            example.mapped(lambda x: x.to("meta"))()
    schedule = autotune.Schedule(block_m=16, block_n=64, block_k=64, l1_k=64, cores=3)
    winners = {
        tuned(entry.problem, schedule).source for entry in load(tmp_path / "shapes.yaml").problems
    }
    for example in examples:
        example.check(example())
    assert {text for text, *_ in launches} == winners and len(winners) == 3


def test_a_winner_that_states_its_load_serves_the_call(launches):
    fields = {"m": 64, "n": N, "k": K, "dtype": "int8", "groups": 4, "group_list": "counts"}
    tuned(Problem(**fields), tiles(32))
    sparse = tuned(Problem(**fields, live_rows=8), tiles(16))
    EXAMPLES["int32"].check(EXAMPLES["int32"]())
    assert launches[0][0] == sparse.source


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_swiglu_without_groups(dtype):
    a, weight = integers(2, 9, 40, dtype=dtype) / 8, integers(50, 40, dtype=dtype)
    for limit in (0, 2):
        got = autotune.matmul(a, weight.t(), swiglu=True, swiglu_limit=limit)
        torch.testing.assert_close(got, swiglu(product(a, weight.t()), limit).to(dtype))


@pytest.mark.parametrize("tokens", [1, 4, 21])
def test_the_heads_of_mla_are_read_and_written_in_place(tokens, launches):
    q = integers(tokens, 4, 48)
    a, weight = q[..., :32].transpose(0, 1), integers(4, 32, 24)
    got = autotune.matmul(a, weight, perm_y=(1, 0, 2))
    assert got.is_contiguous() and torch.equal(got.double(), product(a, weight).transpose(0, 1))
    [(_, _, buffers)] = launches
    assert [buffers[0].address, buffers[2].address] == [q.data_ptr(), got.data_ptr()]
    assert torch.equal(autotune.matmul(a, weight, perm_y=(1, 0, 2), use="library"), got)


def test_a_permuted_output_has_torchs_gradient():
    a, b = (x.float().requires_grad_() for x in (integers(3, 5, 8), integers(3, 8, 4)))
    upstream = integers(5, 3, 4).float()
    ours = torch.autograd.grad(autotune.matmul(a, b, perm_y=(1, 0, 2)), (a, b), upstream)
    torch.testing.assert_close(ours, torch.autograd.grad((a @ b).transpose(0, 1), (a, b), upstream))


def test_a_rows_bits_depend_on_neither_its_place_nor_m_nor_the_winner(monkeypatch, launches):
    a, b = (uniform(256, 2048) - 1).bfloat16(), (uniform(2048, 512) - 1).bfloat16()
    bias = uniform(512)
    assert not torch.equal(autotune.matmul(a.flip(0), b).flip(0), autotune.matmul(a, b))

    problem = Problem(m=64, n=512, k=2048, dtype="bf16", bias="fp32", batch_invariant=True)
    tuned(problem, autotune.sample_schedules(problem, 1)[0])
    whole = autotune.matmul(a, b, bias=bias, batch_invariant=True)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    launches.clear()
    for rows in (torch.arange(256).flip(0), torch.arange(3, 60), torch.tensor([200])):
        assert torch.equal(autotune.matmul(a[rows], b, bias=bias, use="library"), whole[rows])
    assert all("batch_invariant" in text for text, *_ in launches) and len(launches) == 3
