"""`cds serve` as a process, with the official client."""

import signal
import socket
import subprocess
import sys

import openai
import pytest

from cds_engine import list_sessions, load_session
from tests.fake_servers import FakeServer, Reply
from tests.real_model import real_model_id  # noqa: F401
from tests.server.harness import CDS, build_user_message, start_server_process


def build_model_flags(upstream):
    return "--model", "openai/test", "--api-base", upstream.url


def test_the_official_client_works_and_api_keys_are_not_forwarded(monkeypatch):
    monkeypatch.setenv("CDS_API_KEY", "upstream-key")
    monkeypatch.setenv("CDS_SERVE_TOKEN", "client-token")
    with (
        FakeServer(script="It is 42.", key="upstream-key") as upstream,
        start_server_process(*build_model_flags(upstream)) as (_, url),
    ):
        client = openai.OpenAI(base_url=url, api_key="client-token")
        assert "cds" in [model.id for model in client.models.list()]
        with client.chat.completions.stream(model="direct", messages=[build_user_message("6 * 7?")]) as stream:
            assert stream.get_final_completion().choices[0].message.content == "It is 42."
        with pytest.raises(openai.BadRequestError, match="'n' is not supported"):
            client.chat.completions.create(model="direct", messages=[build_user_message("6 * 7?")], n=2)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="upstream-key").models.list()
    assert "client-token" not in repr(upstream.requests) + load_session(list_sessions()[0].path).path.read_text()


@pytest.mark.parametrize(
    ("signal_number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGHUP, -signal.SIGTERM)],
)
def test_a_signal_stops_and_saves_runs_and_notifies_clients(signal_number, status):
    with (
        FakeServer(script=Reply("Thinking", fault="stall")) as upstream,
        start_server_process(*build_model_flags(upstream)) as (process, url),
    ):
        client = openai.OpenAI(base_url=url, api_key="none")
        stream = client.chat.completions.create(model="direct", messages=[build_user_message("6 * 7?")], stream=True)
        process.send_signal(signal_number)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert process.wait() == status
        assert "Traceback" not in process.log.result()
    turn = load_session(list_sessions()[0].path).state.turn
    assert (turn.outcome.status, turn.get_chunks()[0].text) == ("stopped", "Thinking")


def get_startup_error(*options, command=CDS):
    # If the check under test fails, this missing model still exits before any request is served.
    model = ["--model", "local/./absent.gguf"] * ("--model" not in options)
    process = subprocess.run([*command, "serve", *model, *options], capture_output=True, text=True, timeout=120)
    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    return line


def test_a_port_in_use_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "already in use" in get_startup_error("--port", str(occupied_socket.getsockname()[1]))


def test_a_non_loopback_host_requires_a_token():
    assert "CDS_SERVE_TOKEN" in get_startup_error("--host", "0.0.0.0", "--port", "0")


def test_the_token_may_not_be_the_models_key(monkeypatch):
    monkeypatch.setenv("CDS_API_KEY", "same")
    monkeypatch.setenv("CDS_SERVE_TOKEN", "same")
    with FakeServer() as upstream:
        assert "must differ from CDS_API_KEY" in get_startup_error("--port", "0", *build_model_flags(upstream))


def test_a_wildcard_origin_is_rejected():
    assert "not an origin" in get_startup_error("--port", "0", "--allow-origin", "*")


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['uvicorn'] = None; from cds_tui.cli import main; main()"
    assert ".[serve]" in get_startup_error(command=[sys.executable, "-c", program])


@pytest.mark.real_model
def test_the_embedded_model_is_served_and_respects_max_tokens(real_model_id):  # noqa: F811
    with start_server_process("--model", real_model_id) as (_, url):
        completions = openai.OpenAI(base_url=url, api_key="none").chat.completions
        reply = completions.create(model="direct", messages=[build_user_message("Write a long story.")], max_tokens=8)
    assert reply.choices[0].message.content
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 8)
