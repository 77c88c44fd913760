import json
import os
import pty
import signal
import subprocess
import sys
from itertools import repeat

import pytest

from cds_engine import DIMENSIONS, list_sessions, load_session
from cds_tui.cli import main
from tests.call_names import classify_http_call
from tests.cli.conftest import ANSWER, COMMAND, run_cds
from tests.fake_servers import FakeServer, Reply, TokenCounts, script_replies
from tests.scripted import Script, build_profile_reply, build_unsolved_review


def get_last_prompt(server):
    return "\n".join(text for _, text in server.calls[-1].messages)


def test_the_answer_is_alone_on_stdout_and_progress_on_stderr(server):
    result = run_cds("ask", "What is", "6 * 7?")
    assert (result.exit_code, result.stdout) == (0, ANSWER + "\n")
    assert "Six sevens" in result.stderr
    assert "solved in 1 round" in result.stderr
    assert "What is 6 * 7?" in get_last_prompt(server)
    assert run_cds("ask", "--quiet", "6 * 7?").stderr == ""


def test_json_has_the_documented_keys(server):
    value = json.loads(run_cds("ask", "--json", "6 * 7?").stdout)
    assert (value["answer"], value["short_answer"], value["status"], value["rounds"]) == (ANSWER, "42", "solved", 1)
    assert set(value["profile"]) == set(DIMENSIONS)
    assert value["session"] == list_sessions()[0].id
    assert {"evidence", "seconds"} <= set(value)
    usage = {"calls": 4, "fresh_input": 400, "cached_input": 0, "output": 80, "cost": None}
    assert usage.items() <= value["usage"].items()


def test_events_are_a_session_file(server, tmp_path):
    (tmp_path / "copy.jsonl").write_text(run_cds("ask", "--events", "6 * 7?").stdout)
    assert load_session(tmp_path / "copy.jsonl").state == load_session("last").state


def test_run_options_precede_or_follow_the_subcommand_and_the_last_applies(server):
    with FakeServer("openai", "Other.") as other:
        result = run_cds(
            "--method", "cot", "--model", "mine", "ask", "hi", "--api-base", other.url, "--method", "direct"
        )
    assert (result.stdout, other.calls[0].model, server.calls) == ("Other.\n", "mine", [])
    assert load_session("last").state.turn.settings.method == "direct"


def test_verify_seeks_evidence_and_the_summary_names_it(server):
    result = run_cds("ask", "6 * 7?", "--verify", "auto", "--json")
    assert json.loads(result.stdout)["evidence"] == "checked"
    assert "A program gives 42." in result.stderr


def test_the_config_file_configures_the_run(server, write_config, monkeypatch):
    monkeypatch.delenv("CDS_MODEL")
    monkeypatch.setenv("JUDGE_KEY", "secret")
    with FakeServer("openai", Script(), key="secret") as judge:
        write_config(
            'model = "test"\nmode = "step"\ninstructions = "Be terse."\n[roles]\nevaluator = "judge"\n'
            f'[models.judge]\napi_base = "{judge.url}"\nkey_variable = "JUDGE_KEY"'
        )
        assert run_cds("ask", "6 * 7?").stdout == ANSWER + "\n"
    assert (len(server.calls), len(judge.calls)) == (3, 1)
    assert "Be terse." in server.calls[0].system
    assert "authorization" not in server.calls[0].headers


def test_a_local_server_gets_its_own_key(monkeypatch):
    with FakeServer(key="own") as local:
        monkeypatch.setenv("HOSTED_VLLM_API_BASE", local.url)
        monkeypatch.setenv("HOSTED_VLLM_API_KEY", "own")
        monkeypatch.setenv("CDS_API_KEY", "another")
        assert run_cds("ask", "hi", "--model", "hosted_vllm/test", "--method", "direct").stdout == "Hello.\n"


def test_text_stays_text(server):
    server.script = "a [/x] b [/] 2*3*4 **bold** \x1b]0;title\x07"
    result = run_cds("ask", "--method", "direct", "a [/x] b [/] \x1b[2J")
    assert result.stdout == "a [/x] b [/] 2*3*4 **bold** ␛]0;title␇\n"
    for arguments in (["sessions"], ["replay", "last"], ["compare", "last", "last"]):
        assert "a [/x] b [/] ␛[2J" in run_cds(*arguments).stdout
    assert json.loads(run_cds("resume", "last", "--json").stdout)["answer"] == server.script


def test_piped_input_and_files_join_the_question(server, tmp_path):
    (tmp_path / "notes.txt").write_text("from the file")
    (tmp_path / "private.txt").write_text("not for the model")
    run_cds("ask", "Sum up", "--attach", tmp_path / "notes.txt", input=f"from the pipe @{tmp_path}/private.txt")
    assert all(part in get_last_prompt(server) for part in ("Sum up", "from the file", "from the pipe"))
    assert "not for the model" not in get_last_prompt(server)
    run_cds("ask", input=b"\xef\xbb\xbfOnly piped\n")
    assert load_session("last").state.turn.question == "Only piped"


def test_continue_follows_up_with_the_sessions_method(server):
    server.script = script_replies("Paris.", "About two million.")
    run_cds("ask", "--method", "direct", "The capital of France?")
    assert run_cds("ask", "--continue", "How many live there?").stdout == "About two million.\n"
    assert "Paris." in get_last_prompt(server)
    assert [saved.turns for saved in list_sessions()] == [2]


@pytest.mark.parametrize(
    ("flag", "value", "status"), [("--max-tokens", 100_000, "budget"), ("--max-rounds", 1, "max_rounds")]
)
def test_a_limit_gives_an_answer_that_is_marked(server, flag, value, status):
    server.script = Script(review=[Reply(build_unsolved_review(), usage=TokenCounts(output=100_000))])
    result = run_cds("ask", "-q", "--json", flag, value, "6 * 7?")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (0, status)
    assert "best answer so far" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["ask"], "no question"),
        (["ask", " "], "no question"),
        (["ask", "hi", "--method", "cds-papr"], "Did you mean 'cds-paper'?"),
        (["ask", "hi", "--json", "--max-rounds", "0"], "--max-rounds"),
        (["--max-cost", "nan", "ask", "hi"], "--max-cost"),
        (["ask", "hi", "--timeout", "soon"], "--timeout"),
        (["ask", "hi", "--reasoning", "lots"], "--reasoning"),
        (["ask", "hi", "--model", " "], "--model"),
        (["ask", "hi", "--api-base", "localhost"], "must be a URL"),
        (["ask", "hi", "--model", "local", "--api-base", "http://127.0.0.1:1"], "takes no api_base"),
        (["ask", "hi", "--json", "--events"], "one of"),
        (["ask", "hi", "--\x1b[2J"], "No such option"),
        (["resume", "last", "--hint", " "], "--hint"),
        (["resume", "last", "--screen", "--json"], "--screen"),
        (["fork", "last", "--round", "-1"], "--round"),
        (["export", "last", "--format", "doc"], "--format"),
        (["repl", "--method", "x"], "no method"),
        (["sesions"], "No such command"),
        ([], "needs a terminal"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(server, arguments, expected):
    result = run_cds(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n"), server.calls) == (2, "", 1, [])
    assert expected in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "piped", "expected"),
    [
        (["--attach", "absent.txt"], "", "absent.txt"),
        (["--continue"], "", "no saved"),
        ([], bytes(range(256)), "binary"),
    ],
)
def test_a_failure_before_the_run_still_prints_json(server, arguments, piped, expected):
    result = run_cds("ask", "hi", "--json", *arguments, input=piped)
    value = json.loads(result.stdout)
    assert (result.exit_code, value["status"], value["session"], value["usage"]["calls"]) == (1, "error", None, 0)
    assert expected in result.stderr


def test_an_unreachable_server_gives_a_one_line_error_and_saves_the_question(server):
    with FakeServer() as stopped_server:
        pass
    result = run_cds("ask", "-q", "--json", "--api-base", stopped_server.url, "hi")
    value = json.loads(result.stdout)
    assert (result.exit_code, value["status"], result.stderr.count("\n")) == (1, "error", 1)
    assert result.stderr.count(stopped_server.url) == 2
    assert f"cds resume {value['session']} --api-base" in result.stderr
    assert run_cds("resume", value["session"], "--api-base", server.url).stdout == ANSWER + "\n"


def test_a_rate_limit_is_shown_and_retried(server):
    server.script = script_replies(Reply(fault="rate_limit", retry_after=0.01), "Fine.")
    result = run_cds("ask", "--method", "direct", "hi")
    assert result.stdout == "Fine.\n"
    assert "retrying" in result.stderr


@pytest.mark.parametrize("reply", [Reply(thinking="Hm, well"), Reply("Ten chunks", fault="stall")])
def test_a_reply_that_is_no_answer_is_retried_and_then_reported(server, monkeypatch, reply):
    monkeypatch.setenv("CDS_RETRIES", "1")
    server.script = reply
    result = run_cds("ask", "--method", "direct", "--timeout", 0.3 if reply.fault else 60, "hi")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "try 2 of 2" in result.stderr
    assert "Resume with" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_session_and_prints_the_resume_command(server, launch_cds, number):
    server.script = Script(work=[Reply("Half a thought\n", fault="stall")])
    process = launch_cds("ask", "--json", "6 * 7?")
    next(line for line in process.stderr if "Half a thought" in line)
    process.send_signal(number)
    assert (process.wait(), json.loads(process.stdout.read())["status"]) == (130, "stopped")
    next(call for call in server.calls if classify_http_call(call) == "work").closed.wait()
    assert "Half a thought" in run_cds("export", "last").stdout
    assert run_cds(*process.stderr.read().partition("Resume with: cds ")[2].split()).stdout == ANSWER + "\n"
    assert [classify_http_call(call) for call in server.calls].count("open") == 1


@pytest.mark.parametrize("is_blocking", [True, False])
def test_an_idle_pipe_is_read_until_eof(server, launch_cds, is_blocking):
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, is_blocking)
    with os.fdopen(read_descriptor, "rb") as reader, os.fdopen(write_descriptor, "wb") as writer:
        process = launch_cds("ask", "Sum up", stdin=reader)
        assert "Waiting for standard input" in process.stderr.readline()
        writer.write(b"late news")
    assert process.wait() == 0
    assert "late news" in get_last_prompt(server)


def test_a_piped_question_keeps_its_indentation(server):
    run_cds("ask", input="\n    x = 1\n    y = 2\n")
    assert load_session("last").state.turn.question == "    x = 1\n    y = 2"


def test_a_piped_answer_keeps_crlf_and_escapes_other_control_characters(server):
    server.script = script_replies("a\r\n  b\rc\x1b[2J\r\nd")
    assert run_cds("ask", "-q", "--method", "direct", "hi").stdout_bytes.decode() == "a\r\n  b␍c␛[2J\r\nd\n"


def test_an_endless_pipe_is_refused(server, launch_cds):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as producer:
        process = launch_cds("ask", "Sum up", stdin=producer.stdout)
        expected_error = "cds: Cannot attach standard input: it is over the limit of 200 MB for a file.\n"
        assert (process.stderr.read(), process.wait()) == (expected_error, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_piped_text_is_read_as_a_file_is(server, encoding):
    run_cds("ask", input="Is ½ < 1?".encode(encoding))
    assert load_session("last").state.turn.question == "Is ½ < 1?"


@pytest.mark.parametrize("arguments", [["ask", "-q", "hi"], ["export", "last"], ["replay", "last"], ["sessions"]])
def test_an_unencodable_character_is_escaped(server, launch_cds, arguments):
    server.script = Script(open=repeat(build_profile_reply(kind="text")), untemplated=repeat("42 ≠ 41, plainly."))
    run_cds("ask", "Is 42 ≠ 41, plainly?")
    process = launch_cds(*arguments, env={**os.environ, "PYTHONIOENCODING": "latin-1"})
    assert (rb"42 \u2260 41, plainly" in process.stdout.buffer.read(), process.wait()) == (True, 0)


@pytest.mark.parametrize("arguments", [["ask", "-q", "hi"], ["ask", "-q", "--events", "hi"], ["export", "last"]])
def test_a_broken_pipe_prints_no_error(server, launch_cds, arguments):
    run_cds("ask", "hi")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = launch_cds(*arguments, stdout=write_descriptor)
    os.close(write_descriptor)
    assert (process.stderr.read(), process.wait()) == ("", 1)


def test_the_answer_is_rendered_on_a_terminal(server, launch_cds):
    server.script = "It is **so**."
    master, slave = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    assert launch_cds("ask", "--method", "direct", "hi", stdout=slave, env=environment).wait() == 0
    assert b"\x1b[1mso" in os.read(master, 1000)
    os.close(master)
    os.close(slave)


def list_imported_packages(*arguments):
    report = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        input="",
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.stderr.splitlines()}


def test_commands_load_only_what_they_need(server):
    heavy = {"litellm", "textual", "rich", "prompt_toolkit", "numpy", "sympy"}
    assert not list_imported_packages("ask", "-q", "hi") & heavy
    for flag in ("--help", "--version"):
        assert not list_imported_packages(flag) & {*heavy, "cds_engine", "pydantic", "httpx", "asyncio", "platformdirs"}


@pytest.mark.parametrize("command", list(main.commands))
def test_every_command_has_help(command):
    assert run_cds(command, "-h").stdout.startswith(f"Usage: cds {command}")
