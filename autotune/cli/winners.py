"""The commands that read the winners: `best`, `emit`, `export`, and those under `cache`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from autotune.cache import Result, safe_source, sharing
from autotune.cache.lookup import Best, look_up, outdated
from autotune.cli.shared import (
    COMMAND_LINE,
    JsonOption,
    StrictOption,
    best_mentioned,
    expand_flags,
    generated_chip,
    mention,
    print_json,
    print_table,
    show_config,
    show_time,
)
from autotune.config import Config, Entry
from autotune.errors import UserError
from autotune.exports import targets
from autotune.home import best_name, check_output
from autotune.kernels import GENERATED, Kernel
from autotune.space import DEFAULT_CHIP, Problem, Schedule

cache = typer.Typer(no_args_is_help=True, help="List, share and prune the stored winners.")


def _sole_problem(asked: Config) -> Problem:
    first, *others = (entry.problem for entry in asked.problems)
    if others:
        telling = ",".join(
            f"{name}={value}"
            for name, value in vars(first).items()
            if any(getattr(other, name) != value for other in others)
        )
        raise UserError(f"{asked.name} has several problems; pick one, as with --only {telling}")
    return first


@expand_flags
def best(asked: Config | None, strict: StrictOption = False, as_json: JsonOption = False) -> None:
    """Show the best known schedule of a problem or a config."""
    if asked is None:
        return list_winners(as_json)
    entries = asked.problems
    answers = [_answer(entry.problem, asked) for entry in entries]
    if as_json:
        printed = [x.to_dict() | {"names": e.names} for x, e in zip(answers, entries, strict=True)]
        print_json(printed[0] if asked.name is COMMAND_LINE else {"results": printed})
    else:
        print_table(["problem", "chip", "schedule", "time", "origin"], map(_row, answers, entries))
    for answer in answers:
        mention(answer.reason, strict)


def _answer(problem: Problem, asked: Config) -> Best:
    chip = asked.chip or (DEFAULT_CHIP if asked.kernel.is_generated else _device_of(asked.kernel))
    return look_up(problem, chip, asked.kernel)


def _device_of(own: Kernel) -> str:
    devices = sorted({winner.chip for winner in sharing.all_winners() if winner.kernel == own.name})
    if len(devices) > 1:
        raise UserError(f"{own.name} was tuned on {' and '.join(devices)}; choose with --chip")
    return devices[0] if devices else own.default_chip or "any device"


def _row(answer: Best, entry: Entry) -> list[str]:
    result, time = answer.result, answer.time_us
    is_slower = time and result.ratios.get("library", 1) < 1
    slower = f"; the library takes {show_time(result.library_us)}" if is_slower else ""
    slower = "; it ties with the library" if time and result.ratios.get("library") == 1 else slower
    gain = time and result.estimated_gain
    faster = f"; {gain:.2f}x the library, by its estimate" if gain else ""
    schedule = "-" if result.config is None else show_config(result)
    label = " ".join([*entry.names, str(entry.problem)])
    return [label, result.chip, schedule, show_time(time), answer.origin + slower + faster]


@expand_flags
def emit(asked: Config, schedule: Schedule | None, strict: StrictOption = False) -> None:
    """Print the Ascend C of a winner, or of the schedule given."""
    problem, target = _sole_problem(asked), generated_chip(asked)
    if schedule:
        typer.echo(GENERATED.source(problem, schedule, target.name), nl=False)
    else:
        typer.echo(safe_source(best_mentioned(problem, target, strict).result), nl=False)


@expand_flags
def export(
    to: Annotated[str, typer.Argument(help="tilelang, triton, catlass or tcubetiling.")],
    asked: Config,
    schedule: Schedule | None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print a winner, or the schedule given, for another compiler."""
    problem = _sole_problem(asked)
    if not (asked.kernel.is_generated or schedule):
        answer = _answer(problem, asked)
        mention(answer.reason, strict or answer.schedule is None)
        made = targets.export_keywords(answer.schedule, to)
    else:
        target = generated_chip(asked)
        schedule = schedule or best_mentioned(problem, target, strict).schedule
        made = targets.export(problem, to, schedule, target)
    typer.echo(json.dumps(vars(made), indent=1) if as_json else made)


@cache.command("list")
def list_winners(as_json: JsonOption = False) -> None:
    """Show every stored winner."""
    winners = sharing.all_winners()
    if as_json:
        results = [winner.to_file() for winner in winners]
        for result in results:
            del result["format"], result["source"]
        print_json({"results": results})
    elif winners:
        _print(winners)
    else:
        typer.echo(f"No winner is stored in {best_name()}.")


def _print(winners: list[Result]) -> None:
    header = ["problem", "chip", "schedule", "time", "origin", "L2", "made by"]
    print_table(header, map(_listed, winners))


def _listed(winner: Result) -> list[str]:
    is_generated = winner.kind.is_generated
    is_outdated = is_generated and outdated(winner)
    return [
        str(winner.problem),
        winner.chip,
        show_config(winner),
        show_time(winner.time_us),
        f"{winner.origin}, outdated" if is_outdated else winner.origin,
        winner.l2,
        f"{winner.toolchain}, {'generator' if is_generated else 'file'} {winner.generator}",
    ]


@cache.command("export")
def export_winners(
    file: Annotated[Path | None, typer.Argument(help="Default: standard output.")] = None,
) -> None:
    """Write every winner into one JSON file."""
    winners = sharing.all_winners()
    text = json.dumps(sharing.bundle(winners), indent=1) + "\n"
    if file is None:
        return typer.echo(text, nl=False)
    check_output(file, (".json",))
    if not winners and file.is_file() and file.stat().st_size:
        raise UserError(f"{best_name()} holds no winner, so {file} is left as it is")
    file.write_text(text, encoding="utf-8")
    typer.echo(f"Wrote {_count(winners)} to {file}.")


@cache.command("import")
def import_winners(
    paths: Annotated[list[Path], typer.Argument(help="Exported files, best/ folders or homes.")],
) -> None:
    """Merge in other winners. Their source is generated anew."""
    winners = [winner for path in paths for winner in sharing.read_shared(path)]
    counts = sharing.merge(winners)
    typer.echo(
        f"Read {_count(winners)}: {counts['added']} added, {counts['replaced']} replaced ours, "
        f"{counts['kept']} no better than ours."
    )


@cache.command()
def prune(
    outdated_too: Annotated[
        bool, typer.Option("--outdated", help="Also all of another CANN or an older generator.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show them.")] = False,
) -> None:
    """Delete the winners that a better one hides from every look-up."""
    found = sharing.prunable(outdated_too)
    if found:
        _print(list(found.values()))
    if found and not dry_run:
        sharing.remove(found)
    typer.echo(f"{'Would delete' if dry_run else 'Deleted'} {_count(list(found.values()))}.")


def _count(winners: list[Result]) -> str:
    return f"{len(winners):,} winner{'' if len(winners) == 1 else 's'}"
