"""Tests that import the stand-in torch_npu. test_card.py runs them in a process of their own."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch_npu
from torch.utils._pytree import tree_leaves
from torch_npu._card import card as the_card

import autotune
from autotune import Problem, Schedule
from autotune.cache import files
from autotune.config import load
from autotune.ops import loading, watch
from autotune.runtime import toolchain
from autotune.runtime.launch import Launcher
from autotune.runtime.library import has_library_call
from tests.ops.experts import COUNTS, EXAMPLES, K, N
from tests.ops.support import int8, integers, product, tiles, tuned

LINEAR = Problem(m=64, n=24, k=40, layout_b="col")
W8A8 = Problem(m=16, n=24, k=40, dtype="int8", out_dtype="bf16", layout_b="nz", scale="channel")
W8A8 = replace(W8A8, token_scale=True)
WEIGHT = integers(24, 40)


def npu(tensor):
    return tensor.to("npu")


def nz(tensor):
    torch_npu.npu.config.allow_internal_format = True
    packed = torch_npu.npu_format_cast(npu(tensor), 29)
    torch_npu.npu.config.allow_internal_format = False
    return packed


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The M of each launch but those that prove a kernel."""
    seen, call = [], Launcher.__call__

    def spy(self, m, *operands):
        seen.extend([m] * (operands[0].dtype != torch.uint8))
        return call(self, m, *operands)

    monkeypatch.setattr(Launcher, "__call__", spy)
    monkeypatch.setattr(loading, "on_card", {})
    yield seen
    assert not the_card.internal_formats and not the_card.fault


def compilations():
    log = Path(os.environ["ASCEND_HOME_PATH"], "compiled.log")
    return len(log.read_text().splitlines()) if log.exists() else 0


def linear(*rows, **keywords):
    x = integers(*rows, 40)
    result = autotune.matmul(npu(x), npu(WEIGHT).t(), **keywords)
    assert torch.equal(result.cpu(), product(x, WEIGHT.t()).half())


def test_a_winner_is_compiled_once_and_serves_the_m_that_it_covers(launched):
    tuned(LINEAR, tiles(16))
    before, environment = compilations(), dict(os.environ)
    for rows in [(64,), (33,), (2, 20), (32,), (65,), (2, 4), (0,)]:
        linear(*rows)
    assert launched == [64, 33, 40]
    assert compilations() == before + 1
    assert os.environ == environment


@pytest.mark.parametrize(
    "fields",
    [
        {"library_us": 9.0},
        {"library_us": 10.2},  # a tie
        {"library_us": None},
        {"origin": "estimated", "toolchain": "emulator", "library_us": None},
        {"toolchain": "8.3.RC1"},
        {"generator": 0},
        None,
    ],
)
def test_the_library_runs_unless_the_kernel_was_measured_faster_or_is_asked_for(launched, fields):
    if fields:
        tuned(LINEAR, **fields)
    linear(64)
    assert autotune.prepare() == launched == []
    linear(64, use="kernel")
    assert launched == [64]


def test_the_kernel_runs_where_the_library_has_no_call(launched):
    linear(4, out_dtype=torch.float32)
    linear(5, out_dtype=torch.float32, bias=npu(torch.zeros(24)))
    assert launched == [5]


def test_a_launch_waits_for_the_ops_that_fill_its_input():
    tuned(LINEAR)
    x, weight = npu(integers(64, 40)), npu(WEIGHT).t()
    before = autotune.matmul(x, weight).cpu()
    assert torch.equal(autotune.matmul(x.neg_(), weight).cpu(), -before)


@pytest.mark.parametrize(
    ("trouble", "message"), [("miscompile", "1 of .* are wrong"), ("refuse", "bisheng exited")]
)
def test_a_kernel_that_fails_here_leaves_the_work_to_the_library(launched, trouble, message):
    tuned(LINEAR, edit=lambda text: f"{text}// standin: {trouble}\n")
    with pytest.warns(UserWarning, match=f"using the library.*{message}"):
        linear(64)
    with pytest.raises(RuntimeError, match=message):
        linear(64, use="kernel")
    assert not launched


def test_source_from_elsewhere_never_reaches_the_card(launched):
    with files.locked():
        tuned(LINEAR, edit=lambda text: f"{text}// standin: fault\n", keep=files.write)
    linear(64)
    assert launched == [64]


@pytest.mark.parametrize(
    "problem",
    [
        Problem(m=70, n=24, k=40, dtype="fp32", layout_a="col", lda=80, batch=2, bias="fp32"),
        Problem(
            m=150, n=24, k=40, dtype="bf16", layout_b="nz_col", groups=2, bias="bf16", relu=True
        ),
        replace(W8A8, out_dtype="int8", scale_dtype="uint64", token_scale=False, bias="int32"),
    ],
    ids=str,
)
def test_the_proof_passes_right_kernels_and_fails_wrong_ones(problem, monkeypatch):
    tuned(problem)
    assert autotune.prepare(use="kernel") == [problem]
    [launcher] = loading.on_card.values()
    with pytest.raises(Exception, match="are wrong"):
        loading.prove(problem, lambda m, *x: launcher(m - 1, *x), torch.device("npu", 0))


def test_a_captured_graph_replays_the_kernel_with_its_workspace(launched, tmp_path):
    tuned(LINEAR, tiles(split_k=2))
    (tmp_path / "job.yaml").write_text("problems: {m: [40, 999], n: 24, k: 40, layout_b: col}")
    assert autotune.prepare(tmp_path / "job.yaml") == [replace(LINEAR, m=40)]
    x, weight, graph = npu(integers(50, 40)), npu(WEIGHT).t(), torch.npu.NPUGraph()
    before = compilations()
    with torch.npu.graph(graph):  # the stand-in raises if anything synchronises
        result = autotune.matmul(x, weight)
    for values in (-integers(50, 40), integers(50, 40).flip(0)):
        x.copy_(values)
        graph.replay()
        assert torch.equal(result.cpu(), product(values, WEIGHT.t()).half())
    assert (launched, compilations()) == ([50], before)


def test_a_capture_without_prepare_takes_the_library_that_once(launched):
    tuned(LINEAR, tiles(48))
    x, weight, before = npu(integers(64, 40)), npu(WEIGHT).t(), compilations()
    with torch.npu.graph(torch.npu.NPUGraph()):
        with pytest.warns(UserWarning, match=r"autotune.prepare\(\)"):
            autotune.matmul(x, weight)
        with pytest.raises(RuntimeError, match=r"autotune.prepare\(\)"):
            autotune.matmul(x, weight, use="kernel")
    assert (launched, compilations()) == ([], before)
    linear(64)
    assert launched == [64]


def test_nz_weights_are_read_as_nz_and_parts_of_them_are_copied(launched):
    x, tall = integers(64, 40), integers(72, 24)
    views = {
        "nz": [lambda cast: cast(tall[:40].clone())],
        "nz_col": [lambda cast: cast(WEIGHT).t()],
        "row": [lambda cast: cast(tall)[:40], lambda cast: cast(WEIGHT).view(40, 24)],
    }
    for layout, made in views.items():
        tuned(replace(LINEAR, layout_b=layout))
        for view in made:
            result = autotune.matmul(npu(x), view(nz))
            assert torch.equal(result.cpu(), product(x, view(torch.clone)).half())
            assert launched.pop() == 64
    result = autotune.matmul(nz(x), npu(tall[:40]))
    assert torch.equal(result.cpu(), product(x, tall[:40]).half())
    assert launched == [64]


def test_an_unknown_format_or_another_chip_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="card 0 is an Ascend910B3"):
        linear(64, chip="910B4")
    monkeypatch.setattr(torch_npu, "get_npu_format", lambda tensor: 4)
    with pytest.raises(ValueError, match="NPU format 4"):
        linear(64)


def test_a_server_may_bind_the_vendors_name_to_ours(launched, monkeypatch, tmp_path):
    vendors = torch_npu.npu_quant_matmul
    monkeypatch.setattr(torch_npu, "npu_quant_matmul", autotune.quant_matmul)
    tuned(W8A8)
    tuned(replace(W8A8, out_dtype="fp16", scale_dtype="uint64", token_scale=False, bias="int32"))
    weight, scale, biases = nz(int8(40, 24)), npu(torch.linspace(1e-3, 3e-3, 24)), int8(2, 1, 24)
    with autotune.record(tmp_path / "shapes.yaml"):
        for m in (5, 40):
            for keywords in [
                {"pertoken_scale": npu(torch.linspace(0.5, 2, m)), "output_dtype": torch.bfloat16},
                {"bias": npu(biases[0, 0].int()), "output_dtype": torch.float16},
                {"bias": npu(biases.int()), "output_dtype": torch.float16},
                {"offset": scale * 1000},
            ]:
                arguments = npu(int8(2, m, 40)), weight, scale
                ours = torch_npu.npu_quant_matmul(*arguments, **keywords)
                torch.testing.assert_close(ours.cpu(), vendors(*arguments, **keywords).cpu())
    assert launched == [10, 10]
    assert W8A8 in [entry.problem for entry in load(tmp_path / "shapes.yaml").problems]


def served(name):
    """An example on the card, with its int8 weights in NZ, as vllm-ascend loads them."""

    def moved(x):
        is_weight = x.dtype == torch.int8 and x.shape[-2:] == (K, N) and x.is_contiguous()
        return nz(x) if is_weight else npu(x.clone())

    return EXAMPLES[name].mapped(moved)


def tune_for(example):
    """A winner for the problem that the call is."""
    seen = []
    watch.add(seen.append)
    try:
        example()
    finally:
        watch.remove(seen.append)
    return tuned(
        seen[0],
        Schedule(block_m=16, block_n=64, block_k=32 << seen[0].is_w4a8, l1_k=32 << seen[0].is_w4a8),
    )


@pytest.mark.parametrize("name", [name for name in EXAMPLES if "limited" not in name])
def test_a_served_call_goes_to_the_library_until_a_kernel_is_measured_faster(name, launched):
    example = served(name)
    example.check(example())
    winner = tune_for(example)
    assert not launched and autotune.prepare() == [winner.problem]
    example.check(example())
    assert len(launched) == 1


def test_the_library_gets_the_callers_own_arguments(monkeypatch):
    example, seen = served("W8A8"), []
    monkeypatch.setattr(
        torch.ops.npu, "npu_grouped_matmul", lambda *a, **k: seen.append((a, k)) or []
    )
    for more in ({}, {"group_list_type": 2}, {"x_dtype": 290}, {"scale": [example.args[0][0]]}):
        keywords = example.keywords | more
        example._replace(keywords=keywords)()
        args, passed = seen.pop()
        got, given = (
            tree_leaves([x, [y[name] for name in keywords]])
            for x, y in ((args, passed), (example.args, keywords))
        )
        assert all(x is y or x == y for x, y in zip(got, given, strict=True))


def test_a_limit_needs_vllms_op_or_our_kernel(launched, monkeypatch):
    example = served("W8A8, fused, listed, limited")
    example.check(example())
    assert len(launched) == 1
    files.memo.forget()
    name, limits, outputs = "grouped_matmul_swiglu_quant_v2", [], (npu(COUNTS), npu(COUNTS))
    monkeypatch.setattr(
        torch.ops._C_ascend,
        name,
        lambda *_, **k: limits.append(k["swiglu_limit"]) or outputs,
        raising=False,
    )
    example()
    assert limits == [1.5] and len(launched) == 1


def test_a_graph_replays_listed_weights_with_other_counts(launched):
    example, graph = served("W8A8, listed"), torch.npu.NPUGraph()
    tune_for(example)
    autotune.prepare()
    with (
        pytest.warns(UserWarning, match="one call with this list"),
        torch.npu.graph(torch.npu.NPUGraph()),
    ):
        example()
    example()
    counts = example.keywords["group_list"]
    counts.zero_()
    with torch.npu.graph(graph):
        result = example()
    counts.copy_(COUNTS)
    graph.replay()
    example.check(result)
    assert len(launched) == 2


def test_vllms_switch_keeps_a_call_from_the_library(launched, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    (example := served("bf16")).check(example())
    assert len(launched) == 1


def test_the_library_permutes_the_heads_of_mla():
    a, b = integers(5, 4, 48)[..., :32].transpose(0, 1), integers(4, 32, 16)
    on_card = npu(integers(5, 4, 48))[..., :32].transpose(0, 1)
    got = autotune.matmul(on_card, npu(b), perm_y=(1, 0, 2))
    assert torch.equal(got.cpu().double(), product(a, b).transpose(0, 1))


def test_a_refused_launch_is_an_error_and_no_unwritten_memory(monkeypatch):
    tuned(LINEAR)
    linear(64)
    monkeypatch.setenv("STANDIN_NO_LAUNCH", "1")
    with pytest.raises(RuntimeError, match="refused the launch with error 507035"):
        linear(64)


@pytest.mark.parametrize("knobs", [{"split_k": 2}, {"repack": 3}])
def test_kernels_with_a_barrier_never_meet_on_two_streams(launched, knobs):
    tuned(LINEAR, tiles(**knobs))
    autotune.prepare()
    x, weight, results = npu(integers(64, 40)), npu(WEIGHT).t(), []
    for stream in [torch.npu.Stream(), torch.npu.Stream()] * 2:
        with torch.npu.stream(stream):
            results.append(autotune.matmul(x, weight))
    assert all(torch.equal(y.cpu(), product(x.cpu(), WEIGHT.t()).half()) for y in results)
    assert launched == [64] * 4


def test_another_driver_or_machine_proves_a_kernel_again(monkeypatch, tmp_path):
    tuned(LINEAR, tiles(80))
    proofs, prove = [], loading.prove
    monkeypatch.setattr(loading, "prove", lambda *given: proofs.append(prove(*given)))
    monkeypatch.setattr(toolchain, "DRIVER_INFO", driver := tmp_path / "version.info")
    for version, count in (("25.1", 1), ("25.1", 1), ("25.2", 2)):
        driver.write_text(f"Version={version}")
        loading.on_card.clear()
        autotune.prepare()
        assert len(proofs) == count


def test_a_check_that_ran_out_of_memory_is_tried_again(launched):
    tuned(LINEAR, tiles(96))
    the_card.failing_allocations = 1
    with pytest.warns(UserWarning, match="until there is memory"):
        linear(64)
    linear(64)
    assert launched == [64]


def test_a_torch_npu_without_the_fused_op_leaves_it_to_our_kernel(monkeypatch):
    fused = replace(W8A8, n=128, groups=2, out_dtype="int8", swiglu=True, token_quant=True)
    assert has_library_call(fused, "npu")
    monkeypatch.setattr(torch.ops, "npu", object())
    assert not has_library_call(fused, "npu")
