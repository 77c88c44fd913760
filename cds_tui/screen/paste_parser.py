"""Patch Textual's input parser to read bracketed pastes in bulk."""

import sys
from collections.abc import Iterable

from textual import events
from textual._xterm_parser import XTermParser
from textual.message import Message

from cds_tui.text.pastes import PasteExtractor


class _BulkPasteParser(XTermParser):
    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._pastes = PasteExtractor()

    def feed(self, data: str) -> Iterable[Message]:
        rest = self._pastes.feed(data)
        if rest or not data:  # The parser treats an empty string as EOF.
            for event in super().feed(rest):
                yield events.Paste(self._pastes.pop_paste()) if isinstance(event, events.Paste) else event


def read_pastes_in_bulk(driver: type) -> None:
    """Replace `XTermParser` in the module of `driver`, which has no option to set the parser class."""
    vars(sys.modules[driver.__module__])["XTermParser"] = _BulkPasteParser
