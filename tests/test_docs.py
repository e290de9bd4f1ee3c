"""Runs the commands and Python examples of the manual, and follows its links.

A block that starts with a comment such as `# job.yaml` is that file. Searches get one trial.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.config import load
from tests import standin
from tests.report.studies import OWN, add_study
from tests.serving.models import QWEN3_30B, checkpoint
from tests.serving.test_profiles import PLAIN, profile

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
# These install, start a server or run this suite. .ci/run and the plugin's tests cover them.
NOT_RUN = "pip() { :; }; source() { :; }; vllm() { :; }; pytest() { :; }"
FEW_TRIALS = """autotune() {
  if [ "$1" = search ]; then set -- "$@" --trials 1 $ONLY; fi
  "$PYTHON" -m autotune "$@"
}"""
ONLY = {"README.md": "--only m=2", "docs/serving.md": "--only qkv*,m=16"}
# The suite's own tests run `doctor` on a part of its kernels, since all of them take minutes.
SHORT_DOCTOR = """import sys
if "doctor" in sys.orig_argv:
    from autotune.doctor import conformance, probes
    suite, made = [*conformance.suite()][:1], probes.probes
    conformance.suite, probes.probes = lambda: suite, lambda chip: [next(made(chip))]
"""


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    checkpoint(tmp_path / "Qwen/Qwen3-30B-A3B", QWEN3_30B)  # in place of the hub's
    profile(tmp_path / "kernel_details.csv", (PLAIN, 5))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))  # a folder starts faster
    environment = os.environ | {"PYTHON": sys.executable, "ONLY": ONLY.get(page, "")}
    if page == "docs/report.md":
        add_study([({"tile": 1}, 9.0)], **OWN)
    if page == "docs/device.md":
        environment |= standin.install(tmp_path / "cann")
        (tmp_path / "cann/python/site-packages/sitecustomize.py").write_text(SHORT_DOCTOR)

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    program = []
    for kind, text in blocks(page):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text)
        elif kind in ("yaml", "csv"):
            (file := tmp_path / f"example.{kind}").write_text(text)
            assert load(file).problems
        elif kind == "sh":
            run("bash", "-ec", "\n".join([NOT_RUN, FEW_TRIALS, text]))
        elif kind == "python":
            program.append(text)
    if program:
        run(sys.executable, "-c", "\n".join(program))


def test_both_readmes_have_the_same_commands_links_and_figures():
    def facts(page):
        text = (ROOT / page).read_text(encoding="utf-8")
        code = [re.sub(r" *#.*", "", block) for _, block in blocks(page)]
        links = [x for x in re.findall(r"\]\((.*?)\)", text) if not x.startswith("README")]
        return code, sorted(links), sorted(re.findall(r"\d[\d.,]*\d", text))

    assert facts("README.md") == facts("README.zh-CN.md")


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_scripts_exist(page):
    text = (path := ROOT / page).read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        found = path.parent / target if target else path
        assert found.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", found.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
    for script in re.findall(r"`((?:validator|accuracy|kernels|sampler|cost|faults)\.\w+)", text):
        assert (ROOT / "experiments" / script.replace(".", "/")).with_suffix(".py").exists()
