"""The npu backend's own code, on the stand-in CANN and torch_npu."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import autotune
from autotune.config import load
from autotune.errors import MachineError
from autotune.runner.job import HOST_TIME, NO_LIBRARY, UserKernel
from autotune.runner.pool import Pool
from autotune.space import Problem, Schedule
from tests import own_source
from tests.device.kinds import SERVED, W8A8, WITH_LIBRARY, WITHOUT_LIBRARY

PROBLEM = Problem(m=20, n=48, k=200, dtype="int8", layout_b="col")
SCHEDULE = Schedule(block_m=16, block_n=32, block_k=64, l1_k=64)
KERNELS = Path(__file__).with_name("own_kernels.py")


def planted(trouble):
    return f"{autotune.generate(PROBLEM, SCHEDULE)}// standin: {trouble}\n"


@pytest.fixture(scope="module")
def pool(module_with_card):
    with Pool("auto", workers=1) as pool:
        yield pool


def test_auto_takes_the_card_and_reads_its_chip(pool):
    target = pool.target
    assert (target.backend, target.chip, target.toolchain) == ("npu", "Ascend910B3", "8.5.0")
    assert (target.origin, target.l2) == ("measured", "cold")


def test_the_hosts_cost_of_a_launch_stays_out_of_the_time(pool):
    """On the stand-in a kernel takes its estimate, and launching it takes the host 300 µs."""
    outcome = pool.trial(PROBLEM, autotune.generate(PROBLEM, SCHEDULE)).result()
    assert outcome.time_us == pytest.approx(autotune.estimate(PROBLEM, SCHEDULE).time_us, rel=0.05)


def test_reading_the_activations_stays_out_of_a_served_time(module_with_card):
    with Pool("auto", l2="served", workers=1) as pool:
        [outcome] = pool.compare(Problem(m=20, n=48, k=200), [None]).result()
    assert (pool.target.l2, outcome.time_us) == ("served", pytest.approx(50))


def test_a_users_ascend_c_is_checked_and_then_compiled_with_its_headers(pool, tmp_path):
    """It has TileLang's entry point, and its files are gone, as on another node of a cluster."""
    project = own_source.write_project(tmp_path / "project")
    text = own_source.SMALL_GEMM.partition('extern "C" int')[0] + (
        'extern "C" void call(uint8_t* A, uint8_t* B, uint8_t* C, aclrtStream stream) {\n'
        "    gemm<<<2, nullptr, stream>>>(A, B, C, AUTOTUNE_M);\n}\n"
    )
    (project / "GEMM.ASC").write_text(f'#include "acl/acl.h"\n{text}')
    keys = {"kernel": "GEMM.ASC", "include": "lib/include", "problems": own_source.PROBLEM}
    (project / "job.yaml").write_text(json.dumps(keys))
    problem = Problem(**own_source.PROBLEM)
    variants = load(project / "job.yaml").variants(problem, pool.target.chip)
    right, unsafe = (variants.build({"STEP": step}).code for step in (32, 24))
    shutil.rmtree(project)

    outcome = pool.trial(problem, right).result()
    assert outcome.time_us > 0 and outcome.binary_hash
    compiled = (log := Path(os.environ["ASCEND_HOME_PATH"], "compiled.log")).read_text()
    assert pool.trial(problem, unsafe).result().status == "wrong"
    assert log.read_text() == compiled


def test_two_kernels_of_one_call_are_summed(pool):
    problem = Problem(m=20, n=48, k=200, relu=True)
    [outcome] = pool.compare(problem, [None]).result()
    assert outcome.time_us == pytest.approx(50 + 100)  # the stand-in's matmul, and its relu


@pytest.mark.parametrize("problem", WITH_LIBRARY)
def test_our_kernel_and_the_librarys_call_both_give_the_reference(pool, problem):
    library = UserKernel(KERNELS, "library", {"fields": problem.to_dict()})
    for variant in (autotune.generate(problem, SCHEDULE), library):
        outcome = pool.trial(problem, variant, give_up_above_us=0).result()
        assert outcome.ok, outcome.reason


@pytest.mark.parametrize("problem", SERVED)
def test_a_served_kind_is_validated_and_timed_beside_the_library(pool, problem):
    source = autotune.generate(problem, replace(SCHEDULE, block_n=64))
    ours, theirs = pool.compare(problem, [source, None]).result()
    assert ours.ok and theirs.ok, ours.reason + theirs.reason


@pytest.mark.parametrize("problem", WITHOUT_LIBRARY)
def test_a_kind_that_the_library_lacks_is_timed_alone(pool, problem):
    ours, theirs = pool.compare(problem, [autotune.generate(problem, SCHEDULE), None]).result()
    assert ours.time_us > 0
    assert theirs == NO_LIBRARY


@pytest.mark.parametrize("knobs", [{"split_k": 2}, {"stream_k": 1, "repack": 3}])
def test_kernels_whose_cores_meet_are_launched(pool, knobs):
    source = autotune.generate(PROBLEM, replace(SCHEDULE, **knobs))
    outcome = pool.trial(PROBLEM, source, give_up_above_us=0).result()
    assert outcome.ok, outcome.reason


def test_the_library_is_not_charged_for_packing_its_weight_or_scales(pool):
    [outcome] = pool.compare(Problem(m=20, n=48, k=200, layout_b="nz", **W8A8), [None]).result()
    assert outcome.time_us == pytest.approx(50)


def test_a_kernel_that_fails_the_emulators_checks_is_never_compiled(pool):
    log = Path(os.environ["ASCEND_HOME_PATH"], "compiled.log")
    log.touch()
    before = log.read_text()
    text = autotune.generate(PROBLEM, SCHEDULE)
    racy = re.sub(r".*(Set|Wait)Flag<.*MTE2_MTE1.*", "", text)
    outcome = pool.trial(PROBLEM, racy).result()
    assert outcome.status == "wrong"
    assert log.read_text() == before


@pytest.mark.parametrize(
    ("trouble", "status", "reason"),
    [
        ("refuse", "compile_error", "bisheng exited with 1"),
        ("miscompile", "wrong", "1 of 960"),
        ("no launch", "compile_error", "refused the launch with error 507035"),
        ("fault", "crash", "507015"),
        ("hang", "timeout", "507014"),
    ],
)
def test_trouble_on_the_card_costs_one_trial(pool, trouble, status, reason):
    outcome = pool.trial(PROBLEM, planted(trouble)).result()
    assert (outcome.status, outcome.time_us) == (status, None)
    assert reason in outcome.reason
    assert pool.trial(PROBLEM, planted("none")).result().ok


def test_a_time_that_holds_the_hosts_says_so(pool):
    waits = pool.trial(PROBLEM, UserKernel(KERNELS, "waiting", {}), 0).result()
    assert waits.time_us and waits.reason == HOST_TIME
    assert not pool.trial(PROBLEM, planted("none"), 0).result().reason


def test_a_card_that_stays_broken_has_no_other_variant_blamed(pool):
    try:
        assert pool.trial(PROBLEM, planted("wedge")).result().status == "crash"
        with pytest.raises(MachineError, match="507015"):
            pool.trial(PROBLEM, planted("none")).result()
    finally:
        Path(os.environ["ASCEND_HOME_PATH"], "wedged").unlink()


def test_a_users_kernel_may_compile_for_long_but_not_hang(with_card):
    with Pool("torch", timeout_s=2) as pool:
        assert (pool.target.device, pool.target.chip) == ("npu", "Ascend910B3")
        assert pool.target.toolchain.startswith("CANN 8.5.0, torch ")
        compiling, hanging = (
            pool.trial(PROBLEM, UserKernel(KERNELS, "slow_start", {"cause": cause})).result()
            for cause in ("compiler", "hang")
        )
    assert compiling.ok, compiling.reason
    assert hanging.status == "timeout"


def test_another_chip_than_the_cards_is_an_error(with_card):
    with pytest.raises(MachineError, match=r"Ascend910B4 was asked for.*Ascend910B3"):
        Pool("npu", chip="910b4")


def test_a_runtime_that_launches_nothing_of_ours_has_no_variant_blamed(with_card, monkeypatch):
    monkeypatch.setenv("STANDIN_NO_LAUNCH", "1")
    with pytest.raises(MachineError, match=r"known-good kernel.*refused the launch"):
        Pool("npu", workers=1)


def test_a_slice_has_its_own_cores_and_a_slow_first_cast_is_no_hang(with_card, monkeypatch):
    monkeypatch.setenv("STANDIN_CORES", "6")
    monkeypatch.setenv("STANDIN_FIRST_CAST", "5")
    barrier = replace(SCHEDULE, repack=3)
    with Pool("npu", chip="910B3", workers=1, timeout_s=4) as pool:
        assert pool.target.chip == "Ascend910B3/6"
        assert pool.compare(replace(PROBLEM, layout_b="nz"), [None]).result()[0].ok
        ours, whole = (
            pool.trial(PROBLEM, autotune.generate(PROBLEM, barrier, chip), 0).result()
            for chip in (pool.target.chip, "910B3")
        )
    assert ours.ok and not whole.ok
