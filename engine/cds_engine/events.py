"""The event classes, under their public path."""

from cds_engine.core.events import *  # noqa: F403
