import asyncio
import io
import os
import subprocess
import sys
import termios

import pytest

from cds_engine import ModelPool
from cds_tui.config import load_config
from cds_tui.repl.lines import LineRepl
from tests.fake_servers import FakeServer, Reply, script_replies
from tests.scripted import ScriptedModel, build_unsolved_review


@pytest.fixture
def run_piped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def run(model, text):
        (tmp_path / "input").write_text(text)
        with (tmp_path / "input").open() as file:
            output = io.StringIO()
            repl = LineRepl(load_config({"model": model.name}), file.fileno(), output, models=ModelPool(model))
            return await repl.run(), output.getvalue(), repl.chat.state

    return run


async def test_piped_lines_run_sequentially_and_attach_nothing(run_piped):
    status, output, state = await run_piped(ScriptedModel(), "6 * 7?\r\n\n/verify the sign\nWhat is in @input?")
    assert [(turn.question, len(turn.rounds), turn.attachments) for turn in state.turns] == [
        ("6 * 7?", 2, ()),
        ("What is in @input?", 1, ()),
    ]
    assert (status, output.count("Answer\n42, since")) == (0, 3)
    assert "\x1b" not in output


async def test_every_view_prints(run_piped):
    commands = "/plot\n/fork 1 add\n/compare\n/targets\n/status\n/cost\n/sessions\n/replay\n/model\n/theme light\n/help"
    status, output, _ = await run_piped(
        ScriptedModel(review=[build_unsolved_review(verify=["the sign"])]), f"6 * 7?\n{commands}"
    )
    assert status == 0
    for expected in ("Demand by round", "They part at round 2", "Next run: scripted", "(fork of", "End of the replay"):
        assert expected in output


async def test_a_rejected_line_is_reported_and_later_lines_run(run_piped):
    status, output, state = await run_piped(ScriptedModel(), "/hnt x\n6 * 7?\n/quit\nnever asked\n")
    assert "Did you mean /hint?" in output
    assert (status, len(state.turns)) == (1, 1)


async def test_the_user_can_approve_a_step_on_a_dumb_terminal():
    class AutoResponder(io.StringIO):
        def write(self, text):
            if text.startswith(("Paused", "solved in")):
                os.write(keyboard, b"\n" if "Paused" in text else b"\x04")
            return super().write(text)

    keyboard, terminal = os.openpty()
    os.write(keyboard, b"6 * 7?\n")
    config = load_config({"model": "scripted", "mode": "step"})
    repl = LineRepl(config, terminal, AutoResponder(), models=ModelPool(ScriptedModel()))
    assert await repl.run() == 0
    assert repl.chat.turn.outcome.status == "solved"
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("keys", "question"),
    [
        ("x" * 5000 + " end\r", "x" * 5000 + " end"),
        ("discarded\x15six timé\x7fes eight\x17seven\r", "six times seven"),
    ],
    ids=["long line", "line editing"],
)
async def test_a_dumb_terminal_delivers_the_line_as_typed(keys, question):
    keyboard, terminal = os.openpty()
    attributes, loop, echo = termios.tcgetattr(terminal), asyncio.get_running_loop(), bytearray()

    class Output(io.StringIO):
        def write(self, text):
            if "ctrl+d" in text or text.startswith("solved in"):
                loop.run_in_executor(None, os.write, keyboard, keys.encode() if "ctrl+d" in text else b"\x04")
            return super().write(text)

    loop.add_reader(keyboard, lambda: echo.extend(os.read(keyboard, 65536)))
    repl = LineRepl(load_config({"model": "scripted"}), terminal, Output(), models=ModelPool(ScriptedModel()))
    assert await repl.run() == 0
    assert repl.chat.turn.question == question
    assert echo.endswith(question[-4:].encode() + b"\r\n")
    assert termios.tcgetattr(terminal) == attributes
    loop.remove_reader(keyboard)
    os.close(keyboard)
    os.close(terminal)


def test_a_question_can_be_retried_after_an_authentication_error():
    with FakeServer("openai", script_replies(Reply(fault="wrong_key"), Reply("Hello there."))) as server:
        flags = ["--model", "openai/test", "--api-base", server.url, "--method", "direct"]
        command = [sys.executable, "-m", "cds_tui", "repl", *flags]
        result = subprocess.run(command, input="hi\n/retry\n", capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert "/retry goes on from here" in result.stdout
    assert "Answer\nHello there." in result.stdout


async def test_evidence_is_printed_with_the_answer_and_its_program_on_request(run_piped):
    _, output, _ = await run_piped(ScriptedModel(), "6 * 7?\n/evidence")
    run_output, _, evidence_output = output.partition("❯ /evidence")
    assert "⚖ A program gives 42." in run_output and "✓ checked: a program" in run_output and "print(" not in run_output
    assert "Program:\n  print(6 * 7)\n  Output:\n  42" in evidence_output
