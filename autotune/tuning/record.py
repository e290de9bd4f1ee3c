"""The trial record: the truth about what was tried. One writer at a time, any number of readers."""

import json
import math
import re
import shlex
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args
from uuid import uuid4

from autotune.cache import Result
from autotune.errors import MachineError, Status, UserError
from autotune.home import home_dir
from autotune.kernels import Kernel, kernel_named
from autotune.model.explanation import roofline_us
from autotune.runner.job import Outcome, Target
from autotune.space import Problem, Schedule
from autotune.space.chip import L2, find_chip, known_chip
from autotune.space.listing import Entry, Use
from autotune.space.schedule import Knobs

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, problem TEXT NOT NULL, target TEXT NOT NULL,
    kernel TEXT NOT NULL, generator TEXT NOT NULL, result TEXT, logged INTEGER NOT NULL,
    UNIQUE (problem, target, kernel, generator)
);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY AUTOINCREMENT, study TEXT NOT NULL REFERENCES studies,
    config TEXT NOT NULL, digest TEXT NOT NULL, outcome TEXT NOT NULL, started REAL NOT NULL,
    seconds REAL NOT NULL, is_baseline INTEGER NOT NULL, UNIQUE (study, digest)
);
CREATE TABLE repeats (
    study TEXT NOT NULL REFERENCES studies, config TEXT NOT NULL, digest TEXT NOT NULL,
    UNIQUE (study, config)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Made on demand, since a record of the first release lacks it and may be read-only.
_LISTINGS = """
CREATE TABLE IF NOT EXISTS listings (
    name TEXT NOT NULL, target TEXT NOT NULL, kernel TEXT NOT NULL, entries TEXT NOT NULL,
    UNIQUE (name, target, kernel)
)"""
# Likewise. Configs may share a study and differ in their spaces, so each has its own winner.
_RESULTS = """
CREATE TABLE IF NOT EXISTS results (
    study TEXT NOT NULL REFERENCES studies, name TEXT NOT NULL, result TEXT NOT NULL,
    UNIQUE (study, name)
)"""
_RESULT_KEYS = (
    *("winner", "config", "source", "time_us", "spread", "baseline_us", "library_us"),
    *("roofline_us", "finalists", "names", "notes", "library_estimate_us"),
)


@dataclass(frozen=True)
class Study:
    """One problem on one target, with one version of the generator. Its times are comparable."""

    id: str
    name: str  # of the config that searched it last
    problem: Problem
    target: Target
    kernel: str | None  # a user's kernel
    generator: str  # the generator's version, or a digest of the user's file

    @property
    def kind(self) -> Kernel:
        return kernel_named(self.kernel)

    @cached_property
    def roofline_us(self) -> float | None:
        chip = known_chip(self.target.chip)
        return roofline_us(self.problem, chip, self.target.l2) if chip else None

    def result(self, **found: Any) -> Result:
        target = self.target
        found["roofline_us"] = self.roofline_us  # earlier releases stored one with fitted terms
        return Result(
            problem=self.problem,
            chip=target.chip,
            kernel=self.kernel,
            toolchain=target.toolchain,
            generator=int(self.generator) if self.kind.is_generated else self.generator,
            origin=target.origin,
            l2=target.l2,
            constants=target.constants or None,
            **found,
        )

    def speeds(self, time_us: float | None, roofline_us: float | None) -> dict[str, float | None]:
        """A time with its throughput and share of the roofline, as MLflow and the CSV name them."""
        if time_us is None:
            return {}
        tflops = self.problem.flops / time_us / 1e6
        share = roofline_us and roofline_us / time_us
        return {"time_us": time_us, "tflops": tflops, "roofline_share": share}


@dataclass(frozen=True)
class Trial:
    config: Knobs
    digest: str  # of the variant's text
    outcome: Outcome
    started: float  # Unix time
    seconds: float
    is_baseline: bool = False  # timed like a trial, but never counted as one
    id: int = 0

    @property
    def time_us(self) -> float:
        """A failure is infinitely slow."""
        return self.outcome.time_us or math.inf


class Listing(NamedTuple):
    """A config's problems when it was last searched. Configs may share studies."""

    name: str
    target: Target
    kernel: str | None
    entries: tuple[Entry, ...]


def record_path() -> Path:
    return home_dir() / "trials.db"


def reproduce_command(failure: str) -> str:
    return shlex.join(["sh", str(home_dir() / "failures" / failure / "reproduce.sh")])


@contextmanager
def read_record() -> Iterator["Record"]:
    """The home's record, or an empty one if nothing was searched yet. Creates no file."""
    path = record_path()
    with closing(Record(path if path.exists() and path.stat().st_size else ":memory:")) as record:
        yield record


class Record:
    """Thread-safe. Each write is on the disk when it returns; the writer holds the home's lock."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._errors():
            self._db = sqlite3.connect(
                path, timeout=60, isolation_level=None, check_same_thread=False
            )
            [(version,)] = self._db.execute("PRAGMA user_version")
            if version == 0:
                self._db.executescript(_SCHEMA)
        if version > FORMAT:
            raise UserError(f"{path} has format {version}; upgrade ascend-autotune to use it.")

    def close(self) -> None:
        self._db.close()

    def studies(self, unlogged: bool = False) -> list[Study]:
        """Oldest first; with `unlogged`, only those of which MLflow may lack something."""
        return self._studies("logged = 0" if unlogged else "1")

    def trials(self, study: Study) -> list[Trial]:
        """In the order in which they ended, the baseline among them."""
        rows = self._run(
            "SELECT config, digest, outcome, started, seconds, is_baseline, id FROM trials "
            "WHERE study = ? ORDER BY id",
            study.id,
        )
        with self._errors():
            return [
                Trial(
                    _knobs(study, knobs),
                    str(digest),
                    _outcome(outcome),
                    _time(at),
                    _time(took),
                    b > 0,
                    id,
                )
                for knobs, digest, outcome, at, took, b, id in rows
            ]

    def repeats(self, study: Study) -> list[tuple[Knobs, str]]:
        """Configs that printed the text of an earlier trial, each with that text's digest."""
        rows = self._run("SELECT config, digest FROM repeats WHERE study = ?", study.id)
        with self._errors():
            return [(_knobs(study, knobs), str(digest)) for knobs, digest in rows]

    def result(self, study: Study) -> Result | None:
        """Of the latest search of this study that has ended."""
        rows = self._run("SELECT result FROM studies WHERE id = ?", study.id)
        with self._errors():
            [(text,)] = rows
        return None if text is None else self._result(study, text)

    def results(self, study: Study) -> dict[str, Result]:
        """The same for each config, by its name."""
        query = "SELECT name, result FROM results WHERE study = ?"
        rows = self._run(query, study.id) if self._has("results") else []
        return {name: self._result(study, text) for name, text in rows}

    def _result(self, study: Study, text: str) -> Result:
        with self._errors():
            stored = json.loads(text)
            _time(sum(us or 0 for key, us in stored.items() if key.endswith("_us")) / 1e6)
            lists = {name: tuple(stored[name]) for name in ("finalists", "names")}
            lists["notes"] = tuple(map(_at_this_home, stored["notes"]))
            if stored["config"] is not None:
                _knobs(study, json.dumps(stored["config"]))
            return study.result(**stored | lists)

    def listings(self) -> list[Listing]:
        if not self._has("listings"):
            return []
        rows = self._run("SELECT name, target, kernel, entries FROM listings")
        with self._errors():
            return [
                Listing(name, _target(target), kernel or None, _entries(entries))
                for name, target, kernel, entries in rows
            ]

    def names(self, study: Study) -> tuple[str, ...]:
        """What its config calls the problem, also before the search has ended."""
        if result := self.result(study):
            return result.names
        key, problem = (study.name, _json(asdict(study.target)), study.kernel or ""), study.problem
        where = "FROM listings WHERE (name, target, kernel) = (?, ?, ?)"
        rows = self._run(f"SELECT entries {where}", *key) if self._has("listings") else []
        with self._errors():
            uses = (x for (text,) in rows for p, x in json.loads(text) if p == problem.to_dict())
            return Entry(problem, tuple(Use(**use) for use in next(uses, ()))).names

    def _has(self, table: str) -> bool:
        return bool(self._run("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def set_listing(self, listing: Listing) -> None:
        name, target, kernel, entries = listing
        listed = [(e.problem.to_dict(), [use._asdict() for use in e.uses]) for e in entries]
        row = name, _json(asdict(target)), kernel or "", json.dumps(listed)
        self._run(_LISTINGS)
        self._run("REPLACE INTO listings VALUES (?, ?, ?, ?)", *row)

    def open_study(
        self, name: str, problem: Problem, target: Target, kernel: str | None, generator: str
    ) -> Study:
        key = (_json(problem.to_dict()), _json(asdict(target)), kernel or "", generator)
        self._run(
            "INSERT INTO studies VALUES (?, ?, ?, ?, ?, ?, NULL, 0) "
            "ON CONFLICT (problem, target, kernel, generator) "
            "DO UPDATE SET name = excluded.name, logged = 0",
            *(uuid4().hex, name, *key),
        )
        return self._studies("(problem, target, kernel, generator) = (?, ?, ?, ?)", *key)[0]

    def add(self, study: Study, trial: Trial) -> Trial:
        """Returns the trial with its id."""
        self._run(
            "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(study.id, json.dumps(trial.config), trial.digest, _json(asdict(trial.outcome))),
            *(trial.started, trial.seconds, trial.is_baseline),
        )
        [(id,)] = self._run(
            "SELECT id FROM trials WHERE study = ? AND digest = ?", study.id, trial.digest
        )
        return replace(trial, id=id)

    def amend(self, trial: Trial, outcome: Outcome) -> Trial:
        self._run("UPDATE trials SET outcome = ? WHERE id = ?", _json(asdict(outcome)), trial.id)
        return replace(trial, outcome=outcome)

    def remove(self, trial: Trial) -> None:
        self._run("DELETE FROM trials WHERE id = ?", trial.id)

    def add_repeat(self, study: Study, config: Knobs, digest: str) -> None:
        self._run("REPLACE INTO repeats VALUES (?, ?, ?)", study.id, json.dumps(config), digest)

    def set_result(self, study: Study, result: Result) -> None:
        stored = json.dumps(result.pick(_RESULT_KEYS))
        self._run(_RESULTS)
        self._run("REPLACE INTO results VALUES (?, ?, ?)", study.id, study.name, stored)
        self._run("UPDATE studies SET result = ? WHERE id = ?", stored, study.id)

    def set_all_logged(self) -> None:
        self._run("UPDATE studies SET logged = 1")

    def _studies(self, where: str, *values: object) -> list[Study]:
        rows = self._run(
            "SELECT id, name, problem, target, kernel, generator FROM studies "
            f"WHERE {where} ORDER BY rowid",
            *values,
        )
        with self._errors():
            studies = [
                Study(id, name, Problem(**json.loads(problem)), _target(target), kernel or None, g)
                for id, name, problem, target, kernel, g in rows
            ]
            if not all(_is_whole(study) for study in studies):
                raise ValueError("a study has lost its name or its version")
        return studies

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._errors():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """A full disk or a damaged file is for the user to fix, so it needs no traceback."""
        try:
            yield
        except sqlite3.OperationalError as error:
            raise MachineError(f"cannot use the trial record {self._path}: {error}") from None
        except (sqlite3.DatabaseError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise MachineError(
                f"cannot use the trial record {self._path}: it is damaged ({error}). Restore it, "
                "or move it away to start a new one; the winners are kept apart from it."
            ) from None


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True)


# These raise on a damaged row, so that it is never taken for a bug further on.


def _is_whole(study: Study) -> bool:
    is_text = all(isinstance(x, str) for x in (study.id, study.name, study.generator))
    return is_text and (study.generator.isdecimal() or not study.kind.is_generated)


def _target(text: str) -> Target:
    target = Target(**json.loads(text))
    L2.parse("l2", target.l2)
    (find_chip if target.backend in ("emulator", "npu") else known_chip)(target.chip)
    return target


def _entries(text: str) -> tuple[Entry, ...]:
    listed = json.loads(text)
    return tuple(Entry(Problem(**p), tuple(Use(**use) for use in uses)) for p, uses in listed)


def _knobs(study: Study, text: str) -> Knobs:
    knobs = dict(json.loads(text))
    if study.kind.is_generated:
        Schedule(**knobs)
    return knobs


def _time(seconds: float) -> float:
    if not -1e11 < seconds < 1e11:
        raise ValueError(f"a time of {seconds}")
    return seconds


def _outcome(text: str) -> Outcome:
    outcome = Outcome(**json.loads(text))
    if outcome.status not in get_args(Status):
        raise ValueError(f"an outcome of {text:.200}")
    _time(sum(outcome.busy_us.values(), outcome.time_us or 0) / 1e6)
    return replace(outcome, reason=_at_this_home(outcome.reason)) if outcome.reason else outcome


def _at_this_home(text: str) -> str:
    """The home may have moved since the text was written."""
    command = r"(?<= Reproduce with: )sh .*/failures/([\w-]+)/reproduce\.sh'?$"
    return re.sub(command, lambda found: reproduce_command(found[1]), text)
