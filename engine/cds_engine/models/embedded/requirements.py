"""System requirements of the embedded runtime: checked before a download, and used to size the context."""

import ctypes
import os
import platform
import shutil
import sys
from contextlib import suppress
from pathlib import Path

lazy import xllamacpp

from cds_engine.models.base import ModelError

CPU_INFO = Path("/proc/cpuinfo")
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
OPENMP_LIBRARY = "libgomp.so.1"
RESERVED_BYTES = 1_500_000_000
"""Memory for compute buffers, cds itself and the operating system."""
MIN_CONTEXT = 4096
_ALTERNATIVE = "choose another model with --model (`cds models` lists them)"


def check_platform() -> None:
    """Raise ModelError if llama.cpp's wheel cannot run. Importing it without AVX2 raises SIGILL."""
    if sys.platform != "linux":
        return
    missing = []
    if platform.machine() == "x86_64" and CPU_INFO.exists() and "avx2" not in CPU_INFO.read_text().split():
        missing.append("a processor with AVX2")
    try:
        ctypes.CDLL(OPENMP_LIBRARY)
    except OSError:
        missing.append(f"{OPENMP_LIBRARY} (package libgomp1 on Debian and Ubuntu, libgomp on Fedora)")
    if missing:
        raise ModelError(f"The embedded model needs {' and '.join(missing)}; provide that or {_ALTERNATIVE}")


def check_memory(name: str, weight_bytes: int) -> None:
    required, total = weight_bytes + RESERVED_BYTES, measure_memory()
    if required > total:
        raise ModelError(
            f"{name} needs at least {format_size(required)} of memory and this machine has {format_size(total)}; "
            f"{_ALTERNATIVE}"
        )


def check_disk_space(name: str, directory: Path, required: int) -> None:
    if required > (free := shutil.disk_usage(directory).free):
        raise ModelError(
            f"{name} needs {format_size(required)} of disk space in {directory}, where {format_size(free)} is free; "
            "free some space or set CDS_HOME to another disk"
        )


def compute_spare_memory(weight_bytes: int) -> int:
    """The bytes that remain for the context and the prompt cache."""
    return max(0, measure_memory() - weight_bytes - RESERVED_BYTES)


def measure_memory() -> int:
    """Bytes of RAM within a container's limit, plus those of any GPU."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Without a limit, the file is absent or contains "max".
        total = min(total, int(CGROUP_MEMORY_LIMIT.read_text()))
    return total + sum(int(device["memory_total"]) for device in list_gpus())


def list_gpus() -> list[dict[str, str | int]]:
    return [device for device in xllamacpp.get_device_info() if device["name"] not in ("CPU", "BLAS")]


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{max(1, round(byte_count / 1e6))} MB"
