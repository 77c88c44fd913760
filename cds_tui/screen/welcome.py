"""The view of an empty chat: example questions or, on first launch, the available models.

The composer keeps the focus, so that no keystroke is lost, and forwards the arrow keys to this list.
"""

from collections.abc import Sequence
from functools import partial

from textual import events
from textual.content import Content
from textual.message import Message
from textual.style import Style

from cds_tui.screen.drawing import MUTED, Drawing, wrap_hanging
from cds_tui.text.escaping import fit_line
lazy from cds_tui.config.choices import ModelChoice

EXAMPLES = (
    "How many n below 1000 make n² + 1 prime?",
    "Two dice sum to at least 9. How likely is it that one shows a 6?",
    "Write a Python function that merges overlapping intervals.",
    "Why does ice float, when most solids sink in their own liquid?",
)
_MAX_VISIBLE_ITEMS = 4


class Welcome(Drawing):
    ALLOW_SELECT = False

    class Clicked(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.show_examples()

    @property
    def selected_item(self) -> str | ModelChoice | None:
        """The highlighted example or model, if any."""
        return self._items[self._selected_index] if self.display and self._selected_index >= 0 else None

    def show_examples(self) -> None:
        self._items: Sequence[str | ModelChoice] = EXAMPLES
        self._select_index(-1)

    def show_models(self, choices: Sequence[ModelChoice]) -> None:
        self._items = choices
        self._select_index(0)

    def move_selection(self, step: int) -> bool:
        """Move the highlight by `step`, and return whether the key was consumed."""
        min_index = -1 if self._items is EXAMPLES else 0
        if not self.display or self._selected_index + step < -1:
            return False
        self._select_index(min(max(self._selected_index + step, min_index), len(self._items) - 1))
        return True

    def on_click(self, event: events.Click) -> None:
        if "index" in event.style.meta:
            self._select_index(event.style.meta["index"])
            self.post_message(self.Clicked())

    def _select_index(self, index: int) -> None:
        self._selected_index = index
        self.set_renderer(partial(_render_welcome, self._items, index))


def _render_welcome(items: Sequence[str | ModelChoice], selected_index: int, width: int) -> Content:
    rows = [Content.styled("Ask a hard question.", "bold $text-primary")]
    if items is EXAMPLES:
        rows += [Content("Watch it being worked out in rounds, and steer whenever you like."), Content()]
        rows += [Content.styled("Type below, or pick an example with ↓", MUTED), Content()]
    else:
        rows += [
            Content("First choose a model with ↑ ↓ and enter. Or just ask, and the marked one answers."),
            Content(),
        ]
    first_index = max(0, min(selected_index - _MAX_VISIBLE_ITEMS // 2, len(items) - _MAX_VISIBLE_ITEMS))
    for index, item in enumerate(items[first_index : first_index + _MAX_VISIBLE_ITEMS], first_index):
        style = "bold $text-primary" if index == selected_index else "$text-secondary"
        text = Content.styled(fit_line(item if isinstance(item, str) else item.name, 200), style)
        if not isinstance(item, str):
            text += Content.styled(f"\n{fit_line(item.detail, 200)}", MUTED)
        lines = wrap_hanging(Content.styled("❯ " if index == selected_index else "· ", style), text, width)
        rows += [line.stylize(Style.from_meta({"index": index})) for line in lines]
    if items is not EXAMPLES:
        hidden_count = len(items) - first_index - _MAX_VISIBLE_ITEMS
        rows += [Content.styled(f"  ↓ {hidden_count} more" if hidden_count > 0 else "", MUTED)]
        rows += [Content.styled("It is saved in config.toml as your default.", MUTED)]
    return Content("\n").join(rows)
