"""Model capabilities apply on any back end, and settings override them."""

import pytest

import cds_engine as cds
from tests.fake_servers import FakeServer


async def send_request(model_id, reasoning=None, **options):
    with FakeServer("openai", "Hello.") as server:
        spec = cds.ModelSpec(id=model_id, api_base=server.url, **options)
        await cds.solve_async("Hi", model=spec, method="direct", reasoning=reasoning)
    body = server.calls[0].body
    return {name: body[name] for name in ("temperature", "top_p", "top_k", "chat_template_kwargs") if name in body}


THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [
        ("openai/HuggingFaceTB/SmolLM3-3B", {"temperature": 0.6, "top_p": 0.95, **THINKING_OFF}),
        ("lm_studio/qwen3-4b-instruct-2507", {"temperature": 0.7, "top_p": 0.8, "top_k": 20}),
        ("llamacpp/unknown", THINKING_OFF),
        ("openai/unknown", {}),
    ],
)
async def test_a_request_has_the_publishers_parameters(model_id, expected):
    assert await send_request(model_id) == expected


async def test_settings_override_sampling_and_thinking():
    parameters = await send_request("openai/smollm3", reasoning="low", temperature=0.1)
    assert parameters == {"temperature": 0.1, "top_p": 0.95, "chat_template_kwargs": {"enable_thinking": True}}
