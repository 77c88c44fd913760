"""Builds a question from the command line, standard input and attached files."""

import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from cds_engine import MAX_QUESTION_CHARACTERS, Attachment, CdsError
from cds_tui.chat.attachments import read_attachments
from cds_tui.cli.errors import print_notice
lazy from cds_engine import read_attachment

NOTICE_DELAY_SECONDS = 3
STDIN_NAME = "standard input"


def build_question(question: str, files: Sequence[str]) -> tuple[str, list[Attachment]]:
    attachments = read_attachments([file for file in files if file != "-"])
    is_stdin_requested = question == "-" or "-" in files
    has_stdin = sys.stdin and (is_stdin_requested or not sys.stdin.isatty())
    piped = _read_stdin() if has_stdin else Attachment(name=STDIN_NAME)
    if question == "-" or not question.strip():
        if piped.digest and not piped.text:
            raise CdsError(
                f"The piped question is over the limit of {MAX_QUESTION_CHARACTERS // 10**6} MB. "
                "Give a question as an argument, and the piped input becomes its attachment."
            )
        question = piped.text
    elif piped.digest or piped.text.strip():
        attachments.insert(0, piped)
    if not question.strip():
        raise click.UsageError("There is no question. Give it as an argument, or pipe it in.")
    return question.lstrip("\r\n").rstrip(), attachments


def _read_stdin() -> Attachment:
    """Read until EOF, with no timeout: a slow producer is indistinguishable from an unused open pipe."""
    with suppress(OSError, ValueError):  # Not every stream has a descriptor that can be polled.
        os.set_blocking(sys.stdin.fileno(), True)  # A non-blocking read would stop at the first pause.
        if not sys.stdin.isatty() and not select.select([sys.stdin], [], [], NOTICE_DELAY_SECONDS)[0]:
            print_notice("Waiting for standard input to end. If there is none, run cds with `< /dev/null`.")
    return read_attachment(sys.stdin.buffer, STDIN_NAME)
