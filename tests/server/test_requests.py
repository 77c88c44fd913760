import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import Settings
from cds_tui.server.errors import ApiError
from cds_tui.server.request import IGNORED_PARAMETERS, MAX_MESSAGES, UNSUPPORTED_PARAMETERS, parse_request
from tests.server.harness import build_request_body, build_user_message

SERVER_SETTINGS = Settings(model="openai/served", max_cost=0.5, max_tokens=1000, max_rounds=3)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def parse_fields(**fields):
    return parse_request(json.dumps(build_request_body(**fields)).encode(), SERVER_SETTINGS)


def build_assistant_message(content, **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"logit_bias": {"1": 5}}, "logit_bias"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"stop": ["\n"]}, "stop"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"api_base": "http://127.0.0.1:9"}, "api_base"),
        ({"max_cost": 100}, "max_cost"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stream": "yes"}, "stream"),
        ({"reasoning_effort": "most"}, "reasoning_effort"),
        ({"messages": []}, "messages"),
        ({"messages": [build_user_message("a")] * (MAX_MESSAGES + 1)}, "messages"),
        ({"messages": [build_user_message(" ")]}, "messages"),
        ({"messages": ["hello"]}, "messages[0]"),
        ({"messages": [build_user_message(7)]}, "messages[0].content"),
        ({"messages": [build_user_message("a"), build_assistant_message("The answer is")]}, "messages"),
        ({"messages": [build_user_message([{"type": "text", "text": "See:"}, IMAGE])]}, "messages[0].content[1]"),
        ({"messages": [build_user_message([{"type": "input_audio"}])]}, "messages[0].content[0]"),
        ({"messages": [{"role": "tool", "content": "4"}, build_user_message("a")]}, "messages[0].role"),
        (
            {"messages": [build_assistant_message(None, tool_calls=[{"id": "1"}]), build_user_message("a")]},
            "messages[0].tool_calls",
        ),
    ],
)
def test_an_unsupported_parameter_is_rejected_by_name(fields, param):
    with pytest.raises(ApiError) as raised:
        parse_fields(**fields)
    assert (raised.value.status, raised.value.body["error"]["param"]) == (400, param)
    assert param in str(raised.value)


def test_common_client_parameters_are_accepted_and_ignored():
    defaults = {"tools": [], "tool_choice": "auto", "n": 1, "logprobs": False, "stop": [], "audio": None, "user": "ada"}
    request = parse_fields(**defaults, response_format={"type": "text"}, temperature=0.7, top_p=1, max_tokens=None)
    assert request == parse_fields()
    assert request.settings == SERVER_SETTINGS


def test_a_model_name_picks_only_a_method():
    with pytest.raises(ApiError, match="picks a method") as raised:
        parse_fields(model="openai/gpt-4o")
    assert raised.value.status == 404


def test_greetings_runs_of_one_role_and_empty_messages_become_turns():
    request = parse_fields(
        messages=[
            build_assistant_message("Hi!"),
            build_user_message("a"),
            build_user_message("b"),
            build_assistant_message("c"),
            build_user_message("d"),
            build_assistant_message(""),
        ]
    )
    assert (request.history, request.question) == ([("", "Hi!"), ("a\n\nb", "c")], "d")


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"\xff", b'{"seed": NaN}', b'{"a":' * 100_000, b"[" * 100_000])
def test_invalid_json_is_rejected(text):
    with pytest.raises(ApiError) as raised:
        parse_request(text, SERVER_SETTINGS)
    assert raised.value.body["error"]["code"] == "invalid_json"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("text"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text"]), inner),
    max_leaves=6,
)
MESSAGES = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "system"]), "content": VALUES})
NAMES = st.sampled_from(
    sorted({*IGNORED_PARAMETERS, *UNSUPPORTED_PARAMETERS, *Settings.model_fields, "stream_options"})
)


@given(st.dictionaries(NAMES, VALUES, max_size=1), st.lists(MESSAGES, max_size=3))
def test_no_request_changes_the_server_models_or_limits(fields, messages):
    with suppress(ApiError):
        settings = parse_fields(**fields, messages=[*messages, build_user_message("Why?")]).settings
        assert settings.model_copy(update={"instructions": "", "seed": None}) == SERVER_SETTINGS


@pytest.mark.parametrize("role", ["system", "developer", "assistant"])
def test_the_length_limit_applies_to_all_messages_together(role):
    messages = [{"role": role, "content": "x" * 1_500_000}, build_user_message("Go on.")] * 3
    with pytest.raises(ApiError, match="the limit is 4,000,000"):
        parse_fields(messages=messages)
