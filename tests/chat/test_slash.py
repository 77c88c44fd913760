import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import CdsError
from cds_tui.chat import slash
from cds_tui.repl import keys as repl_keys
from cds_tui.screen import keys as screen_keys

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "steering.md"


@pytest.mark.parametrize("line", ["/usr/bin is full", "/tmp is full", "// why", "/* c */", " /stop", "/2 is half"])
def test_text_that_starts_with_a_slash_is_not_always_a_command(line):
    assert slash.parse_command(line) is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/pasue", "Did you mean /pause?"),
        ("/exit", "Did you mean /quit?"),
        ("/hint ", "Write it as /hint TEXT"),
        ("/stop the train", "takes no argument"),
    ],
)
def test_a_malformed_command_suggests_the_correct_form(line, expected):
    with pytest.raises(CdsError, match=re.escape(expected)):
        slash.parse_command(line)


@given(st.text(min_size=1).filter(str.strip))
def test_an_argument_is_parsed_verbatim(text):
    assert slash.parse_command(f"/HINT {text}") == (slash.COMMANDS["hint"], text.strip())


@given(st.sampled_from(["", "/", "/attach ", "/mode ", "see @", '@"~']), st.text())
def test_any_line_is_read_and_completed(start, rest):
    line = start + rest
    with suppress(CdsError):
        slash.parse_command(line)
    assert all(0 <= completion.start <= len(line) for completion in slash.complete_line(line, lambda name: [("x", "")]))


def test_commands_and_paths_are_completed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my notes.txt", ".mine"):
        (tmp_path / name).touch()

    def complete_lines(line):
        return [line[: completion.start] + completion.text for completion in slash.complete_line(line)]

    assert complete_lines("/mo") == ["/mode ", "/model "]
    assert complete_lines("Read @m") == ['Read @"my notes.txt"']
    assert complete_lines("/attach ") == ["/attach my notes.txt"]


def test_the_command_registry_loads_without_the_engine():
    code = "import sys, cds_tui.chat.slash, cds_tui.views.reports, cds_tui.chat.history"
    code += "; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manual_lists_every_command_and_key():
    page = MANUAL_PATH.read_text().replace("\\|", "|")
    listed = re.findall(r"^\| `(/.*)` \| (.*) \|$", page.partition("## Commands")[2], re.MULTILINE)
    assert listed == [(command.usage, command.summary) for command in slash.COMMANDS.values()]
    for action, key in screen_keys.DEFAULT_KEYS.items():
        assert f"| `{action}` | {key} | {repl_keys.DEFAULT_KEYS.get(action, '')}" in page
