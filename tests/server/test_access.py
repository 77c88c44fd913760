import asyncio

import pytest

from cds_engine import list_sessions
from cds_tui.server.access import AccessPolicy
from cds_tui.server.app import Limits
from tests.scripted import ScriptedModel
from tests.server.harness import build_user_message, start_server

ORIGIN = "http://localhost:3000"


async def test_foreign_hosts_and_origins_are_refused_before_any_run():
    hosts = ["example.test", "localhost.example.test", "127.0.0.1.example.test", "example.test@localhost", "[::1"]
    origins = ["http://example.test", "null", ORIGIN]
    async with start_server(ScriptedModel()) as server:
        for headers in [{"Host": host} for host in hosts] + [{"Origin": origin} for origin in origins]:
            for response in (await server.post_completion(headers), await server.http.get("models", headers=headers)):
                assert (response.status_code, response.json()["error"]["type"]) == (403, "permission_error"), headers
        assert not list_sessions()
        for host in ("localhost:8237", "LOCALHOST", "127.0.0.1", "[::1]:8237"):
            assert (await server.post_completion({"Host": host})).status_code == 200


async def test_a_token_is_needed_everywhere_once_it_is_set():
    async with start_server(ScriptedModel(), access=AccessPolicy("secret")) as server:
        assert (await server.http.get("models")).status_code == 401
        for authorization in (
            b"Bearer",
            b"Bearer secre",
            b"Bearer secrets",
            b"Basic secret",
            b"secret",
            b"Bearer s\xe9cret",
        ):
            assert (await server.post_completion({"Authorization": authorization})).status_code == 401, authorization
        assert (await server.post_completion({"Authorization": "bearer secret"})).status_code == 200


async def test_a_public_server_accepts_any_host_only_with_the_token():
    async with start_server(ScriptedModel(), access=AccessPolicy("secret", allows_any_host=True)) as server:
        assert (await server.post_completion({"Host": "desk.test"})).status_code == 401
        assert (
            await server.post_completion({"Host": "desk.test", "Authorization": "Bearer secret"})
        ).status_code == 200


async def test_an_allowed_origin_passes_preflight_and_can_read_the_response():
    async with start_server(ScriptedModel(), access=AccessPolicy("secret", (ORIGIN,))) as server:
        request_headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        preflight = await server.http.options("chat/completions", headers={"Origin": ORIGIN, **request_headers})
        reply = await server.post_completion({"Origin": ORIGIN, "Authorization": "Bearer secret"})
        other = await server.post_completion({"Origin": "http://localhost:3001", "Authorization": "Bearer secret"})
    for response in (preflight, reply):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert other.status_code == 403


async def test_a_large_body_is_rejected_with_or_without_content_length():
    async def generate_chunks():
        for _ in range(3):
            yield b" " * 400

    async with start_server(ScriptedModel(), limits=Limits(1, max_body_bytes=1000)) as server:
        with_length = await server.post_completion(messages=[build_user_message("x" * 1000)])
        chunked = await server.http.post("chat/completions", content=generate_chunks())
        assert (await server.post_completion()).status_code == 200
    for response in (with_length, chunked):
        assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")


async def test_an_incomplete_body_times_out():
    async with start_server(ScriptedModel(), limits=Limits(1, body_timeout=0.01)) as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert b" 408 " in await reader.readline()
        writer.close()


@pytest.mark.parametrize(("path", "status"), [("embeddings", 404), ("models/gpt-4o", 404), ("chat/completions", 405)])
async def test_unknown_urls_get_errors_in_openai_format(path, status):
    async with start_server(ScriptedModel()) as server:
        response = await server.http.get(path)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}
