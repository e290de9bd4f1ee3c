"""`autotune explain` and `autotune calibrate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.shared import (
    ConfigArgument,
    JsonOption,
    OnlyOption,
    StrictOption,
    TunedChipOption,
    expand_flags,
    print_json,
    print_table,
    show_time,
)
from autotune.cli.winners import asked_for, best_mentioned, generated_chip
from autotune.errors import UserError
from autotune.home import calibration_name
from autotune.space import Problem, Schedule
from autotune.space.chip import L2


@expand_flags
def explain(
    problem: Problem | None,
    schedule: Schedule | None,
    config: ConfigArgument = None,
    only: OnlyOption = None,
    chip: TunedChipOption = None,
    l2: Annotated[
        str | None, typer.Option("--l2", metavar="NAME", help="cold, or warm. Default: as tuned.")
    ] = None,
    timeline: Annotated[
        Path,
        typer.Option("--timeline", "-o", metavar="FILE", help="For Perfetto; several get numbers."),
    ] = Path("timeline.json"),
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show where the estimated time of a winner, or of the schedule given, goes."""
    asked = asked_for(problem, config, only, chip)
    target, l2 = generated_chip(asked), l2 and L2.parse("l2", l2)
    from autotune.api import explain_schedule

    results = []
    for number, entry in enumerate(asked.problems, 1):
        used, winner, measured_us = schedule, None, None
        if used is None:
            best = best_mentioned(entry.problem, target, strict)
            used, winner = best.schedule, best.winner
            measured_us = best.time_us if best.origin == "measured" else None
        state = l2 or (winner or asked).l2
        file = timeline.with_stem(f"{timeline.stem}-{number}") if asked.problems[1:] else timeline
        facts = explain_schedule(entry.problem, used, target, state, file)
        facts["measured_us"] = measured_us
        results.append(facts)
        if not as_json:
            gap = "\n" if number > 1 else ""
            typer.echo(f"{gap}{entry.problem} on {target.name}, {state} L2\nschedule: {used}\n")
            _print_tables(facts)
            _print_summary(facts)
    if as_json:
        print_json(results[0] if problem else {"results": results})


def _print_tables(facts: dict[str, Any]) -> None:
    from autotune.model.replay import PIPE_JOBS

    buffers = [
        [name, f"{use['used']:,}", f"{use['size']:,}", f"{use['used'] / use['size']:.0%}"]
        for name, use in facts["buffers"].items()
    ]
    print_table(["buffer", "bytes used", "of", "share"], buffers)
    typer.echo()
    mean, total = facts["busy_us"], facts["time_us"]
    pipes = [
        [pipe, PIPE_JOBS[pipe], show_time(mean[pipe]), show_time(most), f"{most / total:.0%}"]
        for pipe, most in facts["busiest_us"].items()
    ]
    print_table(["pipe", "job", "mean busy", "busiest core", "of the time"], pipes)
    typer.echo()


def _print_summary(facts: dict[str, Any]) -> None:
    time, launch, roofline = (show_time(facts[f"{x}_us"]) for x in ("time", "launch", "roofline"))
    moved, fetched = (f"{facts[f'{x}_bytes'] / 1e6:,.2f} MB" for x in ("gm", "hbm"))
    typer.echo(f"estimated time: {time}, of which launch {launch}; roofline {roofline}")
    if facts["measured_us"]:
        typer.echo(f"measured time: {show_time(facts['measured_us'])}")
    typer.echo(f"global memory: {moved} moved, {fetched} of it through HBM")
    typer.echo(f"bound by {facts['bound']}: {facts['reason']}")
    for note in facts["notes"]:
        typer.echo(f"note: {note}")
    typer.echo(f"timeline: {facts['timeline']} (open it at https://ui.perfetto.dev)")


def calibrate(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Fit, but store nothing.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Use the shipped constants.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Refit the timing model to the trials measured on your cards."""
    from autotune.model.constants import store_constants

    if reset and (dry_run or as_json):
        raise UserError("--reset takes no other flag")
    if reset:
        Path(calibration_name()).unlink(missing_ok=True)
        return typer.echo("Estimates use the shipped constants.")
    from autotune.model import calibration
    from autotune.tuning.samples import measured_samples

    typer.echo("Recording the instructions of the measured trials", err=True)
    samples = measured_samples()
    typer.echo(f"Fitting {len(calibration.FREE)} constants to {len(samples)} trials", err=True)
    result = calibration.calibrate(samples)
    stored = result.is_better and not dry_run
    if stored:
        store_constants(result.constants)
    if as_json:
        errors = {"before": result.before._asdict(), "after": result.after._asdict()}
        return print_json(asdict(result) | errors | {"stored": stored})
    unseen = f" ({result.held_out_problems} whole problems)" if result.held_out_problems else ""
    typer.echo(f"Error on {result.held_out} trials left out of the fit{unseen}:")
    typer.echo(f"  before: {result.before}\n  after:  {result.after}")
    if stored:
        typer.echo(f"Stored in {calibration_name()}. Later estimates use these constants.")
    else:
        typer.echo("Nothing was stored" + ("." if result.is_better else ": the fit is no better."))
