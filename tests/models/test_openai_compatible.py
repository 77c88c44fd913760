import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine.core.messages import Message
from cds_engine.core.model_spec import ModelSpec
from cds_engine.core.usage import Usage
from cds_engine.models import chat_completions
from cds_engine.models.base import End, ModelError, Request, Text, Thought
from cds_engine.models.openai_compatible import CompatibleModel, is_loopback
from cds_engine.models.response_body import MAX_EVENT_BYTES
from tests.fake_servers import STREAM_FAULTS, FakeServer, HttpResponse, Reply, Signal, TokenCounts, script_replies

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


@pytest.fixture
async def create_server_and_model():
    async with AsyncExitStack() as stack:

        def create_pair(reject_seed="Hello.", spec=None, **options):
            server = stack.enter_context(FakeServer("openai", reject_seed, **options))
            model = CompatibleModel(ModelSpec(**{"id": "openai/test", "api_base": server.url, **(spec or {})}))
            stack.push_async_callback(model.close)
            return server, model

        yield create_pair


def build_request(text="Hi", **options):
    return Request([Message("user", text)], 100, **options)


async def collect_pieces(model, text="Hi", **options):
    return [piece async for piece in model.stream(build_request(text, **options))]


def build_sse_reply(*chunks):
    body = "".join(f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n" for chunk in chunks)
    return Reply(fault=HttpResponse(200, body, {"Content-Type": "text/event-stream"}))


def build_delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


async def test_streams_thoughts_text_and_priced_usage(create_server_and_model):
    reply = Reply(["4", "2"], thinking=["hm"], usage=TokenCounts(input=100, output=20, cached=60, thinking=5))
    prices = {"input": 1e6, "output": 2e6, "cached_input": 0.5e6}
    server, model = create_server_and_model(reply, {"id": "hosted_vllm/org/name", "prices": prices})
    usage = Usage(calls=1, fresh_input=40, cached_input=60, output=20, thinking=5, cost=110)
    assert await collect_pieces(model, schema=SCHEMA) == [Thought("hm"), Text("4"), Text("2"), End("stop", usage)]
    assert (server.calls[0].model, server.calls[0].schema) == ("org/name", SCHEMA)


async def test_missing_price_and_usage_are_none(create_server_and_model):
    _, model = create_server_and_model(script_replies("a", Reply("b", usage=None, finish="length")))
    assert (await collect_pieces(model))[-1].usage.cost is None
    assert (await collect_pieces(model))[-1] == End("length", None)


async def test_parses_response_variants_of_other_servers(create_server_and_model):
    counts = {"usage": {"prompt_tokens": 10, "completion_tokens": 2}, "timings": {"cache_n": 7}}
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "b"}]}, {"type": "text", "text": "c\u2028d"}]
    _, model = create_server_and_model(
        build_sse_reply(build_delta(reasoning="a"), build_delta(content=parts), build_delta("eos") | counts)
    )
    usage = Usage(calls=1, fresh_input=3, cached_input=7, output=2, cost=None)
    assert await collect_pieces(model) == [Thought("a"), Thought("b"), Text("c\u2028d"), End("stop", usage)]


async def test_accepts_non_streaming_response(create_server_and_model):
    _, model = create_server_and_model(
        Reply(fault=HttpResponse(200, {"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]}))
    )
    assert await collect_pieces(model) == [Text("4"), End()]


@pytest.mark.parametrize("text", ["", "Well"])
async def test_a_refusal_is_marked(create_server_and_model, text):
    _, model = create_server_and_model(Reply(text, finish="refused"))
    assert (await collect_pieces(model))[-1].reason == "refused"


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply("Some text", fault=fault) for fault in STREAM_FAULTS if fault != "stall"),
        Reply("Some text", finish="failed"),
        build_sse_reply("{not json", build_delta("stop"), "[DONE]"),
        build_sse_reply(build_delta(content=5), build_delta("stop"), "[DONE]"),
        build_sse_reply(build_delta("stop"), {"error": {"message": "late"}}, "[DONE]"),
        build_sse_reply("[" * 100_000),
    ],
)
async def test_malformed_response_raises_transient_error(create_server_and_model, reply):
    _, model = create_server_and_model(reply)
    with pytest.raises(ModelError) as exc_info:
        await collect_pieces(model)
    assert exc_info.value.kind == "passing"


async def test_size_limit_applies_per_event_not_per_response(create_server_and_model):
    half_limit_event = build_delta(content="x" * (MAX_EVENT_BYTES // 2))
    _, model = create_server_and_model(
        script_replies(
            build_sse_reply(half_limit_event, half_limit_event, half_limit_event, build_delta("stop")),
            build_sse_reply("x" * 2 * MAX_EVENT_BYTES),
        )
    )
    assert (await collect_pieces(model))[-1] == End()
    with pytest.raises(ModelError, match="4 MiB"):
        await collect_pieces(model)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("rate_limit", "passing"), ("quota", "lasting"), ("overflow", "overflow"), ("wrong_key", "lasting")],
)
async def test_error_status_is_classified_without_retry(create_server_and_model, monkeypatch, fault, kind):
    monkeypatch.setenv("CDS_API_KEY", "my-own-secret")
    server, model = create_server_and_model(Reply(fault=fault, retry_after=7))
    with pytest.raises(ModelError) as exc_info:
        await collect_pieces(model, schema=SCHEMA)
    assert (exc_info.value.kind, len(server.calls)) == (kind, 1)
    assert exc_info.value.retry_after == (7 if kind == "passing" else None)
    assert "my-own-secret" not in str(exc_info.value)


async def test_unreachable_server_error_is_one_line_with_url():
    with FakeServer() as server:
        model = CompatibleModel(ModelSpec(id="openai/test", api_base=server.url))
    await model.prepare(print)
    with pytest.raises(ModelError) as exc_info:
        await collect_pieces(model)
    await model.close()
    assert server.url in str(exc_info.value) and "\n" not in str(exc_info.value)


@pytest.mark.parametrize(("variable", "header"), [("MINE", "Bearer mine"), ("UNSET", None), (None, None)])
async def test_only_the_api_key_in_key_variable_is_sent(create_server_and_model, monkeypatch, variable, header):
    for name, value in {"MINE": "mine\n", "OPENAI_API_KEY": "provider", "CDS_API_KEY": "other"}.items():
        monkeypatch.setenv(name, value)
    server, model = create_server_and_model(spec={"key_variable": variable})
    await collect_pieces(model)
    assert server.calls[0].headers.get("authorization") == header


async def test_malformed_api_key_error_names_variable_without_value(create_server_and_model, monkeypatch):
    monkeypatch.setenv("CDS_API_KEY", "top\nsecret")
    with pytest.raises(ModelError, match=r"^CDS_API_KEY contains a non-ASCII or control character\.[\w ]+\.$"):
        await collect_pieces(create_server_and_model()[1])


async def test_follows_neither_a_redirect_nor_a_proxy(create_server_and_model, monkeypatch):
    other_server, _ = create_server_and_model()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", other_server.root)
    _, model = create_server_and_model(
        Reply(fault=HttpResponse(307, "", {"Location": f"{other_server.url}/chat/completions"}))
    )
    with pytest.raises(ModelError, match="redirects"):
        await collect_pieces(model)
    assert other_server.requests == []


def test_is_loopback_accepts_all_loopback_host_forms():
    loopback_hosts = [
        "localhost",
        "localhost.",
        "llm.localhost",
        "127.0.0.2",
        "127.1",
        "0.0.0.0",
        "::1",
        "::ffff:127.0.0.1",
    ]
    remote_hosts = ["notlocalhost", "localhost.example", "127.0.0.1.example", "192.0.2.1", "2001:db8::1"]
    assert list(filter(is_loopback, loopback_hosts + remote_hosts)) == loopback_hosts


async def test_rejected_parameters_are_omitted_from_later_requests(create_server_and_model):
    server, model = create_server_and_model(spec={"id": "openai/gpt-6.1-sol"})
    options = {"temperature": 0.2, "reasoning": "none", "seed": 1, "schema": SCHEMA}
    await collect_pieces(model, **options)
    attempts = len(server.calls)
    await collect_pieces(model, **options)
    assert len(server.calls) == attempts + 1
    body = server.calls[-1].body
    assert body["max_completion_tokens"] == 100 and {"seed", "response_format"} <= body.keys()
    assert not {"temperature", "reasoning_effort", "max_tokens"} & body.keys()
    await collect_pieces(model, reasoning="high")
    assert server.calls[-1].body["reasoning_effort"] == "high"


async def test_the_schema_is_dropped_only_if_it_was_the_cause(create_server_and_model):
    bad_request_reply = Reply(fault=HttpResponse(400, "Bad request"))
    server, model = create_server_and_model(
        lambda call: bad_request_reply if call.last == "bad" or (call.last == "fussy" and call.schema) else "ok"
    )
    with pytest.raises(ModelError):
        await collect_pieces(model, "bad", schema=SCHEMA)
    for text in ("good", "fussy", "good"):
        await collect_pieces(model, text, schema=SCHEMA)
    assert [bool(call.schema) for call in server.calls] == [True, False, True, True, False, False]


async def test_validation_error_quoting_request_drops_only_referenced_field(create_server_and_model):
    def reject_seed(call):
        detail = [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted", "input": call.body}]
        return Reply(fault=HttpResponse(422, {"detail": detail})) if "seed" in call.body else "ok"

    server, model = create_server_and_model(reject_seed)
    await collect_pieces(model, seed=1, schema=SCHEMA)
    assert [call.schema for call in server.calls] == [SCHEMA, SCHEMA]


@pytest.mark.parametrize(
    ("pages", "spec", "window"),
    [
        ({"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "test", "max_model_len": 99}]}}, {}, 99),
        ({"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_ctx": 512, "n_ctx_train": 8192}}]}}, {}, 512),
        ({"/props": {"default_generation_settings": {"n_ctx": 2048}}}, {}, 2048),
        ({"/props": {"default_generation_settings": {"n_ctx": 2048}}}, {"context_window": 7}, 7),
        ({"/v1/models": {"data": [None]}, "/props": HttpResponse(500, "<html>")}, {}, None),
    ],
)
async def test_detects_context_window(create_server_and_model, monkeypatch, pages, spec, window):
    monkeypatch.setattr("cds_engine.models.openai_compatible.LOOKUP_WAIT_SECONDS", 30)
    server, model = create_server_and_model(spec=spec, pages=pages)
    await model.prepare(print)
    request_count = len(server.requests)
    await model.prepare(print)
    assert (model.context_window, len(server.requests)) == (window, request_count)


async def test_closing_the_stream_closes_the_socket(create_server_and_model):
    server, model = create_server_and_model(Reply("a", fault="stall"))
    stream = model.stream(build_request())
    await anext(stream)
    await stream.aclose()
    await server.calls[0].closed


@pytest.mark.parametrize("reply", [Reply("a", fault="stall"), Reply("a", initial_delay=Signal())])
async def test_cancelling_closes_the_socket(create_server_and_model, reply):
    server, model = create_server_and_model(reply)
    task = asyncio.create_task(collect_pieces(model))
    await server.get_arrival_signal()
    await server.calls[0].stalled
    task.cancel()
    await server.calls[0].closed
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_200_streams_are_open_at_once(create_server_and_model):
    gate = Signal()
    server, model = create_server_and_model(lambda call: Reply([call.last], initial_delay=gate))
    replies = asyncio.gather(*(collect_pieces(model, str(number)) for number in range(200)))
    await server.get_arrival_signal(200)
    gate.set()
    assert [pieces[0].text for pieces in await replies] == [str(number) for number in range(200)]


async def test_an_undecodable_argument_can_be_sent(create_server_and_model):
    server, model = create_server_and_model()
    await collect_pieces(model, "caf\udce9 ☕")
    assert server.calls[0].last == "caf? ☕"


KEYS = st.sampled_from(
    "choices delta content reasoning refusal finish_reason usage prompt_tokens completion_tokens text thinking".split()  # noqa: SIM905
)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(JSON | st.builds(lambda value, usage: {"choices": [{"delta": value}], "usage": usage}, JSON, JSON))
def test_any_event_yields_text_or_raises_invalid_response_error(chunk):
    with suppress(chat_completions.InvalidResponseError):
        assert all(
            isinstance(piece.text, str) for piece in chat_completions.ResponseParser().parse_event(json.dumps(chunk))
        )


def test_import_loads_no_slow_dependencies():
    program = (
        "import sys, cds_engine.models.openai_compatible, cds_engine.models.embedded.catalog as catalog;"
        "catalog.default_model();"
        "print(*{'litellm', 'numpy', 'gguf', 'huggingface_hub', 'xllamacpp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
