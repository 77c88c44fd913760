"""The child process: download the model if necessary, then serve it until the parent exits.

The first line of stdin is the JSON config. Each line of stdout is one JSON object: `loading`, `ready` or `error`.
"""

import json
import os
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cds_engine.errors import CdsError
from cds_engine.models.base import Loading, ModelError, ProgressCallback
from cds_engine.models.embedded import catalog
from cds_engine.models.embedded.catalog import HubModel
from cds_engine.models.embedded.requirements import check_platform
lazy from cds_engine.models.embedded.download import HubRefusedError, download_model
lazy from cds_engine.models.embedded.server import run_server


def main() -> None:
    # Redirect library output to stderr, so that stdout carries only protocol messages.
    messages = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send_message(**message: Any) -> None:
        messages.write(json.dumps(message) + "\n")

    config = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        check_platform()
        path, name = _resolve_model_file(config["id"], lambda loading: send_message(loading=asdict(loading)))
        send_message(loading=asdict(Loading(f"Loading {name}")))
        with run_server(path, config["key"], config["context_window"], config["threads"]) as server_info:
            send_message(ready={"name": name, **server_info})
            threading.Event().wait()
    except (CdsError, OSError) as error:
        send_message(error=str(error))
    os._exit(1)


def _exit_with_parent() -> None:
    """Exit at EOF on stdin, which occurs however the parent terminates, including by SIGKILL."""
    os.read(0, 1)
    os._exit(0)


def _resolve_model_file(model_id: str, report: ProgressCallback) -> tuple[Path, str]:
    source = catalog.source_of(model_id)
    if isinstance(source, Path):
        if not source.is_file():
            raise ModelError(f"File not found: {source}; specify a GGUF file or local/OWNER/NAME")
        return source, catalog.get_display_name(source)
    if path := source.find_local_file():
        return path, catalog.get_display_name(source)
    return _download_with_fallback(
        source, report, may_fall_back=source == catalog.DEFAULT and model_id.rstrip("/") == "local"
    )


def _download_with_fallback(source: HubModel, report: ProgressCallback, *, may_fall_back: bool) -> tuple[Path, str]:
    try:
        return download_model(source, report), catalog.get_display_name(source)
    except HubRefusedError:
        if not may_fall_back:
            raise
    default_name, fallback_name = catalog.get_display_name(source), catalog.get_display_name(catalog.FALLBACK)
    report(Loading(f"The model hub refused {default_name}, so cds uses the smaller {fallback_name}.", notice=True))
    path = download_model(catalog.FALLBACK, report)
    # Written only after a successful download: a network that blocks all downloads must not change the default.
    catalog.get_fallback_marker().write_text(f"Delete this file to try {default_name} again.\n", encoding="utf-8")
    return path, fallback_name


if __name__ == "__main__":
    main()
