"""Suspend the app and run $VISUAL or $EDITOR."""

import asyncio
from typing import Any

import click
from textual.app import App, SuspendNotSupported

from cds_engine import CdsError


async def run_external_editor(app: App[Any], text: str) -> str | None:
    """Return the edited `text`, or None if the user did not save. An active run continues meanwhile."""
    try:
        with app.batch_update(), app.suspend():
            # If an exception propagated through `suspend`, it would not restore application mode.
            (edited,) = await asyncio.gather(
                asyncio.to_thread(click.edit, text, extension=".md"), return_exceptions=True
            )
    except SuspendNotSupported as error:
        raise CdsError("Cannot run the editor: this terminal does not support suspending the app.") from error
    if isinstance(edited, BaseException):
        raise CdsError(f"The editor failed ({edited}). Check $VISUAL or $EDITOR.") from edited
    return edited and edited.rstrip("\n")
