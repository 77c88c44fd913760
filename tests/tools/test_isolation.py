"""Each scenario runs in a parent process of its own, as the current user and, under root, as an unprivileged one."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import cache_from_source
from pathlib import Path

import pytest

import cds_engine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests Landlock and seccomp")

NOBODY_UID = 65534
PARENT_SCRIPT = """
import asyncio, json, sys
from cds_engine.tools import Interpreter

async def main():
    with Interpreter() as interpreter:
        for source in json.loads(sys.argv[1]):
            if source == "WAIT":
                await asyncio.Event().wait()
            result = await interpreter.run(source)
            assert not result.fallback_notice, result.fallback_notice
            print(json.dumps(result.exception_type or result.value), flush=True)

asyncio.run(main())
"""


@pytest.fixture(params=[None, NOBODY_UID], ids=["current-user", "unprivileged"])
def user(request):
    if request.param and os.getuid():
        pytest.skip("the current user is unprivileged already")
    return request.param


@pytest.fixture
def directory(user):
    """A directory that `user` owns, so that only the sandbox can deny access to it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name, "secret.py").write_text("TOKEN = 1")
        for path in (name, f"{name}/secret.py") if user else ():
            os.chown(path, user, user)
        yield Path(name)


def start_parent(sources, user, directory, python_path=()):
    """The venv's interpreter may be a symlink through root's home, so the real one gets the venv's path."""
    entries = [
        *python_path,
        Path(cds_engine.__file__).parents[1],
        *(entry for entry in sys.path if "-packages" in entry),
    ]
    command = [Path(sys.executable).resolve(), "-B", "-c", PARENT_SCRIPT, json.dumps(sources)]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, entries)), "SECRET_TOKEN": "1"}
    options = {"user": user, "group": user, "extra_groups": []} if user else {}
    if (
        user
        and subprocess.run(
            ["/bin/sh", "-c", 'ls "$@"', "sh", command[0], *entries], capture_output=True, **options
        ).returncode
    ):
        pytest.skip("the unprivileged user cannot read this installation")
    return subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, **options)


def run_in_parent(sources, user, directory, python_path=()):
    with start_parent(sources, user, directory, python_path) as parent:
        return dict(zip(sources, map(json.loads, parent.stdout), strict=True))


def wait_until(predicate):
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def get_process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except FileNotFoundError, ProcessLookupError:
        return None


def test_files_processes_and_sockets_are_denied(user, directory):
    secret = str(directory / "secret.py")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp_server,
        socket.socket(type=socket.SOCK_DGRAM) as udp_server,
        socket.create_server(str(directory / "socket"), family=socket.AF_UNIX) as unix_server,
    ):
        udp_server.bind(("127.0.0.1", 0))
        (directory / "socket").chmod(0o777)
        denied = [
            f"open({secret!r})",
            f"open({secret!r}, 'w')",
            f"open({cds_engine.__file__!r})",
            f"os.open({secret!r}, os.O_RDONLY | os.O_TRUNC)",
            f"os.truncate({secret!r}, 0)",
            f"os.chmod({secret!r}, 0)",
            f"os.utime({secret!r})",
            f"os.remove({secret!r})",
            f"os.listdir({str(directory)!r})",
            f"open({str(directory / 'new')!r}, 'w')",
            f"os.mkdir({str(directory / 'new')!r})",
            "open(f'/proc/{parent_pid}/environ')",
            f"socket.socket().connect({tcp_server.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp_server.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({unix_server.getsockname()!r})",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
            "os.fork() or os._exit(0)",
            "subprocess.run(['/bin/true'])",
            "os.execv('/bin/true', ['true'])",
            "os.kill(parent_pid, 0)",
            "resource.prlimit(parent_pid, resource.RLIMIT_CORE)",
            "fcntl.fcntl(1, fcntl.F_SETOWN, parent_pid)",
        ]
        others = {
            "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))": "ValueError",
            "'SECRET_TOKEN' in os.environ": "False",
            "import secret": "ModuleNotFoundError",
            "import cds_engine": "ModuleNotFoundError",
            "import numpy\nint(numpy.arange(4).sum())": "6",
            "import ctypes\nctypes.CDLL(None).memfd_create(b'scratch', 0)": "-1",
            "parent_pid > 1": "True",
            "os.getuid()": str(user or os.getuid()),
        }
        setup = "import fcntl, os, resource, socket, subprocess\nparent_pid = os.getppid()"
        results = run_in_parent([setup, *denied, *others], user, directory)
        assert select.select([tcp_server, udp_server, unix_server], [], [], 0)[0] == []
    expected = dict.fromkeys(denied, "PermissionError") | others
    assert {source: results[source] for source in expected} == expected
    assert Path(secret).read_text() == "TOKEN = 1"


def test_a_project_that_contains_its_venv_is_hidden_and_bytecode_is_cached(user, directory):
    site_packages = directory / ".venv/lib/python3.15/site-packages"
    library = site_packages / "mpmath"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("VERSION = 7")
    (site_packages / "private.py").touch()
    if user:
        os.chown(library, user, user)
    expected = {
        "import mpmath\nmpmath.VERSION": "7",
        f"open({str(directory / 'secret.py')!r})": "PermissionError",
        f"open({str(site_packages / 'private.py')!r})": "PermissionError",
        "import secret": "ModuleNotFoundError",
    }
    assert run_in_parent(list(expected), user, directory, [directory, site_packages]) == expected
    wait_until(Path(cache_from_source(library / "__init__.py")).exists)


@pytest.mark.parametrize(("source", "expected_state"), [("WAIT", "T"), ("while True: pass", "R")])
def test_the_child_dies_when_its_parent_is_killed(user, directory, source, expected_state):
    with start_parent(["import os\nos.getpid()", source], user, directory) as parent:
        try:
            pid = int(json.loads(parent.stdout.readline()))
            wait_until(lambda: get_process_state(pid) == expected_state)
        finally:
            parent.kill()
    wait_until(lambda: get_process_state(pid) in ("Z", None))
