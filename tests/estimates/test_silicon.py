"""experiments/accuracy/silicon_accuracy.py, on the published rows that are quick to estimate."""

import csv
import json
import statistics
import subprocess
import sys

from experiments import DATA, ROOT

with (DATA / "published_timings.csv").open(encoding="utf-8", newline="") as file:
    ROWS = {row["id"]: row for row in csv.DictReader(file)}


def run_script(tmp_path, rows, *flags, status=0):
    with (tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    command = [sys.executable, "-m", "experiments.accuracy.silicon_accuracy", tmp_path / "rows.csv"]
    done = subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def test_estimates_match_silicon_from_the_columns_alone(tmp_path):
    scored = [ROWS[f"S0{number}"] for number in (29, 30, 32, 35, 40, 43, 49, 50, 65, 66, 68)]
    blind = [row | {"id": f"row {i}", "group": "", "time_us": ""} for i, row in enumerate(scored)]
    done = run_script(tmp_path, [*blind, ROWS["S033"]], "--json")
    estimates = json.loads(done.stdout)["estimates"]
    assert list(estimates) == [row["id"] for row in blind]  # the last row is not scored
    assert done.stderr == ""  # no schedule had to be changed
    pairs = zip(estimates.values(), scored, strict=True)
    errors = [abs(time_us / float(row["time_us"]) - 1) for time_us, row in pairs]
    assert statistics.median(errors) < 0.1 and max(errors) < 0.25


def test_it_reports_errors_and_plots_them(tmp_path):
    done = run_script(tmp_path, [ROWS["S049"], ROWS["S050"]], "--plot", tmp_path / "plot.png")
    assert "1 of 1 pairs in order" in done.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_that_is_illegal_here_or_unreadable_is_named(tmp_path):
    rows = [ROWS["S049"] | {"l1_k": "1024"}, ROWS["S050"] | {"dtype_in": "fp7"}]
    done = run_script(tmp_path, rows, "--json", status=1)
    assert list(json.loads(done.stdout)["estimates"]) == ["S049"]
    assert "S049: its schedule is illegal here" in done.stderr
    assert "S050: no estimate" in done.stderr
