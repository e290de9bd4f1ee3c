"""`autotune search --dry-run`: what a search would face. Nothing is compiled or written."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from autotune.config import Config, Entry, SearchOptions, select
from autotune.runner.memory import device_bytes, worker_bytes
from autotune.space import DEFAULT_CHIP
from autotune.space.knobs import SURVEY_SIZE, Space
from autotune.tuning.budget import budgets

MAX_LISTED_VALUES = 8


def preview(config: Config, only: Sequence[str]) -> Iterator[dict[str, Any]]:
    options = budgets(config)
    for entry in select(config, list(only)).problems:
        yield _preview(config, entry, options[entry.problem])


def _preview(config: Config, entry: Entry, options: SearchOptions) -> dict[str, Any]:
    found = {
        "problem": entry.problem.to_dict(),
        "label": " ".join([*entry.names, str(entry.problem)]),
        "trials": options.trials,
        "seconds": options.seconds,
        "device_bytes": device_bytes(entry.problem),
        "worker_bytes": worker_bytes(entry.problem),
    }
    if config.kernel:  # only running it shows which of a user's configs are legal
        return found | {
            "space": config.space,
            "combinations": prod(map(len, config.space.values())),
        }
    space = Space(entry.problem, config.chip or DEFAULT_CHIP, config.space)
    survey = space.survey()
    return found | {
        "chip": space.chip.name,
        "space": space.knobs,
        "combinations": survey.combinations,
        "examined": min(survey.combinations, SURVEY_SIZE),
        "legal_share": survey.legal_share,
        "rejections": {
            kind: {"count": count, "example": example}
            for kind, (count, example) in survey.rejections.items()
        },
        "dropped": survey.dropped,
    }


def lines_of(found: dict[str, Any]) -> Iterator[str]:
    yield found["label"] + (f" on {found['chip']}" if "chip" in found else "")
    budget = [f"{found[unit]:g} {unit}" for unit in ("trials", "seconds") if found[unit]]
    yield f"  budget: {' or '.join(budget)}"
    yield (
        f"  memory: {found['device_bytes'] / 2**20:,.1f} MiB of operands; "
        f"{found['worker_bytes'] / 2**20:,.1f} MiB on the host for each worker"
    )
    yield f"  space: {found['combinations']:,} combinations"
    for knob, values in found["space"].items():
        yield f"    {knob}: {_listed(values)}"
    if "examined" in found:
        yield from _legality(found)


def _legality(found: dict[str, Any]) -> Iterator[str]:
    sample = found["examined"] < found["combinations"]
    among = f"of {found['examined']:,} drawn at random" if sample else "of them"
    yield f"  legal: {found['legal_share']:.1%} {among}"
    for kind, rejected in sorted(found["rejections"].items(), key=lambda item: -item[1]["count"]):
        yield f"    {rejected['count']:,} ruled out by {kind}, as in: {rejected['example']}"
    for knob, reasons in found["dropped"].items():
        for value, reason in reasons.items():
            yield f"  dropped: {knob}={value} never fits: {reason}"


def _listed(values: Sequence[object]) -> str:
    if len(values) <= MAX_LISTED_VALUES:
        return ", ".join(map(str, values))
    return f"{values[0]}, {values[1]}, ... {values[-1]} ({len(values)} values)"
