"""The sandbox on macOS. UNTESTED: it has never run there, and is used only if the self-test passes."""

import json
import os
import sys
from collections.abc import Iterable

_SYSTEM_PATHS = ("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/timezone", "/dev/null")
_HOMEBREW_PATHS = ("/opt/homebrew/Cellar", "/usr/local/Cellar")


def build_profile(readable_paths: Iterable[str]) -> str:
    """Return a deny-by-default Seatbelt profile. Seatbelt matches paths after it resolves symlinks."""
    paths = sorted({os.path.realpath(path) for path in (*readable_paths, *_SYSTEM_PATHS, *_HOMEBREW_PATHS)})
    filters = " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in paths)
    return f"""(version 1)
(deny default)
(deny process-info*)
(allow process-info* (target self))
(allow signal (target self))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname"))
(allow file-read-metadata)
(allow file-read* file-map-executable {filters})
(allow file-write-data (literal "/dev/null"))
"""  # noqa: E501


def build_watchdog(memory_bytes: int) -> str:
    """Return a shell command that kills its process group when the parent exits or memory exceeds `memory_bytes`.

    macOS has no parent-death signal and does not enforce RLIMIT_AS. On other platforms the command is empty.
    """
    if sys.platform != "darwin":
        return ""
    condition = f'kill -0 $PPID && [ "$(/bin/ps -o rss= -p $$)" -le {memory_bytes // 1024} ]'
    return f"(while {condition}; do /bin/sleep 0.2; done; kill -9 0) >/dev/null 2>&1 &"
