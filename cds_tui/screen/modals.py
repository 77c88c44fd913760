"""Factories for the help, palette, plot, evidence and comparison dialogs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from textual.content import Content
from textual.theme import Theme
from textual.widgets import OptionList, Static

from cds_engine import State, Turn
from cds_tui.chat import slash
from cds_tui.screen import metrics
from cds_tui.screen.blocks import create_view
from cds_tui.screen.dialogs import InfoDialog, Menu, MenuItem, ResizableCanvas
from cds_tui.screen.drawing import Drawing, render_plain, wrap_hanging
from cds_tui.screen.keys import FIXED_KEYS, SCREEN_ACTIONS, format_key, get_action_summary
from cds_tui.screen.prose import build_role_colours
from cds_tui.screen.rows import render_checks
from cds_tui.views.chart import COLOURS, render_chart
from cds_tui.views.compare import render_comparison
from cds_tui.views.labels import describe_evidence
from cds_tui.views.reports import NO_EVIDENCE
from cds_tui.views.transcript import build_checks

_KEY_SUMMARIES = {"pause": "Pause or resume", "stop": "Stop the run; with none, clear the box or quit"}
_LINE_COLOURS = ("primary", "warning", "success", "accent", "secondary", "error")


def create_text_dialog(reply: str) -> InfoDialog:
    return InfoDialog("", Static(render_plain(reply)))


def create_help_dialog(keys: Mapping[str, str]) -> InfoDialog:
    action_keys = [
        (format_key(keys, action), _KEY_SUMMARIES.get(action) or get_action_summary(action)) for action in keys
    ]
    groups = {"Keys (^ is ctrl)": [*FIXED_KEYS.items(), *action_keys]}
    groups |= {
        name: [(command.usage, command.summary) for command in commands] for name, commands in slash.GROUPS.items()
    }

    def render_help(width: int) -> Content:
        intro = "Text that you send during a run is a hint; afterwards it is a follow-up. @PATH attaches a file."
        return Content("\n\n").join(
            [Content(intro), *(_render_help_group(name, rows, width) for name, rows in groups.items())]
        )

    return InfoDialog("Help", Drawing(render_help), classes="full")


def _render_help_group(name: str, rows: Sequence[tuple[str, str]], width: int) -> Content:
    column_width = max(len(left) for left, _ in rows) + 2
    lines = (
        wrap_hanging(Content.styled(left.ljust(column_width), "$text-primary"), Content(right), width)
        for left, right in rows
    )
    return Content("\n").join([Content.styled(name, "bold"), *(line for row in lines for line in row)])


def create_palette(keys: Mapping[str, str]) -> Menu:
    def describe_action(name: str) -> str:
        return f"{format_key(keys, name) if name in keys else '':<4} {get_action_summary(name)}"

    items = [MenuItem(name, command.usage, describe_action(name)) for name, command in slash.COMMANDS.items()]
    items += [MenuItem(name, name, describe_action(name)) for name in SCREEN_ACTIONS if name != "palette"]
    return Menu("Commands", items, "type to search")


def create_plot_dialog(turn: Turn, theme: Theme) -> InfoDialog:
    colours = [getattr(theme, name) or "" for name in _LINE_COLOURS]
    chart = ResizableCanvas(
        partial(render_chart, turn, colours=colours if all(colour.startswith("#") for colour in colours) else COLOURS)
    )
    if not turn.profile:
        return InfoDialog("Over the rounds", chart, classes="full")
    heading = Content.styled("\nThe question's demand on all 16 dimensions\n", "bold")
    profile = Drawing(lambda _: heading + metrics.render_profile(turn))
    return InfoDialog("Over the rounds", chart, profile, classes="full", scroll_hint="all 16 dimensions")


def create_evidence_dialog(turn: Turn) -> InfoDialog:
    description = describe_evidence(turn.outcome) if turn.outcome and turn.outcome.evidence else ""
    header = Static(
        render_plain(
            description or ("There is no answer yet." if turn.checks or turn.programs else NO_EVIDENCE), "bold"
        )
    )
    views = map(create_view, render_checks(build_checks(turn)))
    return InfoDialog("Evidence", header, *views, classes="evidence")


def create_comparison_dialog(left: State, right: State, theme_variables: Mapping[str, str]) -> InfoDialog:
    return InfoDialog(
        "Side by side", Static(render_comparison(left, right, build_role_colours(theme_variables))), classes="full"
    )


class ThemeMenu(Menu):
    """Previews the highlighted theme, and restores the original theme on cancel."""

    def __init__(self, names: Iterable[str], current: str) -> None:
        super().__init__("Theme", [MenuItem(name, name) for name in names], "type to search", current=current)
        self._original_theme = current

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if self.is_current and self.highlighted_value:
            self.app.theme = self.highlighted_value

    def action_leave(self) -> None:
        self.app.theme = self._original_theme
        super().action_leave()
