"""The user's settings, preferences and themes. Importing this package does not load the engine."""

lazy from cds_tui.config.loader import VARIABLES, load_config
lazy from cds_tui.config.resolver import Config, InvalidFlagError, is_embedded

__all__ = ["VARIABLES", "Config", "InvalidFlagError", "is_embedded", "load_config"]
