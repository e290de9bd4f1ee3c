import csv
import io

import pytest

from autotune.model.explanation import roofline_us
from autotune.runner.job import Outcome
from tests.cli.running import run
from tests.report.studies import CARD, OWN, add_study, schedule


def table(*arguments):
    return list(csv.DictReader(io.StringIO(run("report", "--csv", *arguments).stdout)))


def test_the_csv_has_a_row_for_each_variant():
    timed = Outcome(time_us=8.0, busy_us={"cube": 3.0})
    wrong = Outcome("wrong", 'C[0, 0] is "1",\nnot 2')
    study = add_study([(schedule(16), wrong), (schedule(64), timed)], baseline=9.0, names=("qkv",))
    found = table()

    columns = ("trial", "is_baseline", "is_winner", "status", "time_us", "block_m", "busy_us.cube")
    assert [[row[column] for column in columns] for row in found] == [
        ["0", "true", "false", "ok", "9.0", "128", ""],
        ["1", "false", "false", "wrong", "", "16", ""],
        ["2", "false", "true", "ok", "8.0", "64", "3.0"],
    ]
    assert {(row["origin"], row["names"], row["m"]) for row in found} == {
        ("estimated", "qkv", "64")
    }
    assert found[1]["reason"] == wrong.reason
    assert float(found[2]["roofline_share"]) == roofline_us(study.problem, "910B3") / 8


def test_users_knobs_keep_their_values_and_never_become_formulas(tmp_path):
    config = {"m": -4, "status": "=1+1", "@tile": [16, "é"], "knob.m": None}
    add_study([(config, 5.0)], name="-x", **OWN)
    run("report", "--csv", "-o", tmp_path / "trials.csv")
    with (tmp_path / "trials.csv").open(encoding="utf-8", newline="") as file:
        [row] = csv.DictReader(file)

    assert (row["config"], row["m"], row["status"], row["origin"]) == (
        "'-x",
        "64",
        "ok",
        "measured",
    )
    assert list(row.items())[-4:] == [
        *[("knob.m", "-4"), ("knob.status", "'=1+1"), ("'@tile", '[16, "é"]'), ("knob.knob.m", "")]
    ]


def test_a_file_after_csv_is_the_output_unless_it_holds_shapes(tmp_path):
    trials, shapes = tmp_path / "trials.csv", tmp_path / "shapes.csv"
    for m in (1, 2):
        add_study([(schedule(), 1.0)], m=m)
        assert run("report", "--csv", trials).stdout == ""
        assert len(trials.read_text().splitlines()) == 1 + m

    shapes.write_text("M,N,K,dtype\n2,256,512,int8\n")
    assert [row["m"] for row in table(shapes)] == ["2"]
    assert shapes.read_text().startswith("M,N,K")


def test_a_config_and_filters_pick_the_problems(tmp_path):
    add_study([(schedule(), 1.0)], m=1, names=("qkv",))
    add_study([(schedule(), 2.0)], m=2)
    add_study([(schedule(), 3.0)], m=2, target=CARD)
    add_study([({}, 4.0)], m=2, **OWN)
    config = tmp_path / "some.yaml"
    config.write_text("problems: [{m: [2, 9], n: 256, k: 512, dtype: int8}]")

    def times(*arguments):
        return [float(row["time_us"]) for row in table(*arguments)]

    assert times() == [1, 2, 3, 4]
    assert times("--only", "QKV*") == [1]
    assert times("--only", "m=2") == [2, 3, 4]
    assert times(config) == [2, 3]
    config.write_text(config.read_text() + "\nchip: 910b4")
    assert "no search of some" in run("report", config, status=2).output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--only", "m=7"], "no problem of the trial record matches 'm=7'"),
        (["page.html"], "give `-o page.html`"),
        (["-o", "nowhere/page.html"], "nowhere/page.html: No such file or directory"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(arguments, said, tmp_path, monkeypatch):
    add_study([({}, 1.0)], **OWN)
    monkeypatch.chdir(tmp_path)

    assert said in run("report", *arguments, status=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_home_without_searches_is_left_alone(home):
    assert "run `autotune search` first" in run("report", status=2).output
    assert not home.exists()
