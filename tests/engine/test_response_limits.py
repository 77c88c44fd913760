"""Memory use is bounded for any server response, in every protocol."""

from dataclasses import replace

import pytest

from cds_engine import LOCAL_SERVERS, RunFailed, find_usable, solve_async
from tests.cli.oversized_inputs import DEEPLY_NESTED_JSON
from tests.fake_servers import API_FORMATS, FakeServer, HttpResponse, Reply

pytestmark = pytest.mark.filterwarnings("ignore:::litellm", "ignore:.*ReadOnly")
MODELS = {
    "openai": "deepseek/deepseek-flash",
    "anthropic": "anthropic/claude-sonnet-5-5",
    "gemini": "gemini/gemini-3.8-flash",
    "ollama": "ollama/test",
}
UNBOUNDED_LENGTH_HEADERS = {"Content-Length": 10**12}
"""The body never completes, so a client that reads to EOF blocks indefinitely."""
parametrize_protocols = pytest.mark.parametrize("wire", MODELS)


async def request_answer(wire, reply, **server_options):
    with FakeServer(wire, reply, **server_options) as server:
        result = await solve_async(
            "Why?", model=MODELS[wire], api_base=server.url, method="direct", retries=0, timeout=20, save=False
        )
    return result.answer


def build_stream_reply(wire, body, **headers):
    return Reply(fault=HttpResponse(200, body, {"Content-Type": API_FORMATS[wire].content_type, **headers}))


@parametrize_protocols
async def test_one_event_is_bounded_and_a_reply_is_not(wire):
    # As JSON, each character takes six bytes. The last character of each chunk makes the reply aperiodic.
    long_chunks = ["\x01" * 300_000 + suffix for suffix in "abc"]
    assert await request_answer(wire, Reply([*long_chunks, "Done."])) == "".join(long_chunks) + "Done."
    with pytest.raises(RunFailed, match="4 MiB"):
        await request_answer(wire, build_stream_reply(wire, "data: " + "x" * 5_000_000, **UNBOUNDED_LENGTH_HEADERS))


@parametrize_protocols
async def test_an_unbounded_error_body_is_truncated(wire):
    with pytest.raises(RunFailed, match="denied access"):
        await request_answer(wire, Reply(fault=HttpResponse(403, "No. " * 100_000, UNBOUNDED_LENGTH_HEADERS)))


@parametrize_protocols
async def test_a_deeply_nested_chunk_is_a_malformed_reply(wire):
    with pytest.raises(RunFailed, match="failed to answer"):
        await request_answer(wire, build_stream_reply(wire, f"{'data: ' * (wire != 'ollama')}{DEEPLY_NESTED_JSON}\n\n"))


@pytest.mark.parametrize(
    "page",
    [HttpResponse(200, DEEPLY_NESTED_JSON), HttpResponse(200, " " * 5_000_000, UNBOUNDED_LENGTH_HEADERS)],
    ids=["deep", "endless"],
)
async def test_a_probe_with_an_oversized_response_finds_no_server(page):
    with pytest.raises(RunFailed, match="returned an invalid /api/show response"):
        await request_answer("ollama", "Because.", pages={"/api/show": page})
    with FakeServer(pages={"/v1/models": page}) as server:
        assert await find_usable([replace(LOCAL_SERVERS[1], api_base=server.url)]) == []
