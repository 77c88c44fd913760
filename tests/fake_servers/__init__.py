"""Fake servers on loopback that implement the OpenAI, Anthropic, Gemini and Ollama streaming formats.

    with FakeServer("anthropic", lambda call: Reply("4", thinking="2 + 2"), key="secret") as server:
        ...  # Use server.url as the api_base.
        assert server.calls[0].messages == [("user", "2 + 2?")]

They follow the providers' documentation, so they verify a client's requests and error handling,
but not that the real service accepts those requests.
"""

from tests.fake_servers.script import (
    HTTP_FAULTS,
    STREAM_FAULTS,
    Call,
    HttpResponse,
    Reply,
    Signal,
    TokenCounts,
    script_replies,
)
from tests.fake_servers.server import API_FORMATS, FakeServer

__all__ = [
    "API_FORMATS",
    "HTTP_FAULTS",
    "STREAM_FAULTS",
    "Call",
    "FakeServer",
    "HttpResponse",
    "Reply",
    "Signal",
    "TokenCounts",
    "script_replies",
]
