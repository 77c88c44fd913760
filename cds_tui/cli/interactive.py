"""Entry points of the screen and the REPL."""

import sys

import click

from cds_tui.cli.options import Flags, add_run_options
lazy from cds_tui.config import load_config
lazy from cds_tui.repl import run_repl
lazy from cds_tui.screen import run_screen


def is_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def open_screen(flags: Flags, *, session: str | None = None, replay: str | None = None) -> None:
    if flags:
        # With no flag to check, the screen starts before the settings' slow imports.
        load_config(flags)
    if not is_terminal():
        raise click.UsageError("The screen needs a terminal. In a script or a pipe, use `cds ask`.")
    run_screen(flags, session=session, replay=replay)


def open_repl(flags: Flags, *, session: str | None = None) -> None:
    run_repl(flags, session)


@click.command()
@add_run_options
def repl(flags: Flags) -> None:
    """Chat line by line, for plain terminals and screen readers."""
    open_repl(flags)
