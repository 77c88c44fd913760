"""Dispatch an input line to a `Conversation`.

    chat = Chat(load_config(flags), front_end)       # inside the running event loop
    await chat.submit_line("What is 6 * 7?")              # a question, a hint or a slash command
    await chat.submit_line("/answer")                     # keys and buttons send commands too
    await chat.close()

A rejected line raises CdsError and changes nothing: show the error, and leave the line in the input box.
"""

import inspect
from collections.abc import Sequence

from cds_tui.chat import slash
from cds_tui.chat.commands.base import Argument
from cds_tui.chat.conversation import Conversation


class Chat(Conversation):
    async def submit_line(self, line: str, pasted: Sequence[str] = ()) -> None:
        """Run a command, or else send a hint during a run and a question otherwise. An empty line approves an action.

        `pasted` contains every substring that was not typed (a paste, the editor, `set_input`, a history entry's
        `pasted`) since the last accepted line. An @path in one stays text.
        """
        if parsed := slash.parse_command(line):
            command, text = parsed
            result = command.handler(self, Argument(text, pasted))
            if reply := await result if inspect.isawaitable(result) else result:
                self.front_end.show(reply)
        elif line.strip():
            files = await self.read_mentioned_files(line, pasted)
            if self.session.running:
                self.send_hint(line, files)
            else:
                self.ask(line, files)
        elif (turn := self.state.turn) and turn.pause and turn.pause.reason in ("step", "risk"):
            self.approve_action()

    def complete_line(self, line: str) -> list[slash.Completion]:
        """Return the completions of `line`, the text before the cursor."""
        return slash.complete_line(line, lambda command: command.list_choices(self))
