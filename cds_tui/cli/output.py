"""Print JSON, text and answers to stdout."""

import json
import sys

import click
lazy from rich.console import Console

lazy from cds_tui.text.escaping import escape_controls
lazy from cds_tui.text.terminal import Answer


def print_json(value: object) -> None:
    """Print `value` as one line of ASCII JSON, with every control character escaped."""
    click.echo(json.dumps(value, separators=(",", ":")))


def print_text(text: str) -> None:
    """Print `text` verbatim, CRLF included, with a final newline. Other control characters are escaped."""
    escaped_lines = (escape_controls(line.replace("\r", "␍")) for line in text.split("\r\n"))
    click.echo("\r\n".join(escaped_lines), nl=not text.endswith("\n"))


def print_answer(answer: str) -> None:
    if not sys.stdout.isatty():
        print_text(answer)
        return
    Console().print(Answer(answer))
