"""HostedModel with the real litellm against the fake servers."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine.core.messages import Message
from cds_engine.core.model_spec import ModelSpec, Prices
from cds_engine.core.usage import Usage
from cds_engine.models.base import End, ModelError, Request, Text, Thought
from cds_engine.models.hosted import HostedModel
from cds_engine.models.hosted.response_inspector import ResponseInspector
from tests.fake_servers import FakeServer, HttpResponse, Reply, Signal, TokenCounts, script_replies
lazy from cds_engine.models.hosted import litellm_adapter

KEY = "the-right-key"
GPT, CLAUDE, GEMINI = "openai/gpt-6.1-sol", "anthropic/claude-sonnet-5-5", "gemini/gemini-3.8-flash"
QWEN, DEEPSEEK, OPENROUTER = "ollama/qwen3", "deepseek/deepseek-flash", "openrouter/anthropic/claude-sonnet-5.5"
FORMAT_BY_PREFIX = {"anthropic": "anthropic", "gemini": "gemini", "ollama": "ollama", "ollama_chat": "ollama"}
DEFAULT_REQUEST = Request([Message("system", "Be exact."), Message("user", "2 + 2?")], max_tokens=1000)
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}

pytestmark = pytest.mark.filterwarnings("ignore:::litellm", "ignore:.*ReadOnly")
parametrize_routes = pytest.mark.parametrize("name", [GPT, CLAUDE, GEMINI, QWEN, DEEPSEEK, OPENROUTER])
parametrize_formats = pytest.mark.parametrize("name", [GPT, CLAUDE, GEMINI, QWEN])


@pytest.fixture
async def create_model_and_server(monkeypatch):
    """Yield a factory of (model, fake server). Provider environment variables point at the server."""
    async with AsyncExitStack() as stack:

        def create_pair(name, script="4", *, key=KEY, pages=None, use_api_base=False, **spec):
            prefix = name.split("/")[0]
            server = stack.enter_context(
                FakeServer(FORMAT_BY_PREFIX.get(prefix, "openai"), script, key=key, pages=pages)
            )
            env_prefix = prefix.removesuffix("_chat").upper()
            monkeypatch.setenv(f"{env_prefix}_API_KEY", KEY)
            monkeypatch.setenv(f"{env_prefix}_API_BASE", server.url)
            model = HostedModel(ModelSpec(id=name, api_base=server.url if use_api_base else None, **spec))
            stack.push_async_callback(model.close)
            return model, server

        yield create_pair


async def collect_pieces(model, request=DEFAULT_REQUEST, **changes):
    await model.prepare(lambda loading: None)
    return [piece async for piece in model.stream(replace(request, **changes))]


async def capture_error(model, **changes):
    with pytest.raises(ModelError) as exc_info:
        await collect_pieces(model, **changes)
    line = str(exc_info.value)
    assert line.isprintable() and not any(fragment in line for fragment in ("{", "<", "litellm.", "Exception", KEY)), (
        line
    )
    return exc_info.value


def join_text(pieces, kind=Text):
    return "".join(piece.text for piece in pieces if isinstance(piece, kind))


@parametrize_routes
async def test_streams_complete_reply(create_model_and_server, name):
    text = 'It is 4 — "finish_reason": "x", "error": {}'
    model, server = create_model_and_server(
        name, Reply(text, thinking="hm " * 50, usage=TokenCounts(input=100, output=70))
    )
    pieces = await collect_pieces(model, temperature=0.2, seed=2**40, schema=SCHEMA)
    assert (join_text(pieces), join_text(pieces, Thought)) == (text, "hm " * 50)
    end = pieces[-1]
    assert (end.reason, end.usage.fresh_input, end.usage.output, end.usage.thinking) == ("stop", 100, 70, 0)
    [call] = server.calls
    assert (call.system, call.messages, call.max_tokens) == ("Be exact.", [("user", "2 + 2?")], 1000)
    assert call.schema == (SCHEMA if name == QWEN else None)


@parametrize_routes
async def test_missing_usage_is_none(create_model_and_server, name):
    model, _ = create_model_and_server(name, Reply("It is 4", usage=None))
    assert (await collect_pieces(model))[-1] == End("stop", None)


@parametrize_routes
@pytest.mark.parametrize("text", ["", "It is"])
async def test_length_and_refusal_finish_reasons_are_reported(create_model_and_server, name, text):
    model, _ = create_model_and_server(
        name, script_replies(Reply(text, finish="length"), Reply(text, finish="refused"))
    )
    assert (await collect_pieces(model))[-1].reason == "length"
    assert (await collect_pieces(model))[-1].reason == ("stop" if name == QWEN else "refused")


@parametrize_routes
@pytest.mark.parametrize(
    ("reply", "kind", "expected_message"),
    [
        (Reply(fault="rate_limit", retry_after=7), "passing", "reported a rate limit"),
        (Reply(fault="overloaded"), "passing", "failed to answer"),
        (Reply(fault="server_error"), "passing", "HTTP 500"),
        (Reply(fault="quota"), "lasting", "change model"),
        (Reply(fault="wrong_key"), "lasting", "rejected the API key"),
        (Reply(fault="not_found"), "lasting", "no such model"),
        (Reply(fault="overflow"), "overflow", "too long"),
        (Reply("It is", fault="cut"), "passing", "before it was complete"),
        (Reply("It is", fault="no_finish"), "passing", "before it was complete"),
        (Reply("It is", fault="half_event"), "passing", "before it was complete"),
        (Reply("It is", fault="error_event"), "passing", "failed to answer"),
        (Reply("It is", finish="failed"), "passing", "ended with"),
        (Reply(fault="empty"), "passing", "was empty"),
        (Reply(fault="html"), "passing", "Sign in"),
        (Reply(fault="json_error"), "passing", "failed to answer"),
    ],
    ids=lambda value: str(value.fault or value.finish) if isinstance(value, Reply) else "",
)
async def test_faults_are_classified_without_retry(create_model_and_server, name, reply, kind, expected_message):
    model, server = create_model_and_server(name, reply)
    error = await capture_error(model)
    assert (error.kind, error.retry_after, len(server.calls)) == (kind, reply.retry_after, 1)
    assert expected_message in str(error)


@parametrize_formats
async def test_unreachable_server_error_includes_url(name):
    with FakeServer() as server:
        pass
    error = await capture_error(HostedModel(ModelSpec(id=name, api_base=server.url)))
    assert error.kind == "passing" and server.root in str(error)


@parametrize_routes
@pytest.mark.parametrize(
    "reply", [Reply("a b c", fault="stall"), Reply(initial_delay=Signal())], ids=["stall", "no_headers"]
)
async def test_cancelling_closes_the_socket(create_model_and_server, name, reply):
    model, server = create_model_and_server(name, reply)
    task = asyncio.create_task(collect_pieces(model))
    await server.get_arrival_signal()
    await server.calls[0].stalled
    task.cancel()
    await server.calls[0].closed
    with pytest.raises(asyncio.CancelledError):
        await task


@parametrize_routes
async def test_closing_the_stream_closes_the_socket(create_model_and_server, name):
    model, server = create_model_and_server(name, Reply("a b c", fault="stall"))
    async with aclosing(model.stream(DEFAULT_REQUEST)) as pieces:
        assert await anext(pieces) == Text("a")
    await server.calls[0].closed


@parametrize_formats
async def test_long_repetitive_reply_is_complete_and_yields_to_event_loop(create_model_and_server, name):
    model, _ = create_model_and_server(name, Reply(["0, 0"] * 300, usage=TokenCounts(input=90, output=300)))
    loop, pieces, loop_iterations = asyncio.get_running_loop(), [], []
    async for piece in model.stream(DEFAULT_REQUEST):
        assert len(loop_iterations) == len(pieces)
        pieces.append(piece)
        loop.call_soon(loop_iterations.append, None)
    assert join_text(pieces) == "0, 0" * 300
    assert (pieces[-1].usage.fresh_input, pieces[-1].usage.output) == (90, 300)


async def test_200_concurrent_streams_are_isolated(create_model_and_server):
    gate = Signal()
    model, server = create_model_and_server(
        GEMINI, lambda call: Reply(call.last, gates={0: gate}, finish=call.last.split()[0])
    )
    questions = [f"{('stop', 'length')[number % 2]} {number}" for number in range(200)]
    replies = asyncio.gather(*(collect_pieces(model, messages=[Message("user", question)]) for question in questions))
    await server.get_arrival_signal(200)
    gate.set()
    assert [(join_text(pieces), pieces[-1].reason) for pieces in await replies] == [
        (q, q.split()[0]) for q in questions
    ]


@pytest.mark.parametrize(("name", "cache_write_tokens"), [(CLAUDE, 100), (GPT, 100), (GEMINI, 0)])
async def test_cache_reads_and_writes_are_priced(create_model_and_server, name, cache_write_tokens):
    model, _ = create_model_and_server(
        name,
        Reply("4", usage=TokenCounts(input=1000, output=50, cached=800, cache_write=cache_write_tokens, thinking=30)),
    )
    usage = (await collect_pieces(model))[-1].usage
    assert (usage.fresh_input, usage.cached_input, usage.output) == (200, 800, 50)
    assert usage.thinking == (0 if name == CLAUDE else 30)
    prices = litellm_adapter.get_price_entry(*name.split("/", 1))
    fresh, cached = prices["input_cost_per_token"], prices["cache_read_input_token_cost"]
    cost_without_writes = 200 * fresh + 800 * cached + 50 * prices["output_cost_per_token"]
    assert 0 < cached < fresh
    assert usage.cost == pytest.approx(cost_without_writes + cache_write_tokens * 0.25 * fresh)
    assert model.price(usage) == pytest.approx(cost_without_writes)
    assert model.context_window > 900_000 and model.max_output == 32_768


@pytest.mark.parametrize(
    ("name", "cost"),
    [("anthropic/claude-sonnet-5-99", None), ("openrouter/a/b", None), ("ollama/a:cloud", None), (QWEN, 0)],
)
async def test_an_unknown_price_is_not_zero(create_model_and_server, name, cost):
    model, _ = create_model_and_server(name)
    assert (await collect_pieces(model))[-1].usage.cost == cost
    assert model.price(Usage(output=5)) == cost


async def test_openrouter_reported_cost_is_used(create_model_and_server):
    choices = [{"index": 0, "delta": {"content": "4"}, "finish_reason": "stop"}]
    event = {"id": "1", "created": 1, "model": "a/b", "choices": choices}
    event["usage"] = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost": 2.5e-05}
    body = f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"
    model, _ = create_model_and_server(
        "openrouter/a/b", Reply(fault=HttpResponse(200, body, {"Content-Type": "text/event-stream"}))
    )
    assert (await collect_pieces(model))[-1].usage.cost == 2.5e-05


async def test_the_settings_override_the_price_map(create_model_and_server):
    reply = Reply("4", usage=TokenCounts(input=100, output=20, cache_write=40))
    model, server = create_model_and_server(
        CLAUDE, reply, prices=Prices(input=1e6, output=2e6), context_window=5000, max_output=300
    )
    assert (await collect_pieces(model))[-1].usage.cost == pytest.approx(60 + 40 * 1.25 + 20 * 2)
    assert (model.context_window, server.calls[0].max_tokens) == (5000, 300)


def get_thinking_setting(call):
    body = call.body
    gemini = body.get("generationConfig", {}).get("thinkingConfig", {})
    thinking = body.get("thinking", {})
    settings = [
        body.get("think"),
        gemini.get("thinkingLevel", gemini.get("thinkingBudget", gemini.get("includeThoughts"))),
        body.get("reasoning_effort"),
        body.get("output_config", {}).get("effort"),
        thinking.get("budget_tokens", thinking.get("type")),
    ]
    return next((setting for setting in settings if setting is not None), None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (GPT, [None, "low", "low", "high"]),
        ("openai/gpt-6-luna", [None, "none", "low", "high"]),
        ("openai/gpt-5.1", [None, None, None, "high"]),
        ("openai/gpt-4.1", [None, None, None, None]),
        ("anthropic/claude-opus-5-5", ["adaptive", "low", "low", "high"]),
        (CLAUDE, ["adaptive", "between_tools", "low", "high"]),
        ("anthropic/claude-haiku-5-5", ["adaptive", "disabled", "low", "high"]),
        ("anthropic/claude-sonnet-4-6", [None, None, None, "high"]),
        ("anthropic/claude-haiku-4-5", [None, None, None, 1500]),
        ("anthropic/claude-sonnet-5-99", [None, None, None, "high"]),
        (GEMINI, [True, "low", "low", "high"]),
        ("gemini/gemini-3.5-flash-lite", [None, None, None, "high"]),
        (DEEPSEEK, [None, "disabled", "low", "high"]),
        ("openrouter/anthropic/claude-haiku-4.5", [None, None, None, "high"]),
        (QWEN, [False, False, False, True]),
        ("ollama/gpt-oss:20b", ["medium", "low", "low", "high"]),
        ("ollama/llama3", [None, None, None, None]),
    ],
)
async def test_each_effort_is_one_that_the_model_accepts(create_model_and_server, name, expected):
    model, server = create_model_and_server(name)
    for reasoning in (None, "none", "low", "high"):
        await collect_pieces(model, reasoning=reasoning, temperature=1.2, seed=1, max_tokens=3000, schema=SCHEMA)
    assert [get_thinking_setting(call) for call in server.calls] == expected


async def test_thinking_budget_is_less_than_max_tokens(create_model_and_server):
    model, server = create_model_and_server("anthropic/claude-haiku-4-5", max_output=2500)
    await collect_pieces(model, reasoning="high", max_tokens=500)
    await collect_pieces(model, reasoning="high", max_tokens=9000)
    assert [get_thinking_setting(call) for call in server.calls] == [None, 1250]


async def test_rejected_parameter_is_omitted_from_later_requests(create_model_and_server):
    rejection = Reply(fault=HttpResponse(400, {"error": {"message": "Unsupported parameter: 'temperature'"}}))
    model, server = create_model_and_server("openrouter/a/b", lambda call: rejection if call.temperature else "4")
    assert (
        join_text(await collect_pieces(model, temperature=0.3))
        == join_text(await collect_pieces(model, temperature=0.4))
        == "4"
    )
    assert [call.temperature for call in server.calls] == [0.3, None, None]


@parametrize_formats
@pytest.mark.parametrize("roles", [["user", "assistant"], ["assistant", "user", "assistant"]])
async def test_fake_servers_reject_prefill(create_model_and_server, name, roles):
    model, _ = create_model_and_server(name)
    error = await capture_error(model, messages=[Message(role, "Hello") for role in roles])
    assert error.kind == "lasting" and "rejected the request" in str(error)


@parametrize_routes
async def test_cache_breakpoints_are_sent_only_to_claude(create_model_and_server, name):
    model, server = create_model_and_server(name)
    messages = list(DEFAULT_REQUEST.messages)
    await collect_pieces(model, messages=messages)
    for turn, grows in enumerate([True, True, True, True, False]):
        await collect_pieces(model, messages=messages, grows=grows)
        messages += [Message("assistant", "Yes. " * 2000), Message("user", f"Step {turn}")]
    marked = [
        [
            index
            for index, part in enumerate([*call.body.get("system", []), *call.body["messages"]])
            if "cache_control" in str(part)
        ]
        for call in server.calls
        if "cache_control" in str(call.body)
    ]
    assert marked == ([[0, 1], [0, 1, 3], [0, 3, 5], [0, 5, 7], [7]] if "claude" in name else [])
    assert len(server.requests) == 6 + (name == QWEN)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        (GPT, "OPENAI_API_KEY"),
        ("claude-haiku-4-5", "ANTHROPIC_API_KEY"),
        (GEMINI, "GEMINI_API_KEY"),
        (DEEPSEEK, "DEEPSEEK_API_KEY"),
        ("groq/some-model", "GROQ_API_KEY"),
        ("nobody/some-model", "No provider"),
    ],
)
async def test_a_missing_key_or_provider_fails_before_any_call(name, expected_message):
    with pytest.raises(ModelError, match=expected_message) as exc_info:
        await HostedModel(ModelSpec(id=name)).prepare(lambda loading: None)
    assert exc_info.value.kind == "lasting"


@parametrize_routes
@pytest.mark.parametrize("custom_key", ["", "key-for-this-address"])
async def test_custom_base_url_receives_only_its_configured_api_key(
    create_model_and_server, monkeypatch, name, custom_key
):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("MINE", custom_key)
    model, server = create_model_and_server(name, key=custom_key, use_api_base=True, key_variable="MINE")
    assert join_text(await collect_pieces(model)) == "4"
    assert KEY not in str(server.requests)


@pytest.mark.parametrize("name", ["lm_studio/a", "custom_openai/a", "llamafile/a"])
async def test_no_provider_falls_back_to_openai_url_or_api_key(monkeypatch, name):
    with FakeServer() as openai, FakeServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("LLAMAFILE_API_BASE", other.url)
        model = HostedModel(ModelSpec(id=name))
        await asyncio.gather(collect_pieces(model), return_exceptions=True)
        await model.close()
    assert not openai.requests and KEY not in str(other.requests)


@pytest.mark.parametrize("prefix", ["groq", "xai", "mistral", "together_ai", "cerebras"])
async def test_other_litellm_providers_stream_and_report_errors(create_model_and_server, monkeypatch, prefix):
    monkeypatch.setenv("CDS_API_KEY", KEY)
    model, _ = create_model_and_server(
        f"{prefix}/some-model", script_replies("It is 4", Reply("It", fault="no_finish")), use_api_base=True
    )
    assert join_text(await collect_pieces(model, reasoning="none")) == "It is 4"
    assert (await capture_error(model)).kind == "passing"


@parametrize_formats
async def test_loopback_skips_the_proxy_and_redirects_are_not_followed(create_model_and_server, monkeypatch, name):
    with FakeServer() as other_server:
        for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(variable, other_server.root)
        for variable in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        model, _ = create_model_and_server(
            name, script_replies("4", Reply(fault=HttpResponse(307, "", {"Location": other_server.url})))
        )
        assert join_text(await collect_pieces(model)) == "4"
        assert "redirects" in str(await capture_error(model))
    assert not other_server.requests


async def test_ollama_uses_constant_context_size_without_truncation(create_model_and_server):
    model, server = create_model_and_server("ollama_chat/llama3")
    await collect_pieces(model)
    error = await capture_error(model, messages=[Message("user", "word " * 20_000)])
    assert error.kind == "overflow"
    assert [call.body["options"]["num_ctx"] for call in server.calls] == [model.context_window] * 2 == [16_384] * 2
    assert [request.path for request in server.requests] == ["/api/show", "/api/chat", "/api/chat"]
    assert server.calls[0].body["shift"] is False


@pytest.mark.parametrize(("parameters", "trained", "window"), [("", 2048, 2048), ("num_ctx   40000", 99_999, 40_000)])
async def test_ollama_context_window_comes_from_model_info(create_model_and_server, parameters, trained, window):
    show_response = {"parameters": parameters, "model_info": {"general.architecture": "x", "x.context_length": trained}}
    model, _ = create_model_and_server("ollama/llama3", pages={"/api/show": show_response})
    await collect_pieces(model)
    assert model.context_window == window and model.max_output <= window // 2


async def test_ollama_think_tags_are_preserved(create_model_and_server):
    model, _ = create_model_and_server("ollama/llama3", Reply(["<think>", "a", "</think>", "b is a <think> tag"]))
    pieces = await collect_pieces(model)
    assert (join_text(pieces), join_text(pieces, Thought)) == ("<think>a</think>b is a <think> tag", "")


async def test_missing_ollama_model_error_suggests_pull(create_model_and_server):
    model, _ = create_model_and_server(
        QWEN, pages={"/api/show": HttpResponse(404, {"error": "model 'qwen3' not found"})}
    )
    assert "ollama pull qwen3" in str(await capture_error(model))


PROTOCOL_FRAGMENTS = st.sampled_from(
    ['"finish_reason": "stop"', '"error": {', '"refusal": "no"', '"cost": 1', "\n", "\\"]
)


@given(st.lists(PROTOCOL_FRAGMENTS | st.text()).map("".join), st.integers(1, 50))
async def test_inspector_is_unaffected_by_model_text_and_packet_size(text, size):
    events = [{"content": text, "finish_reason": None}, {"finish_reason": "length"}]
    body = "\n\n".join(f"data: {json.dumps(event, ensure_ascii=False)}" for event in events).encode()

    async def iter_packets():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    async def send(request):
        return httpx.Response(200, content=iter_packets())

    inspector = ResponseInspector(send)
    assert await (await inspector.forward_request(httpx.Request("POST", "http://localhost"))).aread() == body
    assert (inspector.finish_reason, inspector.error_event, inspector.is_refused, inspector.cost) == (
        "length",
        b"",
        False,
        None,
    )


SUBPROCESS_PROGRAM = """
import asyncio, logging, os, sys
from cds_engine.core.messages import Message
from cds_engine.models.base import ModelError, Request
from cds_engine.models.hosted import HostedModel
from cds_engine.core.model_spec import ModelSpec

async def main():
    model = HostedModel(ModelSpec(id=sys.argv[2], api_base=sys.argv[1]))
    assert "litellm" not in sys.modules
    for _ in range(2):
        try:
            print([piece async for piece in model.stream(Request([Message("user", "private")], 10))][0].text)
        except ModelError as error:
            print(error.kind)
    await model.close()
    assert "PLANTED" not in os.environ

logging.basicConfig(level=logging.WARNING)
asyncio.run(main())
"""


@pytest.mark.parametrize("name", [CLAUDE, GEMINI])
def test_litellm_prints_nothing_fetches_nothing_and_reads_no_dotenv(tmp_path, name):
    (tmp_path / ".env").write_text("PLANTED=1\n")
    with FakeServer(name.split("/")[0], script_replies("4", Reply(fault="overloaded"))) as server:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LITELLM_")}
        environment |= dict.fromkeys(("LITELLM_MODEL_COST_MAP_URL", "LITELLM_ANTHROPIC_BETA_HEADERS_URL"), server.url)
        command = [sys.executable, "-c", SUBPROCESS_PROGRAM, server.url, name]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr, result.returncode) == ("4\npassing\n", "", 0)
    assert server.requests == server.calls
