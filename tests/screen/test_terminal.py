"""Pilot bypasses the decoding of keys, so these use a real terminal."""

import shutil
import subprocess
import sys

import pytest

from cds_engine import load_session
from tests import scripted
from tests.call_names import classify_http_call
from tests.fake_servers import FakeServer, Reply
from tests.screen.terminal import CDS, Terminal

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


def select_reply(call):
    part = classify_http_call(call)
    return Reply("Half a thought", fault="stall") if part == "work" else scripted.Script()(call)


@needs_tmux
def test_submit_pause_steer_force_and_quit_in_a_real_terminal(tmp_path):
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\nprintf " edited" >> "$1"\ntouch -t 203001010000 "$1"\n')
    editor.chmod(0o700)
    with FakeServer(script=select_reply) as server:
        command = (
            "sh",
            "-c",
            '"$@"; echo "exit $?"; read _',
            "sh",
            *CDS,
            "--model",
            "openai/test",
            "--api-base",
            server.url,
        )
        with Terminal(*command, size=(80, 24), VISUAL=str(editor)) as terminal:
            terminal.wait_for_text("Ask a hard question.")
            terminal.paste_text("one\ntwo\nthree")
            terminal.press_keys("C-j", "four", "Enter")
            terminal.wait_for_text("Half a thought")
            terminal.press_keys("Escape")
            terminal.wait_for_text("paused")
            terminal.press_keys("C-t")
            terminal.wait_for_text("To verify")
            terminal.press_keys("the sum", "Enter")
            terminal.wait_for_text("the sum (you)")
            terminal.press_keys("Escape")
            terminal.wait_until(lambda: "To verify" not in terminal.get_text())
            terminal.press_keys("C-g")
            terminal.wait_for_text(scripted.WRITE_UP, "forced")
            assert "the sum" in server.calls[-1].last
            terminal.press_keys("draft")
            terminal.wait_for_text("draft")
            terminal.press_keys("F4")
            terminal.wait_for_text("draft", "edited")
            terminal.press_keys("C-c", "C-c")
            terminal.wait_for_text("exit 0")
    assert [turn.question for turn in load_session("last").state.turns] == ["one\ntwo\nthree\nfour"]


def test_the_first_paint_needs_neither_pydantic_nor_the_engine():
    check = "import sys, cds_tui.screen.app; print({'pydantic', 'cds_engine.api', 'httpx'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "set()\n"


@needs_tmux
@pytest.mark.parametrize("front_end", [(), ("repl",)])
def test_an_oversized_paste_is_rejected_and_input_still_works(tmp_path, front_end):
    (tmp_path / "paste").write_text("many words\n" * 3_000_000)
    with (
        FakeServer() as server,
        Terminal(*CDS, *front_end, "--model", "openai/test", "--api-base", server.url) as terminal,
    ):
        terminal.wait_for_text("or / for commands")
        terminal.press_keys("before")
        terminal.run_tmux("load-buffer", str(tmp_path / "paste"), ";", "paste-buffer", "-p")
        terminal.press_keys("after")
        terminal.wait_for_text("That paste is too long", "beforeafter")
