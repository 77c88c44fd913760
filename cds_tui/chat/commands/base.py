"""The declaration of a slash command."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import NamedTuple

lazy from cds_engine import CdsError, nearest
lazy from cds_tui.chat.conversation import Conversation


class Argument(NamedTuple):
    text: str
    pasted: Sequence[str]
    """The substrings of the line that were not typed."""


type Handler = Callable[[Conversation, Argument], Awaitable[str | None] | str | None]
"""Returns the reply to show, if any."""
type Choices = Iterable[tuple[str, str]]
"""Possible arguments, each with a description."""
type ChoiceLister = Callable[[Conversation], Choices]


class Command(NamedTuple):
    name: str
    argument: str
    """The syntax that help shows; brackets mark it as optional."""
    summary: str
    handler: Handler
    list_choices: ChoiceLister
    takes_path: bool
    synonyms: tuple[str, ...]
    """Other clients' names for the command. They only produce a suggestion."""

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".rstrip()

    @property
    def needs_argument(self) -> bool:
        return bool(self.argument) and not self.argument.startswith("[")


class CommandGroup:
    def __init__(self, title: str) -> None:
        self.title = title
        self.commands: list[Command] = []

    def register[HandlerT: Handler](
        self,
        usage: str,
        summary: str,
        *,
        choices: ChoiceLister = lambda _: (),
        takes_path: bool = False,
        synonyms: tuple[str, ...] = (),
    ) -> Callable[[HandlerT], HandlerT]:
        """Declare the decorated handler as a command, with a `usage` such as "/hint TEXT"."""
        name, _, argument = usage.removeprefix("/").partition(" ")

        def add_command(handler: HandlerT) -> HandlerT:
            self.commands.append(Command(name, argument, summary, handler, choices, takes_path, synonyms))
            return handler

        return add_command


def parse_choice(text: str, allowed: Collection[str], kind: str) -> str:
    if text.lower() not in allowed:
        raise CdsError(f"There is no {kind} '{text}'. {nearest(text, allowed)}")
    return text.lower()


def select_by_number[Item](text: str, items: Iterable[Item]) -> Item | None:
    """Return the item whose 1-based index is `text`."""
    return next((item for number, item in enumerate(items, 1) if str(number) == text.lstrip("0")), None)
