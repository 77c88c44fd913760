"""The protocol that a front end implements for `Chat`."""

from collections.abc import Sequence
from typing import Protocol

from cds_engine import Event, Saved, State


class FrontEnd(Protocol):
    """No method waits for the user; a picker reports its result through `Chat.submit_line`."""

    def on_event(self, event: Event) -> None:
        """Handle an event that `Chat.state` already includes. Must not raise."""

    def on_switch(self) -> None:
        """Redraw, because `Chat.session` was replaced."""

    def show(self, text: str) -> None:
        """Show a command's reply: unescaped plain text, possibly aligned in columns."""

    def set_input(self, text: str) -> None:
        """Put `text` in the input box, marked as pasted."""

    def copy(self, text: str) -> None:
        """Send OSC 52. The caller writes the system clipboard."""

    def open_editor(self) -> None: ...

    def show_targets(self) -> None: ...

    def show_models(self) -> None: ...

    def show_sessions(self, search: str) -> None: ...

    def show_evidence(self) -> None: ...

    def show_plot(self) -> None: ...

    def show_comparison(self, other: State) -> None:
        """Show `other` beside `Chat.state`."""

    def show_replay(self, saved: Saved) -> None: ...

    def show_help(self) -> None: ...

    def list_theme_names(self) -> Sequence[str]: ...

    def set_theme(self, name: str | None) -> None:
        """Apply one of `list_theme_names`; None opens the picker."""

    def quit(self) -> None: ...
