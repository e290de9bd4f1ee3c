"""From torch code to a config."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import autotune
from autotune import Problem
from autotune.config import load
from autotune.space.listing import MAX_LISTED, Entry, Use, config_text, heaviest
from autotune.tuning.budget import budgets
from tests.cli.running import run
from tests.ops.support import int8, integers

PLAIN = Problem(m=16, n=24, k=40)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "shapes.yaml"


def counts(path):
    return {entry.problem: entry.weight for entry in load(path).problems}


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_model_is_recorded_alike_anywhere_and_after_the_swap(path, device, mode):
    model = nn.Sequential(nn.Linear(40, 24), nn.Linear(24, 8, bias=False)).to(device)
    first = Problem(m=16, n=24, k=40, dtype="fp32", layout_b="col", bias="fp32")
    second = replace(first, n=8, k=24, bias=None)
    for _ in range(2):
        with autotune.record(path), mode():
            for rows in (1, 3, 8, 9, 16, 40):
                model(torch.ones(2, rows, 40, device=device))
        sizes = {16: 3, 32: 2, 128: 1}
        assert counts(path) == {
            replace(p, m=m): n for p in (first, second) for m, n in sizes.items()
        }
        autotune.swap_linear(model, use="library")


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda a, b: torch.mm(a, b, out=integers(5, 24)), PLAIN),
        (lambda a, b: a[0] @ b, replace(PLAIN, m=1)),
        (lambda a, b: a @ b[:, 0].clone(), replace(PLAIN, n=1)),
        (lambda a, b: integers(5, 64)[:, :40] @ b, PLAIN),
        (lambda a, b: integers(40, 5).t() @ b, replace(PLAIN, layout_a="col")),
        (lambda a, b: integers(5, 24).addmm_(a, b), PLAIN),
        (lambda a, b: torch.addmm(integers(24), a, b, alpha=2), PLAIN),
        (lambda a, b: torch.einsum("mk,kn->mn", a, b), PLAIN),
        (lambda a, b: integers(2, 3, 5, 40) @ integers(2, 3, 40, 24), replace(PLAIN, batch=6)),
        (
            lambda a, b: torch._int_mm(int8(5, 40), int8(40, 24)),
            Problem(m=16, n=24, k=40, dtype="i8"),
        ),
    ],
)
def test_each_way_to_multiply_counts_once(path, call, problem):
    operands = integers(5, 40), integers(40, 24)
    with autotune.record(path):
        result = call(*operands)
    assert counts(path) == {problem: 1}
    assert torch.equal(result, call(*operands))


def test_the_vendors_quantised_ops_are_recorded_as_we_would_run_them(path):
    schemas = [
        "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? pertoken_scale=None, "
        "Tensor? bias=None, int? output_dtype=None) -> Tensor",
        "npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? scale=None, "
        "Tensor? group_list=None, int? split_item=0, int? group_type=None, int? output_dtype=None) "
        "-> Tensor",
    ]
    x, weight, scale = (t.to("meta") for t in (int8(5, 40), int8(40, 24), torch.ones(24)))
    calls = [
        {"output_dtype": torch.float16},
        {"output_dtype": torch.bfloat16, "pertoken_scale": scale[:5]},
    ]
    with autotune.record(path), torch.library._scoped_library("npu", "FRAGMENT") as vendor:
        for schema in schemas:
            vendor.impl(vendor.define(schema), lambda *_, **__: x, "Meta")
        for keywords in calls:
            torch.ops.npu.npu_quant_matmul(x, weight, scale, **keywords)
            autotune.quant_matmul(x, weight, scale, **keywords)
        torch.ops.npu.npu_grouped_matmul(
            [x],
            [weight.repeat(3, 1, 1)],
            scale=[scale.repeat(3, 1)],
            group_list=scale[:3].long(),
            split_item=2,
            group_type=0,
            output_dtype=torch.float16,
        )
    scaled = Problem(m=16, n=24, k=40, dtype="int8", scale="channel")
    assert counts(path) == {
        replace(scaled, scale_dtype="uint64"): 2,
        replace(scaled, out_dtype="bf16", token_scale=True): 2,
        replace(scaled, groups=3): 1,
    }


def test_threads_and_compiled_code_count_but_not_its_tracing(path):
    a, b = integers(5, 40), integers(40, 24)
    compiled = torch.compile(lambda: a @ b, backend="aot_eager", fullgraph=True)
    with autotune.record(path):
        thread = threading.Thread(target=torch.mm, args=(a, b))
        thread.start()
        thread.join()
        compiled(), compiled()
    assert counts(path) == {PLAIN: 3}


def test_torch_compile_does_not_trace_the_recorder(path):
    a, b = integers(5, 40), integers(40, 24)

    def left_to_python():
        for _ in range(2):
            torch._dynamo.graph_break()  # in a loop, it makes torch.compile give the frame up
            a @ b

    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]
    with autotune.record(path):
        torch.compile(left_to_python, backend="eager")()
    assert (counts(path), frames["total"] - before) == ({PLAIN: 2}, 1)


def test_recordings_nest_and_survive_an_error(path):
    a, b, inner = integers(5, 40), integers(40, 24), path.with_name("inner.yaml")
    with pytest.raises(RuntimeError, match="shapes"), autotune.record(path):
        with autotune.record(inner):
            a @ b
        a @ b
        a @ a
    assert (counts(inner), counts(path)) == ({PLAIN: 1}, {PLAIN: 2})


def test_what_cannot_be_tuned_is_left_out_with_its_reason(path):
    huge = torch.empty(2**18, 2**18, device="meta")
    with autotune.record(path):
        integers(5, 40) @ integers(40, 24)
        integers(0, 40) @ integers(40, 24)
        torch.eye(3).double() @ torch.eye(3).double()
        torch.eye(3).to_sparse() @ torch.eye(3)
        huge @ huge
    assert counts(path) == {PLAIN: 1}
    assert all(word in path.read_text() for word in ("float64", "dense", "fit on no card"))


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_attention_is_not_taken_for_gemms(path, device, mode):
    x = torch.ones(1, 2, 5, 8, device=device)
    with autotune.record(path), mode(), sdpa_kernel(SDPBackend.MATH):
        integers(5, 40) @ integers(40, 24)
        assert nn.functional.scaled_dot_product_attention(x, x, x).shape == x.shape
    assert counts(path) == {PLAIN: 1}


def test_a_gemm_op_that_we_do_not_know_is_named(path):
    a, b = integers(5, 40), integers(40, 24)
    with autotune.record(path), torch.inference_mode():
        torch.linalg.matmul(a, b)  # which is made of one that we know
        torch._weight_int8pack_mm(a.float(), int8(24, 40), torch.ones(24))
    assert counts(path) == {PLAIN: 1}
    assert path.read_text().count("Left out") == 1
    assert "(count 1): aten::_weight_int8pack_mm has no kernel" in path.read_text()


def test_swapping_nothing_is_said():
    with pytest.warns(UserWarning, match="swapped nothing.*Embedding"):
        autotune.swap_linear(nn.Sequential(nn.Embedding(4, 4)))


def test_an_empty_recording_warns_and_keeps_the_old_file(path):
    path.parent.mkdir()
    path.write_text("earlier")
    with pytest.warns(UserWarning, match="no GEMM"), autotune.record(path):
        pass
    assert path.read_text() == "earlier"


def test_the_longest_recording_is_a_valid_config(tmp_path):
    wordy = Problem(m=16, n=1, k=4096, dtype="int8", scale="channel", token_scale=True, bias="fp32")
    uses = (Use("GroupedMatmul", 10**9, 4096, profiled_us=1234.567),)
    listed = [Entry(replace(wordy, n=n), uses) for n in range(1, MAX_LISTED + 9)]
    (tmp_path / "c.yaml").write_text(config_text(*heaviest(listed)))
    assert min(problem.n for problem in counts(tmp_path / "c.yaml")) == 9


def test_record_tune_and_swap(path, launches):
    model, x = nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 16)), torch.ones(9, 64)
    with autotune.record(path):
        before = model(x)
        for _ in range(20):
            model[0](x)
    often, once = budgets(load(path)).values()
    assert often.trials > once.trials
    path.write_text(path.read_text() + "search: {trials: 2}\n")
    run("search", path, "--workers", 1)
    torch.testing.assert_close(autotune.swap_linear(model)(x), before)
    winners = [autotune.best_config(problem, strict=True).winner for problem in counts(path)]
    assert [source for source, *_ in launches] == [winner.source for winner in winners]


SERVER = """
import multiprocessing, os, signal
import autotune, torch

def work(n, times, is_killed=False):
    for _ in range(times):
        torch.ones(5, 40).half() @ torch.ones(40, n).half()
    if is_killed:
        os.kill(os.getpid(), signal.SIGKILL)

work(24, 2)
for job in [(24, 30), (8, 1, True)]:
    worker = multiprocessing.get_context("fork").Process(target=work, args=job)
    worker.start()
    worker.join()
print(worker.exitcode)
"""


def test_each_process_of_a_server_writes_a_file_and_they_merge(path):
    environment = os.environ | {"AUTOTUNE_RECORD": str(path), "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", SERVER], env=environment)
    assert int(printed) == -signal.SIGKILL
    parts = list(path.parent.iterdir())
    assert len(parts) == 3
    run("merge", *parts, parts[0], "-o", path)
    assert counts(path) == {PLAIN: 32, replace(PLAIN, n=8): 1}
