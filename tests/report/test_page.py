import hashlib
import random
import re
from base64 import b64encode
from dataclasses import replace

import pytest

import autotune
from autotune import Problem, Schedule
from autotune.model.explanation import roofline_us
from autotune.report import page as page_module
from autotune.report.page import render_page
from autotune.report.tuned import Tuned, read_tuned
from autotune.runner.job import Outcome
from tests.report.reading import parse, read_page, rows, sections, text
from tests.report.studies import CARD, EMULATOR, OWN, add_study, schedule

TIMES = "\N{MULTIPLICATION SIGN}"


def test_a_winner_stands_against_its_yardsticks_and_one_click_from_its_trial():
    trials = [(schedule(16), 30.0), (schedule(32, l1_stages=3), 11.0), (schedule(64), 12.0)]
    retimed = {"time_us": 10.0, "baseline_us": 20.0, "library_us": 8.0, "spread": 0.02}
    study = add_study(trials, target=CARD, baseline=21.0, names=("qkv",), **retimed)
    page = read_page()

    share = f"{roofline_us(study.problem, 'Ascend910B3') / 10:.0%}"
    winner = "32x32x64 l1_k=128 l1_stages=3"
    assert rows(page, "winners")[1] == [
        *(f"{study.problem} qkv", winner, "10.00", f"2.00{TIMES}", f"0.80{TIMES}", share, "", "0")
    ]
    bars = {bar.get("class"): bar for bar in page.find(".//tbody").iter("rect")}
    widths = [int(bars[name].get("width")) for name in ("winner", "baseline", "library")]
    full = int(bars["roofline"].get("x"))
    assert widths == [round(full * roofline_us(study.problem, "910B3") / us) for us in (10, 20, 8)]
    section = page.find(f".//*[@id='{page.find('.//tbody//a').get('href')[1:]}']")
    assert section.find("details/pre").text == "#error no kernel"
    assert "Trial 2 won with 10.00 µs, measured (spread 2.0%)" in text(section)
    assert [row[0] for row in rows(section, "trials")[1:]] == [
        *("trial 2", "trial 3", "baseline", "trial 1")
    ]


def test_estimates_are_called_estimates_and_never_share_a_table_with_measurements():
    trials = [(schedule(16 * size, 16 * size), 10.0 * size) for size in range(1, 10)]
    add_study(trials, baseline=200.0)
    add_study(trials, target=replace(EMULATOR, constants="refitted"))
    add_study(trials, target=CARD)
    page = read_page()

    *estimated, measured = sections(page, "search")
    assert len(estimated) == 2
    assert "were measured" in text(measured)
    for search in estimated:
        assert "These times are estimates" in text(search)
        assert "Estimated µs" in rows(search, "winners")[0]
    problem = sections(page)[0]
    assert "measured" not in text(problem)
    assert ["estimated" in text(figure) for figure in problem.iter("figure")] == [True] * 3


def test_every_failed_variant_is_listed_with_its_reason():
    wrong = Outcome("wrong", "3 of 16384 elements differ")
    hung = Outcome("timeout", "x" * 100_000)
    add_study(
        [(schedule(16), wrong), (schedule(48), 9.0), (schedule(64), wrong), (schedule(80), hung)],
        baseline=Outcome("crash", "signal 11"),
    )
    crash, differ, timeout = map(text, read_page().iterfind(".//div[@class='failure']"))

    assert crash == "baseline: 128x256x64 l1_k=128 crash signal 11"
    assert differ == (f"trial 1: 16x32x64 l1_k=128 trial 3: 64x32x64 l1_k=128 wrong {wrong.reason}")
    assert timeout.endswith("(whole in the CSV)")
    assert len(timeout) < 2000


def test_searches_without_a_winner_say_why():
    add_study([], m=1, notes=("No schedule in the space fits.",))
    add_study([(schedule(), Outcome("wrong", "all zero"))], m=2)
    add_study([(schedule(), 5.0)], m=3, ended=False)
    add_study([], m=4, baseline=7.0)
    page = read_page()

    assert [row[1] for row in rows(page, "winners")[1:4]] == [
        *("no valid kernel", "no valid kernel", "the search has not ended")
    ]
    empty, wrong, unfinished, untried = map(text, sections(page))
    assert "No schedule in the space fits." in empty
    assert "all zero" in wrong
    assert "won" not in unfinished
    assert "Baseline won with 7.00 µs, estimated" in untried


def test_users_text_stays_text_and_the_page_loads_nothing():
    odd = '</title></svg><script src="x.js">é&amp;{{ 1 }}'
    values = [odd, [1, odd], {odd: None}, None, True, 1, -2.5, 2**64]
    trials = [
        ({odd: value, "items": side}, 10.0 + 30 * (value == odd) + side)
        for value in values
        for side in (0, 1, 2)
    ]
    trials.append(({"gone": odd}, Outcome("crash", odd)))
    target = replace(OWN["target"], chip=odd, toolchain=odd)
    add_study(trials, name=odd, target=target, kernel=odd, names=(odd,), notes=(odd,))
    page = read_page()

    for place in ("title", "h1", "h2", "pre", "h3", "ul[@class='notes']", "div[@class='knob']"):
        assert any(odd in text(element) for element in page.iterfind(f".//{place}")), place
    assert rows(page, "trials")[0][2:] == [odd, "items", "gone"]
    [script] = page.iter("script")
    allowed = b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    policy = page.find(".//meta[@http-equiv]").get("content")
    assert policy.startswith("default-src 'none'")
    assert policy.endswith(f"script-src 'sha256-{allowed}'")
    assert not any("src" in element.attrib for element in page.iter())
    assert {element.get("href", "#")[0] for element in page.iter()} == {"#"}
    assert not re.search(r"url\(|@import", page.find(".//style").text)


def test_the_heat_map_holds_each_pair_s_best_time():
    wrong = Outcome("wrong", "no")
    add_study(
        [
            *[(schedule(16, 32), 30.0), (schedule(16, 32, swizzle=1), 15.0)],
            *[(schedule(128, 32), wrong), (schedule(16, 128, swizzle=1), wrong)],
            *[(schedule(16, 128), 10.0), (schedule(32, 128), 250.0)],
        ]
    )

    assert rows(read_page(), "heat") == [
        ["", "32", "128"],
        ["16", "1.50", "1.00"],
        ["32", "", "25"],
        ["128", "✕", ""],
    ]


@pytest.mark.parametrize(
    ("knobs", "axes"),
    [
        (("warps", "BLOCK_SIZE_N", "BLOCK_SIZE_M"), ("BLOCK_SIZE_M", "BLOCK_SIZE_N")),
        (("idle", "small", "large"), ("large", "small")),
    ],
)
def test_a_user_s_heat_map_is_over_the_tile_or_else_the_knobs_that_mattered(knobs, axes):
    grid = [(a, b, c) for a in (1, 2) for b in (1, 2) for c in (1, 2, 3)]
    add_study([(dict(zip(knobs, v, strict=True)), (v[1] + 1.0) * v[2] ** 2) for v in grid], **OWN)

    assert f"{axes[0]} ↓ {TIMES} {axes[1]} →" in text(read_page())


def test_the_curve_steps_down_at_each_improvement_only():
    results = [500.0, 20.0, 25.0, Outcome("wrong", "no"), 10.0, 15.0]
    add_study([({"x": x}, result) for x, result in enumerate(results)], **OWN)
    [chart] = sections(read_page())[0].iter("svg")

    def numbers(name):
        return list(map(int, re.findall(r"\d+", chart.find(f"*[@class='{name}']").get("d"))))

    labels = {label.text: label for label in chart.iter("text")}
    second, sixth = (int(labels[trial].get("x")) for trial in "26")
    across = [pytest.approx(second + (sixth - second) * step / 4, abs=1) for step in range(-1, 5)]
    up = {us: int(labels[str(us)].get("y")) - 4 for us in (10, 20)}
    assert numbers("steps")[:-1] == [across[1], up[20], across[4], up[10]]
    assert (numbers("slower")[0], numbers("failed")[0]) == (across[0], across[3])
    assert int(chart.find("circle").get("cx")) == across[4]


def test_the_timeline_shows_what_the_estimate_says(monkeypatch):
    problem, config = Problem(m=64, n=256, k=512, dtype="int8"), schedule(64, 256)
    source = autotune.generate(problem, Schedule(**config))
    add_study([(config, 50.0)], target=CARD, source=source)
    add_study([(config, 40.0)], m=2)
    add_study([(config, 30.0)], m=3)
    monkeypatch.setattr(page_module, "MOST_TIMELINES", 2)
    drawn, broken, left_out = sections(read_page())

    *_, timeline = drawn.iter("figure")
    estimate = autotune.estimate(problem, Schedule(**config))
    assert "estimated µs" in text(timeline)
    for pipe in ("mte2", "mte1", "cube", "fixpipe"):
        share = estimate.busy_us[pipe] / (estimate.time_us - estimate.launch_us)
        assert re.search(rf"{pipe} [^%]* {share:.0%}", text(timeline))
    assert re.search("could not be drawn: .*no kernel", text(broken))
    assert "autotune report --only 3x256x512" in text(left_out)


def test_a_search_of_many_trials_still_makes_a_small_page():
    rng = random.Random(0)
    configs = [{"block_m": m, "block_n": n} for m in range(40) for n in range(40)]
    add_study([(configs[0], 1.0)], **OWN)
    [tuned] = read_tuned(None, [])
    [first] = tuned.trials
    more = [
        replace(first, id=id, config=config, outcome=Outcome(time_us=rng.uniform(2, 3)))
        for id, config in enumerate(configs[1:], first.id + 1)
    ]
    html = render_page([Tuned(tuned.study, [first, *more], tuned.result)])

    assert len(html) < 50_000
    assert len(rows(parse(html), "heat")) == 10
    assert "Slower values of block_m left out: 31" in html


def test_a_difference_inside_the_noise_is_a_tie():
    add_study([(schedule(), 10.0)], target=CARD, library_us=10.2)
    assert rows(read_page(), "winners")[1][3] == "tie"
