"""The full-screen interface."""

from collections.abc import Mapping

from cds_tui.signals import run_until_terminated
lazy from cds_tui.screen.app import CdsApp
lazy from cds_tui.screen.launch import LaunchOptions


def run_screen(flags: Mapping[str, object], *, session: str | None = None, replay: str | None = None) -> None:
    """Run the chat, resuming `session` if given, or play back `replay`. Raises CdsError if the app failed."""
    app = CdsApp(LaunchOptions(flags, session, replay))
    try:
        run_until_terminated(app.run_async())
    finally:
        if app.exit_error:
            raise app.exit_error
    if app.return_code:
        raise SystemExit(app.return_code)
