"""`autotune cache`: list, share and prune the stored winners."""

import json
from pathlib import Path
from typing import Annotated

import typer

from autotune.cache import Result, sharing
from autotune.cache.matching import Wanted
from autotune.cli.shared import JsonOption, print_json, print_table, show_config, show_time
from autotune.home import best_name

app = typer.Typer(no_args_is_help=True, help="List, share and prune the stored winners.")


@app.command("list")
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
    print_table(
        ["problem", "chip", "schedule", "time", "origin", "L2", "made by"], map(_row, winners)
    )


def _row(winner: Result) -> list[str]:
    is_generated = winner.kind.is_generated
    is_outdated = is_generated and Wanted.here(winner.problem, winner.chip).outdated(winner)
    return [
        str(winner.problem),
        winner.chip,
        show_config(winner),
        show_time(winner.time_us),
        f"{winner.origin}, outdated" if is_outdated else winner.origin,
        winner.l2,
        f"{winner.toolchain}, {'generator' if is_generated else 'file'} {winner.generator}",
    ]


@app.command("export")
def export_winners(
    file: Annotated[Path | None, typer.Argument(help="Default: standard output.")] = None,
) -> None:
    """Write every winner into one JSON file."""
    winners = sharing.all_winners()
    text = json.dumps(sharing.bundle(winners), indent=1) + "\n"
    if file is None:
        return typer.echo(text, nl=False)
    file.write_text(text, encoding="utf-8")
    typer.echo(f"Wrote {_count(winners)} to {file}.")


@app.command("import")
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


@app.command()
def prune(
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Also all of another CANN or an older generator.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show them.")] = False,
) -> None:
    """Delete the winners that a better one hides from every look-up."""
    found = sharing.prunable(outdated)
    if found:
        _print(list(found.values()))
    if found and not dry_run:
        sharing.remove(found)
    typer.echo(f"{'Would delete' if dry_run else 'Deleted'} {_count(list(found.values()))}.")


def _count(winners: list[Result]) -> str:
    return f"{len(winners):,} winner{'' if len(winners) == 1 else 's'}"
