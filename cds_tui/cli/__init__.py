"""The `cds` command. Its modules import only click at the top, so that help and completion start quickly."""

import atexit
import gc
import io
import sys

import click

from cds_tui.cli import ask, bench, interactive, serve, sessions, setup
from cds_tui.cli.errors import ErrorHandlingGroup
from cds_tui.cli.options import Flags, add_run_options


def _reduce_startup_cost() -> None:
    # httpx would import its optional CLI, and with it rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Imports allocate many objects and little garbage, and no collection is needed at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@click.group(
    "cds",
    cls=ErrorHandlingGroup,
    invoke_without_command=True,
    subcommand_metavar="[COMMAND]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="cds-tui", message="cds %(version)s")
@add_run_options
def main(flags: Flags) -> None:
    """A terminal assistant for hard questions that you can watch, steer and rewind.

    With no command, cds opens its screen.
    """
    _reduce_startup_cost()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An unencodable character must not raise.
    if click.get_current_context().invoked_subcommand is None:
        interactive.open_screen(flags)


main.add_command(interactive.repl)
main.add_command(bench.bench)
main.add_command(serve.serve)
main.add_command(ask.ask)
main.add_command(ask.resume)
main.add_command(sessions.sessions)
main.add_command(sessions.replay)
main.add_command(sessions.fork)
main.add_command(sessions.export_session)
main.add_command(sessions.delete)
main.add_command(sessions.rename)
main.add_command(sessions.compare_sessions)
main.add_command(setup.models)
main.add_command(setup.doctor)
