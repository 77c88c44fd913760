"""The commands for saved sessions that call no model."""

import sys
from collections.abc import Sequence
lazy import shutil
lazy import time

import click
lazy from rich.console import Console

from cds_tui.cli.errors import print_notice
from cds_tui.cli.interactive import is_terminal, open_screen
from cds_tui.cli.options import Flags, add_run_options, add_session_argument, json_option
from cds_tui.cli.output import print_json, print_text
lazy from cds_engine import Saved, fork_session, list_sessions, load_session, rename_session
lazy from cds_tui.chat.history import delete_with_history
lazy from cds_tui.export import render_export, write_export
lazy from cds_tui.text.escaping import escape_controls
lazy from cds_tui.views.compare import render_comparison
lazy from cds_tui.views.progress import print_session
lazy from cds_tui.views.reports import render_listing

_PIPED_LINE_CELLS = 400


def _load_and_warn(reference: str) -> Saved:
    saved = load_session(reference)
    if saved.corruption_error:
        print_notice(f"cds: {saved.corruption_error}")
    return saved


@click.command(short_help="List or search saved sessions.")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@json_option
def sessions(words: Sequence[str], as_json: bool) -> None:
    """List saved sessions, newest first: all, or those that contain every word of TEXT."""
    listings = list_sessions(" ".join(words))
    if as_json:
        print_json([vars(saved) | {"path": str(saved.path)} for saved in listings])
    elif listings:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_LINE_CELLS
        lines = (escape_controls(render_listing(saved, time.time())).replace("\n", " ") for saved in listings)
        click.echo("\n".join(line if len(line) <= width else line[: width - 1] + "…" for line in lines))
    else:
        print_notice("No session contains those words." if words else "There are no saved sessions yet.")


@click.command(short_help="Play a saved session again.")
@add_session_argument()
@add_run_options
def replay(reference: str, flags: Flags) -> None:
    """Play a saved session in the screen, with no model. Off a terminal, print it.

    The run options apply to a fork that is made from the replay.
    """
    if is_terminal():
        open_screen(flags, replay=str(_load_and_warn(reference).path))
        return
    print_session(_load_and_warn(reference).events, sys.stdout)


@click.command(short_help="Copy a session up to a round.")
@add_session_argument()
@click.option("--round", metavar="N", type=click.IntRange(min=0), help="The last round to keep (all); 0 keeps none.")
@click.option("--turn", metavar="N", type=click.IntRange(min=1), help="The question to fork, from 1 (the last).")
@json_option
def fork(reference: str, round: int | None, turn: int | None, as_json: bool) -> None:
    """Copy a session up to the end of a round, and print the copy's id. No model is called."""
    copy = fork_session(_load_and_warn(reference).path, round, turn)
    if as_json:
        print_json({"id": copy.stem, "path": str(copy), "title": load_session(copy).state.title})
    else:
        click.echo(copy.stem)
        print_notice(f"Resume with: cds resume {copy.stem} [--hint TEXT] [--model MODEL] [--method NAME] [--screen]")


@click.command("export", short_help="Print or save a session as a document.")
@add_session_argument()
@click.option(
    "--format",
    "-f",
    type=click.Choice(["markdown", "md", "json", "html", "jsonl"], case_sensitive=False),
    help="By default, what the suffix of --output names, or else markdown.",
)
@click.option("--output", "-o", type=click.Path(readable=False), help="A new file, or a directory. Never overwrites.")
@click.option("--full", is_flag=True, help="In Markdown and HTML, include attachments' text and replaced questions.")
def export_session(reference: str, format: str | None, output: str | None, full: bool) -> None:
    """Print a session as Markdown, or in another format, unfinished chunks included."""
    state = _load_and_warn(reference).state
    if output in (None, "-"):
        print_text(render_export(state, format or "markdown", full=full))
    else:
        print_notice(f"Wrote {write_export(state, output, format, full=full)}")


@click.command()
@add_session_argument()
def delete(reference: str) -> None:
    """Delete a saved session permanently."""
    print_notice(f"Deleted {delete_with_history(reference)}")


@click.command()
@add_session_argument()
@click.argument("words", metavar="TITLE", nargs=-1, required=True)
def rename(reference: str, words: Sequence[str]) -> None:
    """Give a saved session a title."""
    if not (title := " ".join(words).strip()):
        raise click.UsageError("The title is empty.")
    rename_session(reference, title)


@click.command("compare", short_help="Show two sessions side by side.")
@add_session_argument("left", "A")
@add_session_argument("right", "B")
def compare_sessions(left: str, right: str) -> None:
    """Show two sessions side by side, such as a fork and its original: actions, answers and cost."""
    Console().print(render_comparison(_load_and_warn(left).state, _load_and_warn(right).state))
