"""`cds ask` and `cds resume`: one non-interactive run."""

from collections.abc import Sequence

import click

from cds_tui.cli.interactive import open_repl, open_screen
from cds_tui.cli.options import Command, Flags, add_run_options, add_session_argument, json_option
lazy from cds_engine import CdsError, Hint, Session, validated
lazy from cds_tui.cli.question import build_question
lazy from cds_tui.cli.unattended_runner import UnattendedRunner
lazy from cds_tui.config import load_config


def _add_output_options(command: Command) -> Command:
    events = click.option("--events", is_flag=True, help="Print each event as a line of JSON, instead of the answer.")
    quiet = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
    return json_option(events(quiet(command)))


@click.command(short_help="Answer one question.")
@click.argument("words", metavar="[QUESTION]", nargs=-1)
@click.option(
    "--attach",
    "-a",
    "files",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    help="Join a document or data file to the question. May be repeated; - waits for standard input.",
)
@click.option("--continue", "-c", "follows", is_flag=True, help="Follow up on the last session.")
@_add_output_options
@add_run_options
def ask(words: Sequence[str], files: Sequence[str], follows: bool, flags: Flags, **output: bool) -> None:
    """Answer one question: the answer goes to stdout, and progress to stderr.

    Piped input joins QUESTION, or is the question if none is given.
    """
    with UnattendedRunner(flags, **output) as runner:
        config = load_config(flags)
        settings = None if follows else config.settings
        question, attachments = build_question(" ".join(words), files)
        runner.run(
            lambda: Session(settings) if settings else runner.reopen_session(config, "last"),
            lambda session: session.ask(question, attachments),
        )


@click.command(short_help="Finish a saved session's last question.")
@add_session_argument()
@click.option("--hint", metavar="TEXT", help="Give the run a hint. This also reopens a finished one.")
@click.option("--screen", is_flag=True, help="Open the session in the screen instead.")
@click.option("--repl", is_flag=True, help="Open the session in the line-by-line chat instead.")
@_add_output_options
@add_run_options
def resume(reference: str, hint: str | None, screen: bool, repl: bool, flags: Flags, **output: bool) -> None:
    """Finish a saved session's last question as `ask` would, without repeating finished calls.

    It keeps the session's model and method unless an option names others. ID may be a prefix, `last` or a path.
    """
    if screen or repl:
        if (screen and repl) or hint is not None or any(output.values()):
            raise click.UsageError("--screen and --repl exclude each other, --hint, --json, --events and --quiet.")
        (open_screen if screen else open_repl)(flags, session=reference)
        return

    try:
        command = None if hint is None else validated(Hint, {"text": hint})
    except CdsError as error:
        raise click.UsageError(f"--hint: {error}") from None

    def start_run(session: Session) -> None:
        if command:
            session.send(command)
        else:
            session.resume()

    with UnattendedRunner(flags, **output) as runner:
        config = load_config(flags)
        runner.run(lambda: runner.reopen_session(config, reference), start_run)
