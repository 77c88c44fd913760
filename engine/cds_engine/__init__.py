"""The engine of cds: Cognitive Demand Steering and other reasoning methods, on any model, steerable and saved.

The public names are those of `cds_engine.api`. They load on first use, so importing the package is fast.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cds_engine.core.directories import config_folder as config_folder
from cds_engine.core.directories import data_folder as data_folder
from cds_engine.core.directories import models_folder as models_folder
from cds_engine.core.directories import sessions_folder as sessions_folder
from cds_engine.errors import CdsError as CdsError

if TYPE_CHECKING:
    from cds_engine.api import *  # noqa: F403
else:

    def __getattr__(name):
        # Introspection tools probe for underscore names, which must not load the engine.
        if name.isidentifier() and not name.startswith("_"):
            if find_spec(f"{__name__}.{name}"):
                return import_module(f"{__name__}.{name}")
            if name in (api := import_module(f"{__name__}.api")).__all__:
                globals()[name] = getattr(api, name)
                return globals()[name]
        if name == "__all__":
            return __dir__()
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__():
        eager_names = ["CdsError", "config_folder", "data_folder", "models_folder", "sessions_folder"]
        return [*eager_names, *import_module(f"{__name__}.api").__all__]
