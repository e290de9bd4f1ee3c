"""What is printed: by each rule, for a reader, and by which generator."""

import hashlib
import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest

import autotune
from autotune import Problem, Schedule
from autotune.space import ALL_RULES, Rule
from autotune.space.knobs import Space
from autotune.version import GENERATOR
from experiments.validator.random_problems import random_problem, random_served_problem

PROBLEM = Problem(m=100, n=3000, k=1000, layout_b="col")
SCHEDULE = Schedule(block_m=64, block_n=128, block_k=64, l1_k=256)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize("rule", Rule, ids=lambda rule: rule.name)
def test_each_rule_changes_the_text_alone_and_among_the_others(rule):
    problem = replace(PROBLEM, k=200) if rule is Rule.reuse_slots else PROBLEM
    masks = (0, rule, ALL_RULES - rule, ALL_RULES)
    texts = {autotune.generate(problem, replace(SCHEDULE, rule_mask=mask)) for mask in masks}
    assert len(texts) == 4


def test_a_rule_whose_precondition_fails_leaves_the_text_alone():
    problem, schedule = replace(PROBLEM, k=64), replace(SCHEDULE, l1_k=64, l1_stages=1)
    idle = ["split_tails", "peel_init", "unroll_l0", "prefetch_tile", "stagger_k"]
    configs = [replace(schedule, rule_mask=mask) for mask in (0, idle)]
    assert len({autotune.generate(problem, config) for config in configs}) == 1
    assert len({Space(problem, "910B3").key(config.to_dict()) for config in configs}) == 1


def test_the_text_does_not_depend_on_the_tuned_m():
    assert autotune.generate(PROBLEM, SCHEDULE) == autotune.generate(
        replace(PROBLEM, m=1), SCHEDULE
    )


def test_an_illegal_schedule_is_refused():
    with pytest.raises(ValueError, match="L0C needs"):
        autotune.generate(PROBLEM, replace(SCHEDULE, block_m=512))


@pytest.fixture(scope="module")
def texts():
    problems = [random_problem(random.Random(seed)) for seed in range(30)]
    problems += [random_served_problem(random.Random(seed)) for seed in range(20)]
    pinned = [SCHEDULE, replace(SCHEDULE, l1_ka=512, split_k=2, repack=3, rule_mask=0)]
    return [
        *(autotune.generate(problem, Schedule.vendor_default(problem)) for problem in problems),
        *(autotune.generate(PROBLEM, schedule) for schedule in pinned),
        autotune.generate(PROBLEM, replace(SCHEDULE, step_m=2, stream_k=1, deal=1)),
    ]


def test_a_kernel_is_self_contained_and_fits_a_screen(texts):
    for text in texts:
        lines = text.splitlines()
        assert [line for line in lines if line.startswith("#")] == ['#include "kernel_operator.h"']
        assert [line for line in lines if len(line) > 100] == []


def test_new_text_comes_with_a_new_generator_version(texts):
    """Stored times belong to a text. If this fails, raise GENERATOR and pin the new digest."""
    digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:16]
    assert (GENERATOR, digest) == (4, "e924288949e30cdf")


def test_another_tvm_on_the_path_is_neither_used_nor_loaded(tmp_path):
    (tmp_path / "tvm").mkdir()
    (tmp_path / "tvm" / "__init__.py").write_text("raise RuntimeError('the wrong tvm')")
    code = f"""
import sys
from autotune import Problem, Schedule, generate
print(generate({PROBLEM!r}, {SCHEDULE!r}), end="")
assert "tvm" not in sys.modules
"""
    result = run_python(code, PYTHONPATH=str(tmp_path))
    assert (result.returncode, result.stdout) == (0, autotune.generate(PROBLEM, SCHEDULE))


def test_the_printer_neither_guesses_at_a_node_nor_at_a_sign():
    code = """
import json, sys
sys.modules["torch"] = None  # TVM would load it
from tvm import sym, tirx
from autotune.codegen import ir
from autotune.codegen.printer import Printer, lay_out

k, analyzer = ir.integer("k"), sym.Analyzer()
analyzer.update(k, sym.ConstIntBound(0, 63))
printer = Printer(analyzer)
try:
    unknown = printer.expr(tirx.Cast("int32", k))
except TypeError as error:
    unknown = str(error)
known = [lay_out(printer.expr(each), 0)[0] for each in (k % 8, (7 - k) % 8)]
print(json.dumps([*known, unknown]))
"""
    printed = json.loads(run_python(code).stdout)
    assert printed == ["k % 8", "FloorModulo(7 - k, 8)", "cannot print a Cast"]


def test_the_k_step_is_printed_once_and_once_more_for_a_short_one():
    whole = autotune.generate(replace(PROBLEM, k=1024), SCHEDULE)
    assert whole.count("MmadStep(") > 8
    assert (whole.count(" Mmad("), autotune.generate(PROBLEM, SCHEDULE).count(" Mmad(")) == (1, 2)


def test_no_flag_id_is_a_bare_number(texts):
    ids = re.findall(r"(?:Set|Wait)Flag(?:<[^>]*>)?\(([^;]*)\);", "".join(texts))
    assert ids and all("FLAG_" in each for each in ids)


def test_the_header_names_the_rules_that_changed_the_kernel_and_warns_of_a_barrier():
    def header(**knobs):
        text = autotune.generate(replace(PROBLEM, k=1024), replace(SCHEDULE, **knobs))
        return text[: text.index("#include")]

    assert "shaped it: peel_init, unit_flag." in header(rule_mask="split_tails|peel_init|unit_flag")
    assert "WARNING" in header(split_k=2) and "WARNING" not in header()
