"""`cds repl`: the chat, line by line, for plain terminals and screen readers."""

import sys
from collections.abc import Mapping
from pathlib import Path

from cds_tui.config import load_config
from cds_tui.repl.base import BaseRepl
from cds_tui.signals import run_until_terminated
from cds_tui.views.terminal_writer import is_capable_terminal
lazy from cds_tui.repl.lines import LineRepl
lazy from cds_tui.repl.prompt import PromptRepl


def run_repl(flags: Mapping[str, object], session: str | Path | None = None) -> None:
    """Run the chat until the user quits or EOF. With piped input, an error or interrupt gives a non-zero exit."""
    config = load_config(flags)

    async def run_chat() -> int:
        repl: BaseRepl
        if sys.stdin.isatty() and is_capable_terminal(sys.stdout):
            repl = PromptRepl(config, session)
        else:
            repl = LineRepl(config, sys.stdin.fileno(), sys.stdout, session)
        return await repl.run()

    if exit_status := run_until_terminated(run_chat()):
        sys.exit(exit_status)
