"""Writes searches with chosen outcomes into the home's trial record."""

from contextlib import closing

from autotune import Problem, Schedule
from autotune.runner.job import Outcome, Target
from autotune.tuning.record import Record, Trial, record_path

EMULATOR = Target("emulator", "Ascend910B3", "emulator")
CARD = Target("npu", "Ascend910B3", "8.3.RC1", device="npu")
GPU = Target("torch", "Some GPU", "triton 3", device="cuda")
OWN = {"target": GPU, "kernel": "mine.py:gemm"}


def schedule(block_m=32, block_n=32, **knobs):
    return Schedule(block_m=block_m, block_n=block_n, block_k=64, l1_k=128, **knobs).to_dict()


def open_record():
    record_path().parent.mkdir(exist_ok=True)
    return closing(Record(record_path()))


def add_study(
    trials, *, m=64, name="test", target=EMULATOR, kernel=None, baseline=None, ended=True, **found
):
    """`trials` pairs each config with a time or an Outcome. The fastest variant wins."""
    problem = Problem(m=m, n=256, k=512, dtype="int8")
    variants = [(schedule(128, 256), baseline, True)] if baseline else []
    variants += [(config, result, False) for config, result in trials]
    with open_record() as record:
        study = record.open_study(name, problem, target, kernel, "1")
        for config, result, is_baseline in variants:
            outcome = result if isinstance(result, Outcome) else Outcome(time_us=result)
            record.add(study, Trial(config, repr(config), outcome, 1.7e9, 0.5, is_baseline))
        if passed := [trial for trial in record.trials(study) if trial.outcome.ok]:
            best = min(passed, key=lambda trial: trial.outcome.time_us)
            won = {"winner": best.id, "config": best.config, "time_us": best.outcome.time_us}
            found = won | {"source": "#error no kernel"} | found
        if ended:
            record.set_result(study, study.result(**found))
    return study
