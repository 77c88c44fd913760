import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from cds_engine import LOCAL_SERVERS
from cds_tui.cli import main
from tests.fake_servers import FakeServer
from tests.scripted import Script

COMMAND = [sys.executable, "-m", "cds_tui"]
ANSWER = "42, since 6 * 7 = 42."


def run_cds(*arguments, input=None):
    return CliRunner().invoke(main, [str(word) for word in arguments], input=input, catch_exceptions=False)


@pytest.fixture
def write_config(home):
    def write_file(text):
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(text, encoding="utf-8")
        return home / "config.toml"

    return write_file


@pytest.fixture
def server(monkeypatch):
    """A fake server that the CDS_* variables select. Local server discovery is redirected to it too."""
    with FakeServer("openai", Script()) as fake_server:
        monkeypatch.setenv("CDS_MODEL", "openai/test")
        monkeypatch.setenv("CDS_API_BASE", fake_server.url)
        monkeypatch.setenv("CDS_RETRY_DELAY", "0")
        for local in LOCAL_SERVERS:
            monkeypatch.setenv(f"{local.variable_stem}_API_BASE", f"{fake_server.root}/nothing")
        yield fake_server


@pytest.fixture
def launch_cds():
    with ExitStack() as stack:

        def start_process(*arguments, **streams):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
            process = stack.enter_context(subprocess.Popen([*COMMAND, *arguments], encoding="utf-8", **pipes))
            stack.callback(process.kill)
            return process

        yield start_process
