"""Print output above an active prompt."""

import asyncio
import re
from typing import Any

from prompt_toolkit.application import Application

FRAME_SECONDS = 0.08
_STYLE = re.compile("\x1b\\[[0-9;]*m")


class Scrollback:
    """A stream that prints complete lines before each prompt render. The prompt displays the partial line.

    prompt-toolkit's `patch_stdout` exits raw mode for each write, which converts a concurrent Enter into a line feed.
    """

    def __init__(self, app: Application[Any]) -> None:
        self._app = app
        self._complete_lines: list[str] = []
        self._partial_line: list[str] = []
        self._frame_timer: asyncio.TimerHandle | None = None
        app.before_render += lambda _: self._print_complete_lines()

    def write(self, text: str) -> None:
        lines, newline, rest = text.rpartition("\n")
        if newline:
            self._complete_lines += [*self._partial_line, lines, newline]
            self._partial_line = []
        self._partial_line.append(rest)
        if self._app.is_running:
            self.schedule_redraw()
        else:
            self._print_complete_lines()

    def schedule_redraw(self) -> None:
        """Batch the output of `FRAME_SECONDS` into one redraw. Key presses still redraw immediately."""
        if not self._frame_timer:
            self._frame_timer = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._redraw_prompt)

    def _redraw_prompt(self) -> None:
        self._frame_timer = None
        self._app.invalidate()

    def flush(self) -> None:
        """No-op: buffered lines are printed on the next redraw."""

    def isatty(self) -> bool:
        return True

    def get_partial_line(self) -> str:
        return _STYLE.sub("", "".join(self._partial_line))

    def _print_complete_lines(self) -> None:
        if not self._complete_lines:
            return
        text, self._complete_lines = "".join(self._complete_lines), []
        if self._app.is_running:
            # `erase` would briefly disable bracketed paste, splitting a concurrent paste into many messages.
            self._app.renderer._bracketed_paste_enabled = False
            self._app.renderer.erase()
        self._app.output.write_raw(text)
        self._app.output.flush()
