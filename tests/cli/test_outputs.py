"""No command writes over what it reads, or under a name that promises another format."""

from pathlib import Path

import pytest

from tests.cli.running import run

CONFIG = "problems: [{csv: shapes.csv, dtype: int8}]"


@pytest.mark.parametrize(
    "command",
    [
        "explain c.yaml -o c.yaml",
        "explain timeline.json",
        "explain c.yaml -o link",
        "explain c.yaml -o shapes.csv",
        "merge c.yaml timeline.json -o ./c.yaml",
        "merge c.yaml -o all.csv",
        "report c.yaml -o c.yaml",
        "report c.yaml -o shapes.csv",
        "report --csv -o page.html",
        "report -o page.pdf",
        "init new.json",
        "cache export c.yaml",
        "cache export home/calibration.json",
        "doctor -o c.yaml",
    ],
)
def test_it_is_refused_and_nothing_changes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"c.yaml": CONFIG, "timeline.json": CONFIG, "shapes.csv": "M,N,K\n16,32,64\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    Path("link").symlink_to("c.yaml")
    said = run(*command.split(), status=2).stderr
    assert "name another file" in said or "end the name in" in said
    assert {x.name: x.read_text() for x in Path().iterdir() if x.is_file()} == files | {
        "link": CONFIG
    }
