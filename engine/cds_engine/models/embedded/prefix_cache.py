"""A disk cache of llama.cpp's KV state for the fixed prompt prefixes of a method's calls."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from cds_engine.core.directories import models_folder
from cds_engine.models import chat_completions

MAX_CACHED_PREFIXES = 3
"""Each cache file is about 50 MB."""


def get_prefix_directory() -> Path:
    return models_folder() / "prefix"


async def load_prefix(url: str, api_key: str, fingerprint: str, body: dict[str, Any], is_slot_in_use: bool) -> None:
    """Load the prompt of the request `body` into the server's slot. On failure, the first call processes it."""
    # llama.cpp closes a connection after a streamed reply without notice, which would fail the next request.
    headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json", "Connection": "close"}
    content = chat_completions.encode_body({**body, "id_slot": 0})
    async with httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=False, timeout=None) as client:
        with suppress(httpx.HTTPError, OSError):
            # The cache key is the rendered prompt, because a chat template may add the date or the thinking mode.
            prompt = (await client.post("/apply-template", content=content)).raise_for_status().content
            cache_path = (
                get_prefix_directory() / f"{hashlib.sha256(fingerprint.encode() + prompt).hexdigest()[:32]}.slot"
            )
            if is_slot_in_use:
                # A request without id_slot makes the server move the slot's conversation to the prompt cache.
                await client.post("/completion", json={"prompt": ".", "n_predict": 1})
            if cache_path.exists() and (await _post_slot_action(client, "restore", cache_path)).is_success:
                cache_path.touch()
            else:
                (await client.post("/v1/chat/completions", content=content)).raise_for_status()
                await _save_slot(client, cache_path)


async def _save_slot(client: httpx.AsyncClient, cache_path: Path) -> None:
    """Evict the least recently used files, then save the slot to `cache_path` with an atomic rename."""
    other_files = sorted(set(cache_path.parent.iterdir()) - {cache_path}, key=lambda file: -file.stat().st_mtime_ns)
    for stale_file in other_files[MAX_CACHED_PREFIXES - 1 :]:
        stale_file.unlink(missing_ok=True)
    temporary_path = cache_path.with_suffix(f".{secrets.token_hex(4)}")
    (await _post_slot_action(client, "save", temporary_path)).raise_for_status()
    temporary_path.replace(cache_path)


async def _post_slot_action(client: httpx.AsyncClient, action: str, file: Path) -> httpx.Response:
    return await client.post("/slots/0", params={"action": action}, json={"filename": file.name})
