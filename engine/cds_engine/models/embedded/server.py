"""Run llama.cpp's server in this process."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import xllamacpp

from cds_engine.models.base import ModelError
from cds_engine.models.embedded.catalog import list_shards
from cds_engine.models.embedded.prefix_cache import get_prefix_directory
from cds_engine.models.embedded.requirements import MIN_CONTEXT, compute_spare_memory, list_gpus

MAX_DEFAULT_CONTEXT = 16_384
PROMPT_CACHE_MIB = 1024
HEADER_BYTES = 2**20
CPU_BATCH_SIZE = 64
"""A request can be cancelled only between batches, and a CPU processes tens of tokens per second."""


@contextmanager
def run_server(path: Path, api_key: str, context_window: int | None, threads: int | None) -> Iterator[dict[str, Any]]:
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 1
    with suppress(OSError):  # With a read-only directory, the prefix is recomputed at every start.
        get_prefix_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        params.slot_save_path = f"{get_prefix_directory()}{os.sep}"
    params.n_ctx, params.cache_ram_mib = plan_memory(path, context_window)
    # One slot serializes requests: each additional slot would recompute the shared system prompt.
    # With slot_prompt_similarity = 0, the slot's conversation is always saved to the prompt cache before another
    # replaces it, regardless of their common prefix.
    params.n_parallel = 1
    params.slot_prompt_similarity = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads or _compute_thread_count()
    if not list_gpus():
        params.n_batch = params.n_ubatch = CPU_BATCH_SIZE
        # On a CPU, flash attention does not speed up prompt processing and slows generation by 20%.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        # llama.cpp logs the cause to stderr from another thread. A traceback could interleave with those lines.
        raise SystemExit(1) from None
    url = server.listening_address
    with httpx.Client(
        headers={"Authorization": f"Bearer {api_key}"}, trust_env=False, verify=False, timeout=None
    ) as client:
        actual_context = client.get(f"{url}/props").json()["default_generation_settings"]["n_ctx"]
        parameter_count = client.get(f"{url}/v1/models").json()["data"][0]["meta"]["n_params"]
    yield {
        "address": url,
        "context_window": min(params.n_ctx, actual_context),
        "parameters": parameter_count,
        "fingerprint": ascii((xllamacpp.__version__, path, path.stat().st_size, path.stat().st_mtime_ns)),
        "llguidance": xllamacpp.json_schema_to_grammar({"type": "object"}).startswith("%llguidance"),
    }


def _compute_thread_count() -> int:
    """llama.cpp's default (-1) uses all physical cores, ignoring CPU affinity and the cgroup quota."""
    allowed_cpus = total_cpus = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed_cpus = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # Without a cgroup quota, the file is absent or contains "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split())
        allowed_cpus = min(allowed_cpus, max(1, quota // period))
    return allowed_cpus if allowed_cpus < total_cpus else -1


def plan_memory(path: Path, context_window: int | None) -> tuple[int, int]:
    """Return the context size in tokens and prompt cache size in MiB that fit in memory with the weights."""
    header = _read_header(path)
    head_size = header.get("attention.key_length") or header.get("embedding_length", 0) // header.get(
        "attention.head_count", 1
    )
    # A 16-bit key and value for each head of each layer.
    token_bytes = 4 * head_size * header.get("attention.head_count_kv", 1) * header.get("block_count", 1)
    spare_bytes = compute_spare_memory(sum(Path(part).stat().st_size for part in list_shards(str(path))))
    context = context_window or MAX_DEFAULT_CONTEXT
    while not context_window and context > MIN_CONTEXT and context * token_bytes > spare_bytes:
        context //= 2
    context = min(context, header.get("context_length", context))
    return context, max(0, min(PROMPT_CACHE_MIB, (spare_bytes - context * token_bytes) // 2**20))


def _read_header(path: Path) -> dict[str, int]:
    """The architecture's positive uint32 fields. gguf's reader takes seconds, as it parses the vocabulary too."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if not header.startswith(b"GGUF"):
        raise ModelError(f"{path} is not a GGUF file")
    fields = re.findall(rb"\0[\w-]+\.([\w.]+)\x04\0\0\0(.{4})", header, re.DOTALL)
    return {name.decode(): number for name, value in fields if (number := int.from_bytes(value, "little"))}
