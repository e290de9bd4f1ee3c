"""Careless arguments of the public functions work, or are named."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import autotune
from autotune import Problem, Schedule
from autotune.space import find_chip

PROBLEM = Problem(m=5, n=32, k=64, dtype="int8")
SCHEDULE = Schedule(block_m=16, block_n=32, block_k=32, l1_k=32)
A, B = np.ones((5, 64), np.int8), np.ones((64, 32), np.int8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: autotune.generate(PROBLEM, autotune.best_config(PROBLEM)), r"its \.schedule"),
        (lambda: autotune.best_config({"m": 1}), r"Problem\(\*\*problem\)"),
        (lambda: autotune.estimate(PROBLEM, {"block_m": 16}), "schedule: expected"),
        (lambda: autotune.estimate_library((1, 2, 3)), "problem: expected"),
        (lambda: autotune.export({"m": 1}, "triton"), "problem: expected"),
        (lambda: autotune.validate(SCHEDULE, PROBLEM), "problem: expected"),
        (lambda: autotune.sample_schedules(PROBLEM, -1), "count: "),
        (lambda: autotune.quant_matmul(torch.tensor(A), torch.tensor(B), 0.5), "scale: expected"),
        (lambda: autotune.emulate(PROBLEM, SCHEDULE, None, B), "a: the problem needs it"),
        (lambda: autotune.matmul(torch.ones(1, 1), torch.ones(1, 1), perm_y=1), "perm_y: expected"),
        (lambda: autotune.swap_linear({}), "model: expected"),
        (lambda: autotune.prepare(torch.nn.ReLU()), "problem: expected"),
        (lambda: autotune.tune({"problems": []}), "config: expected"),
        (lambda: autotune.tune("configs/gemm_int8.yaml", workers=0), "workers: "),
        (lambda: autotune.tune("configs/gemm_int8.yaml", devices="a"), "devices: "),
        (lambda: autotune.tune("configs/gemm_int8.yaml", only="qkv*"), r"matches 'qkv\*'"),
    ],
)
def test_the_argument_is_named(call, message, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    with pytest.raises(ValueError, match=message):
        call()


def test_a_chip_with_fewer_cores_is_obeyed():
    problem, chip = replace(PROBLEM, m=4096), replace(find_chip("910B3"), cores=8)
    assert "CORES = 8;" in autotune.generate(problem, SCHEDULE, chip)
    assert autotune.estimate(problem, SCHEDULE, chip).blocks == 8
    assert autotune.best_config(problem, chip).schedule.cores <= 8


@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize(("scale", "cause"), [(-0.5, "negative"), (np.nan, "NaN")])
def test_a_scale_outside_the_formula_is_refused_under_every_schedule(split_k, scale, cause):
    problem = replace(PROBLEM, scale="tensor", relu=True, out_dtype="fp16")
    with pytest.raises(ValueError, match=f"scale: .*{cause}"):
        autotune.emulate(problem, replace(SCHEDULE, split_k=split_k), A, B, scale=np.float32(scale))


@pytest.mark.parametrize("ends", [[2, 4, 9], [3, 1, 5], [-1, 2, 5]])
def test_group_ends_must_rise_within_m(ends):
    with pytest.raises(ValueError, match="group_ends: "):
        autotune.emulate(
            replace(PROBLEM, groups=3), SCHEDULE, A, np.stack([B] * 3), group_ends=ends
        )


def test_torch_weights_are_packed_as_they_are():
    weight = torch.nn.Parameter(torch.arange(512.0).reshape(16, 32).bfloat16())
    assert autotune.pack_nz(weight).astype("f4")[1, 0, 2, 3] == weight[2, 19]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"out_dtype": "int8", "scale_dtype": "uint64"}, "pack it with"), ({}, "it is packed")],
)
def test_a_scale_that_is_packed_for_another_problem_is_refused(fields, message):
    problem = replace(PROBLEM, **{"scale": "tensor", "out_dtype": "fp16"} | fields)
    with pytest.raises(ValueError, match=f"scale: .*{message}"):
        autotune.emulate(problem, SCHEDULE, A, B, scale=autotune.pack_scale(1.0))


def test_packed_offsets_broadcast_over_the_scales():
    packed = autotune.pack_scale(np.ones((2, 3)), "int8", offset=[[1], [2]])
    assert (packed[1] == autotune.pack_scale(np.ones(3), "int8", offset=2)).all()
    with pytest.raises(ValueError, match="offset: expected"):
        autotune.pack_scale([1.0, 2.0], "int8", offset=[1, 2, 3])
