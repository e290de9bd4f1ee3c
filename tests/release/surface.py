"""What programs can rely on, read off the running package.

    python -m tests.release.surface > tests/release/VERSION/surface.json

Run that when a release is made, and never change the file afterwards.
"""

import dataclasses
import inspect
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from typer.main import get_command

import autotune
from autotune.cli import app
from autotune.space import CHIPS, Rule
from tests.cli.running import run

RELEASE = Path(__file__).with_name("0.1.0")
PROBLEM = autotune.Problem(m=16, n=256, k=512, dtype="int8", layout_b="col")
FLAGS = ["--m=16", "--n=256", "--k=512", "--dtype=int8", "--layout-b=col"]
TARGETS = ("tilelang", "triton", "catlass", "tcubetiling")


def restore_home(home, release=RELEASE):
    """The home that a release left after searching the configs beside it."""
    shutil.copytree(release / "home", home)
    with closing(sqlite3.connect(home / "trials.db")) as db:
        db.executescript((release / "trials.sql").read_text())


def arguments():
    named = {name: getattr(autotune, name) for name in autotune.__all__}
    named |= {f"search.{name}": getattr(autotune.search, name) for name in autotune.search.__all__}
    named["Schedule.vendor_default"] = autotune.Schedule.vendor_default
    for name, value in named.items():
        yield name
        if callable(value) and value is not autotune.NotTuned:
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                where = "keyword" if each.kind >= each.KEYWORD_ONLY else place
                default = "" if each.default is each.empty else f" = {each.default!r}"
                yield f"{name}({where}: {each.name}{default})"


def attributes():
    schedule, best = autotune.Schedule.vendor_default(PROBLEM), autotune.best_config(PROBLEM)
    returned = {
        "Problem": PROBLEM,
        "Schedule": schedule,
        "best_config": best,
        "best_config.winner": best.winner,
        "estimate": autotune.estimate(PROBLEM, schedule),
        "validate": autotune.validate(PROBLEM, schedule),
        "export": autotune.export(PROBLEM, "triton"),
        "tune": autotune.tune(RELEASE / "job.yaml", only=["qkv"], workers=1)[0],
    }
    for name, value in returned.items():
        is_record = dataclasses.is_dataclass(value)
        fields = [each.name for each in dataclasses.fields(value)] if is_record else []
        others = ("schedule", "time_us", "origin", "reason", "winner", "ok", "flops", "to_dict")
        yield from (f"{name}.{each}" for each in (*fields, *others) if hasattr(value, each))


def flags(command=None, path="autotune"):
    command = command or get_command(app)
    for place, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        needs = "" if getattr(parameter, "is_flag", False) else " VALUE"
        names = parameter.opts if is_option else [f"argument {place}"]
        yield from (f"{path} {name}{needs}" for name in names)
    for name, inner in getattr(command, "commands", {}).items():
        yield f"{path} {name}"
        yield from flags(inner, f"{path} {name}")


def config_keys():
    schema = json.loads(run("schema").stdout)
    for place, part in {"config": schema, **schema["definitions"]}.items():
        for key, rule in part["properties"].items():
            yield f"{place}.{key}"
            for option in rule.get("anyOf", ()):
                yield from (f"{place}.{key}: {value}" for value in option.get("enum", ()))


def json_keys(folder):
    (kernel := folder / "kernel.cpp").write_text(run("emit", *FLAGS).stdout)
    commands = {
        "search": ["search", RELEASE / "job.yaml", "--only=qkv", "--workers=1"],
        "search --dry-run": ["search", RELEASE / "warm.yaml", "--dry-run"],
        "best": ["best", *FLAGS],
        "best CONFIG": ["best", RELEASE / "own.yaml"],
        "cache list": ["cache", "list"],
        "explain": ["explain", *FLAGS, "-o", folder / "timeline.json"],
        "check": ["check", kernel, *FLAGS],
        "doctor": ["doctor"],
        **{f"export {to}": ["export", to, *FLAGS] for to in TARGETS},
    }
    for name, words in commands.items():
        yield from _keys(f"{name}: ", json.loads(run(*words, "--json").stdout))
    yield from _keys("cache export: ", json.loads(run("cache", "export").stdout))
    header = run("report", "--csv").stdout.splitlines()[0]
    yield from (f"report --csv: {column}" for column in header.split(","))


def _keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(path, item)
    elif isinstance(value, dict) and not path.endswith((".rejections", ".environment")):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", item)


def surface(folder):
    """Needs the release's home as AUTOTUNE_HOME."""
    parts = {
        "arguments": arguments(),
        "attributes": attributes(),
        "flags": flags(),
        "config": config_keys(),
        "json": json_keys(folder),
        "rules": (f"{rule.name} = {rule.value}" for rule in Rule),
        "chips": CHIPS,
    }
    return {name: sorted(set(found)) for name, found in parts.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        restore_home(home := Path(scratch, "home"))
        os.environ["AUTOTUNE_HOME"] = str(home)
        print(json.dumps(surface(Path(scratch)), indent=0))
