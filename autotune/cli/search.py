"""The commands that take a config: `init`, `merge`, `schema` and `search`."""

import json
import shlex
import signal
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.shared import JsonOption, TunedChipOption, print_json
from autotune.config import Config, load, select
from autotune.config.checkpoint import QUANT, read_checkpoint
from autotune.config.layers import Deployment
from autotune.config.profile import is_profile, read_profile
from autotune.config.schema import config_schema
from autotune.errors import UserError
from autotune.home import check_output
from autotune.space import find_chip
from autotune.space.listing import CONFIG_SUFFIXES, config_text, entries_of, heaviest
from autotune.space.options import options_of, parse_devices
from autotune.space.problem import FIELDS
from autotune.tuning.preview import duration, lines_of, preview

DEFAULT_CONFIG = "autotune.yaml"
NO_VALID_KERNEL = 1
INTERRUPTED = 130


def init(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder.")] = Path(DEFAULT_CONFIG),
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A folder, a config.json or a hub name.")
    ] = None,
    tp: Annotated[int | None, typer.Option(min=1, help="Tensor parallel size.")] = None,
    ep: Annotated[int | None, typer.Option(min=1, help="Expert parallel size: TP x DP.")] = None,
    quant: Annotated[str | None, typer.Option(metavar="NAME", help=QUANT.describe())] = None,
    m: Annotated[
        list[str] | None,
        typer.Option("--m", "-m", metavar="N", help="Tokens in a step. May be repeated."),
    ] = None,
    chip: Annotated[str | None, typer.Option(metavar="NAME", help="Such as 910B3.")] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="kernel_details.csv or an op_summary.")
    ] = None,
) -> None:
    """Write a config: the GEMMs of a model or of a profile, or else a starter."""
    if not (model or profile) and path.is_file() and is_profile(path):
        path, profile = Path(DEFAULT_CONFIG), path
    if model and model.lower().endswith(".csv") and not profile:
        profile, model = Path(model), None
    if path.is_dir():
        path /= DEFAULT_CONFIG
    if path.exists():
        raise UserError(f"{path} exists already; name another file")
    check_output(path, CONFIG_SUFFIXES)
    chip, notes = chip and find_chip(chip).name, []
    if model and profile:
        raise UserError("give either --model or --profile")
    if model:
        sizes = [FIELDS["m"].parse("m", size) for size in m or ()]
        quant = quant and QUANT.parse("quant", quant)
        deployment = Deployment(read_checkpoint(model), tp or 1, ep or 1, quant, chip)
        text, notes = deployment.config_text(sizes or deployment.step_sizes()), deployment.doubts()
    elif tp or ep or quant or m:
        raise UserError("--tp, --ep, --quant and --m need --model")
    elif profile:
        entries, notes = read_profile(profile)
        text = config_text(entries, notes, chip=chip, l2="served")
    else:
        text = files("autotune.config").joinpath("starter.yaml").read_text(encoding="utf-8")
        text = text.replace("# chip: Ascend910B3", f"chip: {chip}") if chip else text
    _write(path, text, notes)


def merge(
    configs: Annotated[list[Path], typer.Argument(help="Configs, recordings or profiles.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
) -> None:
    """Join the problems of several configs, adding up their counts."""
    read = [load(path) for path in dict.fromkeys(path.resolve() for path in configs)]
    if output:
        check_output(output, CONFIG_SUFFIXES, *(file for each in read for file in each.files))
    lines = ((e.problem, use) for each in read for e in each.problems for use in e.uses)
    entries, notes = heaviest(entries_of(lines))
    notes += [note for each in read for note in each.notes]
    settings = {key: {getattr(each, key) for each in read} for key in ("chip", "l2")}
    agreed = {key: found.pop() for key, found in settings.items() if len(found) == 1}
    text = config_text(entries, notes, **{key: x for key, x in agreed.items() if x != "cold"})
    if output is None:
        return typer.echo(text, nl=False)
    _write(output, text, notes)


def _write(path: Path, text: str, notes: Sequence[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    _say(notes)
    typer.echo(f"Wrote {path}. Next: autotune search {shlex.quote(str(path))}")


def _say(notes: Sequence[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}", err=True)


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print_json(config_schema())


def search(
    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="A config, or a profile.")],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILTER",
            help="Tune only problems with this name (qkv*), shape (16x4096x*) or fields "
            "(m=16,dtype=int8). May be repeated.",
        ),
    ] = None,
    chip: TunedChipOption = None,
    trials: Annotated[
        str | None, typer.Option(metavar="N", help="Trials per problem, in place of the config's.")
    ] = None,
    devices: Annotated[
        str | None, typer.Option(metavar="LIST", help="Cards to use, such as 0-7 or 0,2.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="CPU workers. Default: one per core.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Forget these problems' failed trials first.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Show each problem's space, budget and memory, and the time; run nothing.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Tune a config's problems and cache the winners. A second run goes on from the first."""
    # Bad input is refused before anything slow is imported.
    config, filters = load(file), only or []
    select(config, filters)
    if chip is not None:
        config = replace(config, chip=find_chip(chip).name)
    if trials is not None:
        budget = options_of(config.search)["trials"].parse("trials", trials)
        config = replace(config, search=replace(config.search, trials=budget))
    _say(config.notes)
    cards = None if devices is None else parse_devices(devices)
    if dry_run:
        raise typer.Exit(_dry_run(config, filters, workers, as_json))

    from autotune.tuning.coordinator import Interrupted, tune
    from autotune.tuning.display import open_console, print_results
    from autotune.tuning.totals import step_totals

    # Job schedulers send this before they kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        results = tune(
            config, only=filters, devices=cards, ray=ray, workers=workers, retry_failed=retry_failed
        )
        status = NO_VALID_KERNEL if any(result.schedule is None for result in results) else 0
    except Interrupted as interrupted:
        results, status = interrupted.results, INTERRUPTED
    console, totals = open_console(stderr=as_json), step_totals(config.problems, results)
    print_results(results, totals, console)
    if as_json:
        found = [result.to_dict() for result in results]
        print_json({"results": found, "steps": [total.to_dict() for total in totals]})
    raise typer.Exit(status)


def _dry_run(config: Config, filters: list[str], workers: int | None, as_json: bool) -> int:
    problems = []
    for found in preview(config, filters):
        problems.append(found)
        if not as_json:
            typer.echo("\n".join(lines_of(found)) + "\n")
    seconds, workers = duration(problems, workers) or (None, None)
    if as_json:
        typer.echo(json.dumps({"problems": problems, "seconds": seconds}))
    elif seconds:
        time = (
            f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{round(seconds, -1):.0f} seconds"
        )
        typer.echo(f"On the emulator, {workers} workers will take about {time}, from no trials.")
    return NO_VALID_KERNEL if any(found.get("legal_share") == 0 for found in problems) else 0
