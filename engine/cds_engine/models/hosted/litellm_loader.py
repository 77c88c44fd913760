"""Import litellm without blocking the event loop."""

import asyncio
import functools
import importlib
import threading
from concurrent.futures import Future

from cds_engine.models.base import Loading, ModelError, ProgressCallback


@functools.cache
def _start_import() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # Cancelling one waiter must not cancel the shared future.

    def import_adapter() -> None:
        try:
            importlib.import_module("cds_engine.models.hosted.litellm_adapter")
            future.set_result(None)
        except Exception as error:
            future.set_exception(ModelError(f"litellm could not be loaded: {error}. Reinstall cds."))

    # A daemon thread does not delay process exit.
    threading.Thread(target=import_adapter, name="import litellm", daemon=True).start()
    return future


async def load_litellm(report: ProgressCallback) -> None:
    """Wait until litellm is imported, calling `report` if the import is still running."""
    if not _start_import().done():
        report(Loading("Loading the provider library"))
    await asyncio.wrap_future(_start_import())
