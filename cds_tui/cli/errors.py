"""Exit statuses, and the one-line error message of a failed command."""

import sys
from typing import Any, NoReturn

import click

from cds_tui.signals import handle_hangup
lazy from cds_engine import CdsError
lazy from cds_tui.text.escaping import fit_line

EXIT_FAILURE, EXIT_INTERRUPTED = 1, 130
MAX_ERROR_CELLS = 2000


def print_notice(text: str) -> None:
    """Print `text` to stderr as one line, with control characters escaped."""
    click.echo(fit_line(text, MAX_ERROR_CELLS), err=True)


class ErrorHandlingGroup(click.Group):
    """Converts any exception from a subcommand to a one-line message and an exit status."""

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        kwargs["standalone_mode"] = False
        try:
            with handle_hangup():
                status: object = super().main(*args, **kwargs)
        except click.Abort, KeyboardInterrupt:
            status = EXIT_INTERRUPTED
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except Exception as error:
            message, status = _describe_error(error)
            print_notice(f"cds: {message}")
        sys.exit(status if isinstance(status, int) else 0)


def _describe_error(error: BaseException) -> tuple[str, int]:
    match error:
        case BaseExceptionGroup():
            return _describe_error(error.exceptions[0])
        case click.UsageError(ctx=click.Context() as context):
            return f"{error.format_message()} See `{context.command_path} --help`.", error.exit_code
        case click.ClickException():
            return error.format_message(), error.exit_code
        case CdsError():
            return str(error), getattr(error, "exit_status", EXIT_FAILURE)
        case OSError(strerror=str() as reason):
            return f"{error.filename}: {reason}." if error.filename else f"{reason}.", EXIT_FAILURE
    return f"Unexpected {type(error).__name__}: {error}", EXIT_FAILURE
