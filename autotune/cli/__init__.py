"""The `autotune` command. Each command imports what is slow only when it runs."""

import sys
import traceback
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from autotune.cli import estimates, report, search, winners
from autotune.errors import UserError
from autotune.version import VERSION

OUR_BUG = 70  # EX_SOFTWARE; 1 and 2 are the kernel's and the user's faults


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # `| head`: typer ends quietly
        except (UserError, OSError, MemoryError) as error:
            typer.echo(f"error: {_explain(error)}", err=True)
            raise typer.Exit(2) from None


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. Free some, or take fewer or smaller problems. {error}"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # users' text is never markup, and help needs no slow import
    context_settings={
        "help_option_names": ["-h", "--help"],
        # Flags are spelt as freely as config keys: --block_M is --block-m.
        "token_normalize_func": lambda token: token.lower().replace("_", "-"),
    },
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ascend-autotune {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Tuned, validated GEMM kernels for the Ascend 910B."""


for command in (  # in the order that --help lists them
    *(search.init, search.merge, search.search, winners.best, winners.emit, winners.export),
    *(estimates.explain, estimates.calibrate, estimates.check, report.report, report.ui),
    *(report.doctor, search.schema),
):
    app.command()(command)
app.add_typer(winners.cache, name="cache")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="autotune")
    except Exception:
        traceback.print_exc()
        typer.echo(f"This is a bug in ascend-autotune {VERSION}. Please report it.", err=True)
        sys.exit(OUR_BUG)
