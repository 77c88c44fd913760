import asyncio
import io
import re
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.data_structures import Size
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output.vt100 import Vt100_Output

from cds_engine import ModelError, ModelPool
from cds_tui.chat.history import load_history
from cds_tui.config import load_config
from cds_tui.repl.prompt import PromptRepl
from tests.scripted import WORK, Gate, ScriptedModel, build_profile_reply

ESC, UP, F4, CTRL_C, CTRL_D, CTRL_G = "\x1b", "\x1b[A", "\x1bOS", "\x03", "\x04", "\x07"
ANSWERED = "solved in"


def wrap_as_paste(text):
    return f"\x1b[200~{text}\x1b[201~"


class FakeTerminal(io.StringIO):
    def __init__(self, keyboard):
        super().__init__()
        self._keyboard, self._changed, self._search_offset = keyboard, asyncio.Event(), 0

    def flush(self):
        self._changed.set()

    async def type_keys(self, keys, expected=""):
        """Send `keys`, and wait until `expected` appears in new output."""
        self._keyboard.send_text(keys)
        while (
            match_index := re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.getvalue()).find(expected, self._search_offset)
        ) < 0:
            self._changed.clear()
            await asyncio.wait_for(self._changed.wait(), 30)
        self._search_offset = match_index + len(expected)


@pytest.fixture(autouse=True)
def terminal_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("NO_COLOR", raising=False)
    Path("a.txt").write_text("six")


@asynccontextmanager
async def open_repl(model, session=None):
    with create_pipe_input() as keyboard:
        terminal = FakeTerminal(keyboard)
        output = Vt100_Output(terminal, lambda: Size(24, 100), term="xterm", enable_cpr=False)
        with create_app_session(keyboard, output):
            repl = PromptRepl(load_config({"model": model.name}), session, models=ModelPool(model))
            repl_task = asyncio.create_task(repl.run())
            await terminal.type_keys("", "or / for commands")
            yield terminal, repl.chat
            await terminal.type_keys(CTRL_D)
            assert await repl_task == 0


async def test_hints_and_pause_work_while_the_trace_streams():
    gate = Gate()
    model = ScriptedModel(work=[["Thinking aloud.\n", gate, WORK]])
    async with open_repl(model) as (terminal, _):
        await terminal.type_keys("6 * 7?\r", "Thinking aloud.")
        await terminal.type_keys("one\rtwo\r", "❯ two")
        await terminal.type_keys(ESC, "Paused.")
        await terminal.type_keys(ESC, 'you hinted "two", used in round 2')
        await terminal.type_keys("", ANSWERED)
    assert re.search("one.*two", model.get_last_messages("work")[1], re.DOTALL)


async def test_text_cleared_with_ctrl_c_is_not_stored():
    async with open_repl(ScriptedModel()) as (terminal, _):
        await terminal.type_keys(f"a secret{CTRL_C}6 * 7?\r", ANSWERED)
    assert [entry.text for entry in load_history()] == ["6 * 7?"]


async def test_ctrl_c_stops_the_run_and_keeps_the_text_and_the_chat():
    async with open_repl(ScriptedModel(work=[["Half a thought.\n", Gate()]])) as (terminal, chat):
        await terminal.type_keys("6 * 7?\r", "Half a thought.")
        await terminal.type_keys(CTRL_C, "stopped in round 1")
        await terminal.type_keys("6 * 8?\r", ANSWERED)
    assert chat.state.earlier[0].get_chunks()[0].text == "Half a thought.\n"


@pytest.mark.parametrize(("settings", "key"), [("", CTRL_G), ('[keys]\nanswer = "ctrl+b"', "\x02")])
async def test_a_key_forces_the_answer(home, settings, key):
    home.mkdir()
    (home / "config.toml").write_text(settings)
    async with open_repl(ScriptedModel(work=[[Gate()]])) as (terminal, _):
        await terminal.type_keys("6 * 7?\r", "Round 1")
        await terminal.type_keys(key, "The answer is 42.")
        await terminal.type_keys("", "forced after 1 round")


async def test_a_paste_is_one_message_and_attaches_nothing_even_from_history():
    async with open_repl(ScriptedModel()) as (terminal, first):
        await terminal.type_keys(wrap_as_paste("one\rtwo @a.txt\r\nthree") + "\nfour\r", ANSWERED)
    async with open_repl(ScriptedModel()) as (terminal, second):
        await terminal.type_keys(UP + "\r", ANSWERED)
        await terminal.type_keys("typed @a.txt\r", ANSWERED)
    for recalled in (first.turn, second.state.earlier[0]):
        assert (recalled.question, recalled.attachments) == ("one\ntwo @a.txt\nthree\nfour", ())
    assert second.turn.attachments[0].text == "six"


async def test_a_rejected_message_is_in_history_and_tab_completes_paths():
    async with open_repl(ScriptedModel()) as (terminal, chat):
        await terminal.type_keys("Read @b.txt\r", "Nothing was sent.")
        # The renderer may write "a" and the completed suffix in separate updates.
        await terminal.type_keys(UP + "\x7f" * 5 + "a\t", ".txt")
        await terminal.type_keys("\r", ANSWERED)
    assert (chat.turn.question, len(chat.turn.attachments)) == ("Read @a.txt", 1)


async def test_the_editor_writes_the_message(monkeypatch):
    script = "import sys; open(sys.argv[1], 'a').write(' edited @a.txt')"
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))
    async with open_repl(ScriptedModel()) as (terminal, chat):
        await terminal.type_keys("draft" + F4, "edited")
        await terminal.type_keys("\r", ANSWERED)
    assert (chat.turn.question, chat.turn.attachments) == ("draft edited @a.txt", ())


async def test_unsafe_text_is_escaped_in_errors_answers_and_reopened_sessions():
    unsafe_text = "a [/x] b [/] \x1b]0;title\a"
    model = ScriptedModel(
        open=[ModelError(unsafe_text), build_profile_reply(kind="text")],
        work=[f"{unsafe_text} $x^2$"],
    )
    async with open_repl(model) as (first, chat):
        await first.type_keys(wrap_as_paste(unsafe_text) + "\r", "! a [/x] b [/] ␛]0;title␇")
        await first.type_keys("/retry\r", "␇ x²")
    async with open_repl(model, chat.state.id) as (second, _):
        assert second.getvalue().count("a [/x] b [/] ␛]0;title␇") == 3
    assert "\x1b]0;" not in first.getvalue() + second.getvalue()


@pytest.mark.parametrize("no_color", ["", "1"])
async def test_no_color_is_honoured(monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    async with open_repl(ScriptedModel(work=["FINAL ANSWER: `42`"])) as (terminal, _):
        await terminal.type_keys("6 * 7?\r", ANSWERED)
    assert bool(re.search(r"\x1b\[(\d+;)*3\d[;m]", terminal.getvalue())) != bool(no_color)
