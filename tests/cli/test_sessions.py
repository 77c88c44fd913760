import json
import subprocess

import pytest

from cds_engine import list_sessions, load_session
from cds_tui.export import FORMATS
from tests.cli.conftest import ANSWER, run_cds
from tests.fake_servers import FakeServer, Reply
from tests.scripted import Script, build_comparison_reply, build_direct_script, build_unsolved_review


@pytest.fixture
def saved(server):
    """A session of two rounds."""
    server.script = Script(work=["First, count the sevens."], review=[build_unsolved_review()])
    run_cds("ask", "What is 6 * 7?")
    return load_session("last")


def test_sessions_are_listed_searched_renamed_and_deleted(saved):
    run_cds("ask", "Another matter")
    listed = json.loads(run_cds("sessions", "--json").stdout)
    assert [listing["title"] for listing in listed] == ["Another matter", "What is 6 * 7?"]
    assert (listed[1]["id"], listed[1]["path"]) == (saved.state.id, str(saved.path))
    run_cds("rename", saved.state.id[:6], "Times", "tables")
    (line,) = run_cds("sessions", "TABLES").stdout.splitlines()
    assert line.startswith(saved.state.id)
    assert run_cds("delete", saved.path).exit_code == 0
    assert run_cds("sessions", "tables", "--json").stdout == "[]\n"
    assert len(list_sessions()) == 1


def test_replay_prints_the_run_with_no_model(saved, server):
    calls, output = len(server.calls), run_cds("replay", "last").stdout
    assert output.index("What is 6 * 7?") < output.index("count the sevens") < output.rindex(ANSWER)
    assert len(server.calls) == calls


def test_a_fork_is_independent_of_its_parent(saved, server):
    before, calls = saved.path.read_bytes(), len(server.calls)
    fork = json.loads(run_cds("fork", "last", "--round", 1, "--turn", 1, "--json").stdout)
    assert (fork["title"], len(load_session(fork["path"]).state.turn.rounds)) == ("What is 6 * 7?", 1)
    assert len(server.calls) == calls
    server.script = Script(work=["FINAL ANSWER: Forty-two, by adding."], compare=[build_comparison_reply(same=True)])
    assert "Forty-two" in run_cds("resume", fork["id"], "--hint", "Add them instead").stdout
    assert "Add them instead" in server.calls[calls].last
    assert "Forty-two" in run_cds("compare", saved.state.id, fork["id"]).stdout
    assert saved.path.read_bytes() == before
    assert load_session(run_cds("fork", saved.path).stdout.strip()).state.parent.id == saved.state.id
    assert "choose from 0 to 2" in run_cds("fork", saved.path, "--round", 9).stderr


def test_resuming_a_solved_session_makes_no_call(saved, server):
    calls = len(server.calls)
    assert (run_cds("resume", "last").stdout, len(server.calls)) == (ANSWER + "\n", calls)


def test_resume_keeps_the_model_and_sends_an_api_key_only_to_a_configured_url(server, monkeypatch, write_config):
    monkeypatch.setenv("CDS_API_KEY", "secret")
    with FakeServer("openai", Reply(fault="quota")) as other:
        run_cds("ask", "hi", "--model", "theirs", "--api-base", other.url, "--method", "direct")

        def get_sent_api_key(*flags):
            assert run_cds("resume", "last", *flags).exit_code == 1
            return other.calls.pop().headers.get("authorization")

        assert get_sent_api_key() is None
        assert get_sent_api_key("--model", "openai/theirs") is None
        assert get_sent_api_key("--api-base", other.url) == "Bearer secret"
        write_config(f'[models.theirs]\napi_base = "{other.url}"\nkey_variable = "THEIR_KEY"')
        monkeypatch.setenv("THEIR_KEY", "own")
        assert get_sent_api_key() == "Bearer own"
    assert server.calls == []
    server.script = build_direct_script()
    assert run_cds("resume", "last", "--model", "test").exit_code == 0
    assert len(server.calls) == 1


def test_a_truncated_session_opens_repeatedly(saved):
    saved.path.write_bytes(saved.path.read_bytes()[:-20])
    for arguments in (["resume", "last"], ["ask", "--continue", "Again?"], ["resume", "last"]):
        assert run_cds(*arguments).stdout == ANSWER + "\n"
    assert load_session(saved.path).corruption_error is None


@pytest.mark.parametrize("command", ["replay", "export", "fork", "resume"])
def test_corruption_is_reported_and_earlier_events_load(saved, command):
    lines = saved.path.read_text().splitlines(keepends=True)
    corrupt_text = "".join([*lines[:-3], "not JSON\n", *lines[-2:]])
    saved.path.write_text(corrupt_text)
    result = run_cds(command, "last")
    assert (result.exit_code, saved.path.read_text()) == (0, corrupt_text)
    assert result.stdout
    assert f"corrupt at line {len(lines) - 2}" in result.stderr


@pytest.mark.parametrize("command", ["replay", "export", "fork", "resume", "delete"])
def test_an_unknown_id_or_a_foreign_file_gives_a_one_line_error(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for reference in ("last", "abc", tmp_path / "notes.txt", tmp_path / "absent.jsonl", tmp_path, "~nobody-at-all/x"):
        result = run_cds(command, reference)
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert "Unexpected" not in result.stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_export_prints_or_writes_but_never_overwrites(saved, tmp_path):
    printed = {format: run_cds("export", "last", "--format", format).stdout for format in FORMATS}
    assert all("count the sevens" in text for text in printed.values())
    assert run_cds("export", "last").stdout == printed["markdown"]
    assert run_cds("export", "last", "--output", tmp_path / "out.json").exit_code == 0
    again = run_cds("export", "last", "--format", "html", "--output", tmp_path / "out.json")
    assert (again.exit_code, (tmp_path / "out.json").read_text()) == (1, printed["json"])


def test_resume_opens_a_session_in_the_repl(saved, launch_cds):
    process = launch_cds("resume", "last", "--repl", stdin=subprocess.PIPE)
    output, _ = process.communicate("And twice that?\n")
    assert (process.returncode, saved.state.id in output) == (0, True)
    assert [turn.question for turn in load_session(saved.path).state.turns] == ["What is 6 * 7?", "And twice that?"]
    assert run_cds("resume", "last", "--repl", "--screen").exit_code == 2
