"""The commands that run the emulator: `check`, `explain` and `calibrate`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.shared import (
    COMMAND_LINE,
    ChipOption,
    JsonOption,
    StrictOption,
    best_mentioned,
    expand_flags,
    generated_chip,
    print_json,
    print_table,
    show_time,
)
from autotune.config import Config
from autotune.errors import UserError
from autotune.home import calibration_name, check_output
from autotune.model.constants import store_constants
from autotune.model.explanation import missing_evidence_for, roofline_us
from autotune.model.replay import PIPE_JOBS
from autotune.runtime.headers import HeaderFinder, size_macros, uses_m, with_vendor_root
from autotune.space import DEFAULT_CHIP, Problem, Schedule, find_chip
from autotune.space.chip import L2

_IncludeOption = Annotated[
    list[Path] | None, typer.Option("-I", metavar="DIR", help="Look for headers there too.")
]
_DefineOption = Annotated[
    list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")
]
_CertifyOption = Annotated[
    bool, typer.Option("--certify", help="Add a winner's checks: other M and harder inputs.")
]
_KeepGoingOption = Annotated[
    bool, typer.Option("--keep-going", help="List all hazards, and still compare and estimate.")
]
_TileOption = Annotated[
    int, typer.Option("--block-m", min=1, metavar="N", help="The tile's height, for --certify.")
]
_CacheOption = Annotated[
    str, typer.Option("--l2", metavar="cold|warm|served", help="For the estimate.")
]


@expand_flags
def check(
    file: Annotated[
        Path, typer.Argument(help="Ascend C source with gemm_launch, or TileLang's call.")
    ],
    problem: Problem,
    include_dirs: _IncludeOption = None,
    defines: _DefineOption = None,
    certify: _CertifyOption = False,
    block_m: _TileOption = 128,
    chip: ChipOption = DEFAULT_CHIP,
    l2: _CacheOption = "cold",
    as_json: JsonOption = False,
    keep_going: _KeepGoingOption = False,
) -> None:
    """Check a hand-written GEMM on the emulator, and estimate its time.

    Exits with 1 if the kernel is wrong or does not compile. CXX names the host compiler.
    """
    card, l2 = find_chip(chip), L2.parse("l2", l2)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    included = with_vendor_root([*map(_folder, include_dirs or ())])
    folders = [*map(Path, included), file.absolute().parent]
    macros = size_macros(problem) | dict(map(_macro, defines or ()))

    from autotune.api import check_source
    from autotune.emulator.kernel import Source
    from autotune.library import gain_over_library
    from autotune.runner.validation import trial_checks, winner_checks

    checks = trial_checks(problem)
    if certify:
        headers = HeaderFinder([str(each.resolve()) for each in folders]).included_by(text)
        is_fixed = uses_m(text, headers, macros)
        checks += winner_checks(problem, {"block_m": block_m}, card.cores, is_fixed)
    source = Source(text, str(file), folders, macros, is_strict=False, keeps_going=keep_going)
    outcome, hazards = check_source(source, problem, checks, card, l2)

    gain = gain_over_library(outcome.time_us, problem, card, l2)
    roofline, notes = roofline_us(problem, card, l2), missing_evidence_for(problem, card)
    status = "wrong" if hazards else outcome.status
    if as_json:
        fields: dict[str, Any] = {
            "status": status,
            "reason": outcome.reason or next(iter(hazards), ""),
        }
        fields |= {"hazards": hazards, "values_are_right": outcome.ok}
        fields |= {"time_us": outcome.time_us, "busy_us": outcome.busy_us, "notes": notes}
        typer.echo(json.dumps(fields | {"origin": "estimated", "roofline_us": roofline} | gain))
        raise typer.Exit(int(status != "ok"))
    is_right = f"every element of {problem} is right"
    if status == "ok":
        typer.echo(f"{file}: ok; {is_right}")
    else:
        verdict = outcome.reason or f"Run in program order, {is_right}."
        listed = [f"hazard: {hazard}" for hazard in hazards]
        typer.echo("\n".join([f"{file}: {status.replace('_', ' ')}", *listed, verdict]))
    if outcome.time_us:
        busy = ", ".join(f"{pipe} {us:.1f}" for pipe, us in outcome.busy_us.items())
        typer.echo(f"Estimated time on {card.name}, {l2} L2: {show_time(outcome.time_us)}")
        if gain["estimated_gain"]:
            typer.echo(f"The library's estimate: {_beside_library(gain)}")
        typer.echo(f"Share of the roofline: {roofline / outcome.time_us:.0%}")
        typer.echo(f"Busy us per pipe: {busy}")
        for note in notes:
            typer.echo(f"note: {note}")
    raise typer.Exit(int(status != "ok"))


def _folder(path: Path) -> str:
    if not path.is_dir():
        raise UserError(f"-I: {path} is not a folder")
    return str(path.absolute())


def _macro(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UserError(f"-D: {text!r} is not NAME or NAME=VALUE")
    return name, value if equals else "1"


@expand_flags
def explain(
    asked: Config,
    schedule: Schedule | None,
    l2: Annotated[
        str | None, typer.Option("--l2", metavar="cold|warm|served", help="Default: as tuned.")
    ] = None,
    timeline: Annotated[
        Path,
        typer.Option("--timeline", "-o", metavar="FILE", help="For Perfetto; several get numbers."),
    ] = Path("timeline.json"),
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show where the estimated time of a winner, or of the schedule given, goes."""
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
        numbered = timeline.parent / f"{timeline.stem}-{number}{timeline.suffix}"
        file = numbered if asked.problems[1:] else timeline
        check_output(file, (".json",), *asked.files)
        facts = explain_schedule(entry.problem, used, target, state, file)
        facts["measured_us"] = measured_us
        results.append(facts)
        if not as_json:
            gap = "\n" if number > 1 else ""
            typer.echo(f"{gap}{entry.problem} on {target.name}, {state} L2\nschedule: {used}\n")
            _print_tables(facts)
            _print_summary(facts)
    if as_json:
        print_json(results[0] if asked.name is COMMAND_LINE else {"results": results})


def _print_tables(facts: dict[str, Any]) -> None:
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


def _beside_library(facts: dict[str, Any]) -> str:
    theirs, gain = show_time(facts["library_estimate_us"]), facts["estimated_gain"]
    return f"{theirs}; estimated gain {gain:.2f}x"


def _print_summary(facts: dict[str, Any]) -> None:
    time, launch, roofline = (show_time(facts[f"{x}_us"]) for x in ("time", "launch", "roofline"))
    moved, fetched = (f"{facts[f'{x}_bytes'] / 1e6:,.2f} MB" for x in ("gm", "hbm"))
    typer.echo(f"estimated time: {time}, of which launch {launch}; roofline {roofline}")
    if facts["estimated_gain"]:
        typer.echo(f"the library's estimate: {_beside_library(facts)}")
    if facts["measured_us"]:
        typer.echo(f"measured time: {show_time(facts['measured_us'])}")
    typer.echo(f"global memory: {moved} moved, {fetched} of it through HBM")
    typer.echo(f"held back because {facts['cause']}: {facts['reason']}\ntry: {facts['advice']}")
    for note in facts["notes"]:
        typer.echo(f"note: {note}")
    typer.echo(f"timeline: {facts['timeline']} (open it at https://ui.perfetto.dev)")


def calibrate(
    reports: Annotated[
        list[Path] | None, typer.Argument(help="Reports of `autotune doctor`, from any card.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Fit, but store nothing.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Use the shipped constants.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Refit the timing model to the trials measured on your cards, and to those reports."""
    if reset and (dry_run or as_json or reports):
        raise UserError("--reset takes no other argument")
    if reset:
        Path(calibration_name()).unlink(missing_ok=True)
        return typer.echo("Estimates use the shipped constants.")
    from autotune.doctor.samples import measured_samples
    from autotune.model import calibration

    typer.echo("Recording the instructions of the measured trials", err=True)
    samples = measured_samples(reports or [])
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
