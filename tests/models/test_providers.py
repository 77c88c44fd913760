import socket
from dataclasses import replace

from cds_engine.models.providers import LOCAL_SERVERS, OLLAMA, AvailableProvider, find_usable, get_default_base_url
from tests.fake_servers import FakeServer, HttpResponse

LM_STUDIO = LOCAL_SERVERS[1]


def test_default_base_url_depends_on_prefix_and_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://example.com/v1")
    monkeypatch.setenv("HOSTED_VLLM_API_BASE", "box:9/v1/")
    assert get_default_base_url("ollama/a") == get_default_base_url("ollama_chat/a") == "http://localhost:11434"
    assert get_default_base_url("lm_studio/a") == "http://localhost:1234/v1"
    assert get_default_base_url("hosted_vllm/a") == "http://box:9/v1"
    assert get_default_base_url("openai/a") is None


async def test_find_usable_returns_configured_providers_and_responding_servers(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "secret")
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    with (
        FakeServer("ollama", models=["qwen3:8b", "nomic-embed-text"]) as ollama,
        FakeServer(models=["gemma"]) as studio,
        FakeServer(pages={"/v1/models": HttpResponse(200, "<html></html>")}) as website,
        socket.create_server(("127.0.0.1", 0)) as unresponsive_socket,
    ):
        others = [studio.url, website.url, f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}"]
        choices = await find_usable(
            [replace(OLLAMA, api_base=ollama.url), *(replace(LM_STUDIO, api_base=url) for url in others)]
        )
    assert choices == [
        AvailableProvider("Gemini", ("gemini/gemini-3.8-flash", "gemini/gemini-3.5-flash-lite"), "GOOGLE_API_KEY"),
        AvailableProvider("Ollama", ("ollama_chat/qwen3:8b",), None, ollama.url),
        AvailableProvider("LM Studio", ("lm_studio/gemma",), None, studio.url),
    ]
    assert "secret" not in str(ollama.requests + studio.requests)
