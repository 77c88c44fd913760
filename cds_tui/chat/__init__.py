"""The chat logic that the screen and the REPL share. Importing this package does not load the engine."""

lazy from cds_tui.chat.controller import Chat

__all__ = ["Chat"]
