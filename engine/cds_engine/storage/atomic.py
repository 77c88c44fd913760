"""Atomic file replacement."""

import os
import stat
from pathlib import Path


def write_atomically(path: Path, data: bytes | str) -> None:
    """Replace the content of `path` with `data`, or raise OSError and leave it unchanged. Text is written as UTF-8.

    An existing file keeps its permissions, and a symlink keeps pointing at its target.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".{os.urandom(8).hex()}.tmp")
    exists = target.exists()
    temporary_path.touch(0o600 if exists else 0o666, exist_ok=False)
    try:
        with temporary_path.open("wb") as file:
            if exists:
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
