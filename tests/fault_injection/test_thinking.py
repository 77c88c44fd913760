"""Thinking models in every role."""

import pytest

from cds_engine import events
from tests.call_names import classify_http_call
from tests.fake_servers import Reply, TokenCounts
from tests.fault_injection.harness import ANSWER, ignore_litellm_warnings, parametrize_routes
from tests.scripted import DEFAULTS, WORK, WRITE_UP, Script

pytestmark = ignore_litellm_warnings

THOUGHT = 'Perhaps {"solved": false}.\nFINAL ANSWER: 41' + " hm" * 45
THINKING_ONLY_TRUNCATED = Reply(thinking="On and on", finish="length")


def list_efforts(harness, part):
    return [call.body.get("reasoning_effort") for call in harness.server.calls if classify_http_call(call) == part]


@parametrize_routes
async def test_thinking_is_saved_and_counted_but_excluded_from_answers_and_prompts(create_harness, route):
    texts = {**DEFAULTS, "work": "It comes to 42."}
    harness = create_harness(
        route, lambda call: Reply(texts[classify_http_call(call)], thinking=THOUGHT, usage=TokenCounts(output=100))
    )
    result = await harness.ask()

    assert (result.answer, result.rounds, result.usage.estimated) == (WRITE_UP, 1, False)
    assert [call.thought for call in harness.turn.calls.values()] == [THOUGHT] * 5
    assert not any("Perhaps" in str(call.messages) for call in harness.server.calls)
    assert [0 < usage.thinking < usage.output == 100 for usage in result.usage_by_role.values()] == [True] * 5


async def test_server_reported_thinking_token_count_is_used(create_harness):
    harness = create_harness(
        "compatible", Script(work=[Reply(WORK, thinking="Hm", usage=TokenCounts(output=100, thinking=83))])
    )
    assert (await harness.ask()).usage.thinking == 83


@parametrize_routes
async def test_calls_that_exhaust_max_tokens_on_thinking_are_retried(create_harness, route):
    harness = create_harness(
        route, Script(open=[THINKING_ONLY_TRUNCATED], again=[DEFAULTS["open"]], work=[THINKING_ONLY_TRUNCATED] * 2)
    )
    result = await harness.ask(reasoning="high")

    assert (result.status, result.answer, result.usage.calls) == ("solved", ANSWER, 7)
    assert harness.parts == {"open": 1, "work": 3, "review": 1, "again": 1}
    assert harness.turn.profile.scores["quantitative_reasoning"] == 4
    first, *_, last = [call.body for call in harness.server.calls if classify_http_call(call) == "work"]
    assert first != last and "on thinking" in harness.notes


@pytest.mark.parametrize(
    "reply", [THINKING_ONLY_TRUNCATED, Reply(finish="length"), Reply("<think>On and on", finish="length")]
)
async def test_worker_that_exhausts_max_tokens_retries_with_lower_effort_then_fails(create_harness, reply):
    harness = create_harness("compatible", Script(work=[reply] * 3), max_output=500)
    result = await harness.ask()
    assert (result.status, result.answer, list_efforts(harness, "work")) == ("error", "", [None, "low", "none"])
    assert "500 tokens on thinking. Raise max_output" in result.note
    assert (await harness.resume()).answer == ANSWER


@parametrize_routes
async def test_thinking_only_reply_is_retried_then_reported(create_harness, route):
    harness = create_harness(route, Script(work=[Reply(thinking="It may be 41")] * 2))
    result = await harness.ask(retries=1)
    assert (result.status, result.answer, len(harness.get_events(events.Retrying))) == ("error", "", 1)
    assert "only thought" in result.note
