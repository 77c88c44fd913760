"""Line input from a terminal. In canonical mode the kernel truncates lines (at 4,095 bytes on Linux), so this
module turns that mode off and does the same editing itself."""

import asyncio
import codecs
import os
import select
import signal
import termios
from contextlib import suppress
from typing import Self

from cds_tui.text.escaping import escape_controls

_LOCAL_FLAGS, _CONTROL_CHARACTERS = 3, 6
_READ_BYTES = 65536


class TerminalInput:
    """A context manager that restores the terminal's attributes on exit."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._attributes = termios.tcgetattr(descriptor)
        self._keys = {
            self._attributes[_CONTROL_CHARACTERS][key].decode("latin-1"): key
            for key in (termios.VERASE, termios.VWERASE, termios.VKILL, termios.VEOF)
        } | {"\b": termios.VERASE}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters: list[str] = []
        self._lines: asyncio.Queue[str] = asyncio.Queue()

    def __enter__(self) -> Self:
        # The kernel has already edited and echoed the lines that were typed ahead.
        while select.select([self._descriptor], [], [], 0)[0]:
            data = self._read_bytes()
            self._lines.put_nowait(self._decoder.decode(data))
            if not data:
                break
        self._disable_canonical_mode()
        loop = asyncio.get_running_loop()
        loop.add_reader(self._descriptor, self._handle_input)
        loop.add_signal_handler(signal.SIGCONT, self._disable_canonical_mode)  # The shell resets it on ctrl+z.
        return self

    def __exit__(self, *exception: object) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._descriptor)
        loop.remove_signal_handler(signal.SIGCONT)
        with suppress(termios.error):  # The terminal was closed.
            termios.tcsetattr(self._descriptor, termios.TCSANOW, self._attributes)

    async def read_line(self) -> str:
        """Return the next line with its newline, or "" at the end of input."""
        return await self._lines.get()

    def discard_line(self) -> None:
        self._characters.clear()

    def _disable_canonical_mode(self) -> None:
        attributes = termios.tcgetattr(self._descriptor)
        attributes[_LOCAL_FLAGS] &= ~(termios.ICANON | termios.ECHO)
        attributes[_CONTROL_CHARACTERS][termios.VMIN] = 1
        attributes[_CONTROL_CHARACTERS][termios.VTIME] = 0
        termios.tcsetattr(self._descriptor, termios.TCSANOW, attributes)

    def _read_bytes(self) -> bytes:
        try:
            return os.read(self._descriptor, _READ_BYTES)
        except OSError:  # The terminal was closed.
            return b""

    def _handle_input(self) -> None:
        if not (data := self._read_bytes()):
            asyncio.get_running_loop().remove_reader(self._descriptor)
            self._lines.put_nowait("")
        echo = "".join(map(self._apply_character, self._decoder.decode(data)))
        if self._attributes[_LOCAL_FLAGS] & termios.ECHO:
            with suppress(OSError), open(self._descriptor, "wb", closefd=False) as terminal:
                terminal.write(echo.encode())

    def _apply_character(self, character: str) -> str:
        """Edit the current line, and return the text to echo."""
        line = self._characters
        length = len(line)
        match self._keys.get(character):
            case termios.VERASE:
                length = max(length - 1, 0)
            case termios.VWERASE:
                length = "".join(line).rstrip().rfind(" ") + 1
            case termios.VKILL:
                length = 0
            case termios.VEOF:
                if not line:
                    self._lines.put_nowait("")
            case _:
                line.append(character)
                if character == "\n":
                    self._lines.put_nowait("".join(line))
                    line.clear()
                return character if character == "\n" else escape_controls(character)
        erased_count = len(line) - length
        del line[length:]
        return "\b \b" * erased_count
