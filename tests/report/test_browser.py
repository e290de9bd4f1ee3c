"""The page in Chromium, for a search on the stand-in card and for a record of estimates."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from autotune.report.page import render_page
from autotune.report.tuned import read_tuned
from tests import standin
from tests.report.studies import add_study, schedule

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")

SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
  .filter((x) => x.checkVisibility() && [...x.childNodes].some((y) => y.data?.trim()))
  .map((x) => parseFloat(getComputedStyle(x).fontSize) * (x.getScreenCTM?.().a ?? 1)))"""
BROKEN_WORDS = """(code) => [...code.textContent.matchAll(/\\S+/g)].filter((word) => {
  const range = new Range();
  range.setStart(code.firstChild, word.index);
  range.setEnd(code.firstChild, word.index + word[0].length);
  return range.getClientRects().length > 1;
}).map(String)"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    problem = {"name": "qkv", "m": 24, "n": 96, "k": 520, "dtype": "int8", "layout_b": "col"}
    (config := folder / "card.yaml").write_text(json.dumps({"problems": problem}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_HOME", str(folder / "home"))
        environment = os.environ | standin.install(folder / "cann")
        environment["MLFLOW_TRACKING_URI"] = str(folder / "mlruns")
        command = [sys.executable, "-m", "autotune", "search", config, "--trials=2", "--workers=1"]
        subprocess.run(command, env=environment, check=True)
        for m in (128, 16, 1024, 2, 64):
            knobs = {"handoff_stages": 4, "swizzle_dir": 1, "rule_mask": 1023, "l1_stages": 4}
            add_study(
                [(schedule(16 * size, **knobs), m + 9.0 * size) for size in range(1, 10)], m=m
            )
        (page := folder / "report.html").write_text(render_page(read_tuned(None, [])), "utf-8")
    return page


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture(params=[390, 1280])
def page(request, browser, report):
    page, errors = browser.new_page(viewport={"width": request.param, "height": 6000}), []
    page.on("pageerror", errors.append)
    page.on("console", errors.append)
    page.goto(report.as_uri())
    yield page
    page.close()
    assert errors == []


def test_it_fits_the_width_and_can_be_read(page):
    for summary in page.locator("details:not([open]) summary").element_handles():
        summary.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.evaluate(SMALLEST_TEXT) >= 10.5
    assert [x.evaluate(BROKEN_WORDS) for x in page.locator(".winners code").all()] == [[]] * 6
    expect(page.locator(".terms")).to_contain_text("no kernel can beat")


def test_a_measured_winner_shows_the_library_its_pipes_and_its_source(page):
    search = page.locator(".search", has_text="These times were measured")
    expect(search.locator("[data-label='vs library']")).to_be_in_viewport(ratio=1)
    search.locator(".winners a").click()
    problem = page.locator(":target")
    expect(problem.locator(".bound")).to_contain_text("Try: ")
    assert problem.locator(".lanes svg").first.bounding_box()["width"] > 200
    problem.get_by_text("The winner's source").click()
    expect(problem.locator(".source pre")).to_contain_text("<<<blocks, nullptr, stream>>>")


def test_sorting_and_filtering_survive_going_back(page):
    search = page.locator(".search", has_text="These times are estimates")

    def sizes():
        return [int(x.split("x")[0]) for x in search.locator("tr:visible a").all_inner_texts()]

    search.get_by_role("button", name="Problem").click()
    assert sizes() == [2, 16, 64, 128, 1024]
    search.locator("input").fill("nothing")
    expect(search.locator(".no-match")).to_be_visible()
    search.locator("input").fill("INT8 128x")
    expect(search.locator(".no-match")).to_be_hidden()
    page.goto("about:blank")
    page.go_back()
    expect(search.locator("input")).to_have_value("INT8 128x")
    expect(search.locator("tr:visible a")).to_have_count(1)
    assert sizes() == [128]
