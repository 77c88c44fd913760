"""The Textual application: themes, key bindings and shutdown."""

from typing import Any

from textual import events
from textual.app import App
from textual.binding import Binding

from cds_engine import CdsError
from cds_tui.config.preferences import load_preferences
from cds_tui.config.themes import DEFAULT_THEME, VARIABLE_DEFAULTS, load_themes
from cds_tui.screen.home import Home
from cds_tui.screen.keys import build_keymap, resolve_keys
from cds_tui.screen.launch import LaunchOptions
from cds_tui.screen.paste_parser import read_pastes_in_bulk
from cds_tui.text.escaping import fit_line


class CdsApp(App[None], inherit_bindings=False):
    TITLE = "cds"
    CSS_PATH = "screen.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [Binding("ctrl+q", "quit")]

    def __init__(self, launch: LaunchOptions) -> None:
        super().__init__()
        read_pastes_in_bulk(self.driver_class)
        self.exit_error: CdsError | None = None
        """The error to report after the terminal is restored."""
        preferences = load_preferences()
        themes, theme_errors = load_themes()
        for theme in themes.values():
            self.register_theme(theme)
        if preferences.theme not in self.available_themes:
            theme_errors.append(f"Unknown theme '{preferences.theme}'. /theme lists the available themes.")
        self._set_initial_theme(preferences.theme if preferences.theme in self.available_themes else DEFAULT_THEME)
        keys = resolve_keys(preferences.keys)
        self._key_map = build_keymap(keys)
        self.home = Home(
            launch, keys, bell=preferences.bell, custom_themes=list(themes), startup_error=" ".join(theme_errors)
        )

    def _set_initial_theme(self, theme: str) -> None:
        """Bypass the `theme` watcher, which would parse every stylesheet again before the first paint."""
        self.set_reactive(App.theme, theme)
        self.update_classes(
            {"-dark-mode": self.current_theme.dark, "-light-mode": not self.current_theme.dark}, update=False
        )
        self._refresh_truecolor_filter(self.ansi_theme)
        self.stylesheet.set_variables(self.get_css_variables())

    def get_default_screen(self) -> Home:
        return self.home

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return VARIABLE_DEFAULTS

    def on_mount(self) -> None:
        self.set_keymap(self._key_map)

    async def on_event(self, event: events.Event) -> None:
        # Key events are still ordered here; once forwarded to widgets, they can be reordered.
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and self.screen is self.home:
            self.home.focus_composer_for(event)
        await super().on_event(event)

    def on_home_failed(self, message: Home.Failed) -> None:
        self.exit_error = message.error
        self.exit()

    async def on_unmount(self) -> None:
        try:
            await self.home.close()
        except CdsError as error:
            self.exit_error = error

    def notify(self, message: str, **options: Any) -> None:
        super().notify(fit_line(message, 500), **{**options, "markup": False})
