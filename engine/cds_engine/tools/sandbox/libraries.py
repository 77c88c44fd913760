"""The installed files that sandboxed code may read, and their bytecode."""

import functools
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
lazy import mimetypes
lazy import subprocess
lazy import zoneinfo

LIBRARIES = ("sympy", "numpy", "pandas", "scipy", "openpyxl")
_DEPENDENCIES = ("mpmath", "dateutil", "six", "tzdata", "et_xmlfile")
_PACKAGE_DIRECTORY_NAMES = ("site-packages", "dist-packages")
_SYSTEM_PATHS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/etc/ld.so.cache", "/dev/urandom")
STDLIB_DIRECTORY = Path(os.__file__).parent

_submitted_sources: set[str] = set()


@functools.cache
def find_modules() -> dict[str, str]:
    """Map each importable third-party module to its source file.

    Other entries of sys.path are not searched: the working directory and editable installs contain the user's files.
    """
    directories = [entry for entry in sys.path if Path(entry).name in _PACKAGE_DIRECTORY_NAMES]
    specs = (PathFinder.find_spec(name, directories) for name in (*LIBRARIES, *_DEPENDENCIES))
    return {spec.name: spec.origin for spec in specs if spec and spec.origin}


def list_libraries() -> list[str]:
    """Return the names in LIBRARIES that are installed."""
    return [name for name in LIBRARIES if name in find_modules()]


@functools.cache
def list_python_paths() -> tuple[Path, ...]:
    """Return the files and directories of the standard library and of `find_modules()`."""
    paths = [path for path in STDLIB_DIRECTORY.iterdir() if path.name not in _PACKAGE_DIRECTORY_NAMES]
    paths += [STDLIB_DIRECTORY / "__pycache__", *(Path(entry) for entry in sys.path if entry.endswith("lib-dynload"))]
    for name, origin in find_modules().items():
        source = Path(origin)
        if source.stem == "__init__":
            # A wheel keeps its shared libraries in NAME.libs.
            paths += [source.parent, source.parent.with_name(f"{name}.libs")]
        else:
            paths += [source, Path(cache_from_source(origin))]
    return tuple(paths)


@functools.cache
def list_readable_paths() -> tuple[str, ...]:
    # Only shared libraries are taken from these directories, since a prefix can be the user's home or project.
    directories = (Path(sys.base_prefix, "lib"), Path(sys.base_prefix, "lib64"), Path("/usr/local/lib"))
    patterns = ("*.so", "*.so.*", "*.dylib")
    shared_libraries = [path for directory in directories for pattern in patterns for path in directory.glob(pattern)]
    # openpyxl reads the MIME tables on import, and fails if one exists but is unreadable.
    paths = (*list_python_paths(), *shared_libraries, *_SYSTEM_PATHS, *mimetypes.knownfiles, *zoneinfo.TZPATH)
    return tuple(map(str, paths))


def cache_bytecode(sources: Iterable[str]) -> None:
    """Compile, in a background process, the library files that the child had to compile and could not cache.

    uv installs no bytecode by default. `sources` is untrusted: only files under `list_python_paths()` are accepted.
    """
    new_sources = set(sources) - _submitted_sources
    if not new_sources:
        return
    roots = set(list_python_paths())
    accepted = [
        str(path)
        for path in map(Path, new_sources)
        if path.suffix == ".py"
        and ".." not in path.parts
        and not roots.isdisjoint((path, *path.parents))
        and os.path.isfile(path)  # noqa: PTH113
        and os.access(path.parent, os.W_OK)
    ]
    _submitted_sources.update(accepted)
    if accepted:
        # The shell exits at once, so no process is left for this one to wait for.
        command = ["/bin/sh", "-c", 'nice "$@" &', "sh", sys.executable, "-ISm", "compileall", "-qq", *accepted]
        null = subprocess.DEVNULL
        with suppress(OSError):
            subprocess.run(command, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True)
