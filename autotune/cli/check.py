"""`autotune check`: a hand-written kernel through the emulator's checks."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.shared import ChipOption, JsonOption, expand_flags
from autotune.errors import UserError
from autotune.space import DEFAULT_CHIP, Problem, find_chip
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
_TileOption = Annotated[
    int, typer.Option("--block-m", min=1, metavar="N", help="The tile's height, for --certify.")
]
_CacheOption = Annotated[str, typer.Option("--l2", metavar="cold|warm", help="For the estimate.")]


@expand_flags
def check(
    file: Annotated[Path, typer.Argument(help="Ascend C source that defines gemm_launch.")],
    problem: Problem,
    include_dirs: _IncludeOption = None,
    defines: _DefineOption = None,
    certify: _CertifyOption = False,
    block_m: _TileOption = 128,
    chip: ChipOption = DEFAULT_CHIP,
    l2: _CacheOption = "cold",
    as_json: JsonOption = False,
) -> None:
    """Check a hand-written GEMM on the emulator, and estimate its time.

    Exits with 1 if the kernel is wrong or does not compile. CXX names the host compiler.
    """
    card, l2 = find_chip(chip), L2.parse("l2", l2)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    folders = [*map(_folder, include_dirs or ()), file.absolute().parent]
    macros = dict(map(_macro, defines or ()))

    from autotune.api import check_source
    from autotune.model.roofline import roofline_us
    from autotune.runner.validation import trial_checks, winner_checks
    from autotune.runtime.emulated import Source

    checks = trial_checks(problem)
    if certify:
        checks += winner_checks(problem, {"block_m": block_m}, card.cores)
    source = Source(text, str(file), folders, macros, flags_need_replies=False)
    outcome = check_source(source, problem, checks, card, l2)

    roofline = roofline_us(problem, card, l2)
    if as_json:
        shown = ("status", "reason", "time_us", "busy_us")
        fields = {name: getattr(outcome, name) for name in shown}
        typer.echo(json.dumps(fields | {"origin": "estimated", "roofline_us": roofline}))
    elif outcome.time_us:
        busy = ", ".join(f"{pipe} {us:.1f}" for pipe, us in outcome.busy_us.items())
        typer.echo(f"{file}: ok; every element of {problem} is right")
        typer.echo(f"Estimated time on {card.name}, {l2} L2: {outcome.time_us:.1f} µs")
        typer.echo(f"Share of the roofline: {roofline / outcome.time_us:.0%}")
        typer.echo(f"Busy µs per pipe: {busy}")
    else:
        typer.echo(f"{file}: {outcome.status.replace('_', ' ')}\n{outcome.reason}")
    raise typer.Exit(0 if outcome.ok else 1)


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise UserError(f"-I: {path} is not a folder")
    return path.absolute()


def _macro(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UserError(f"-D: {text!r} is not NAME or NAME=VALUE")
    return name, value if equals else "1"
