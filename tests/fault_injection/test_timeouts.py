"""Timeouts, rate limits, unreachable servers and user cancellation."""

import asyncio
import socket

import pytest

from cds_engine import Hint, Session, Settings, events
from cds_engine.core.model_spec import ModelSpec
from tests.fake_servers import Reply, Signal, TokenCounts
from tests.fault_injection.harness import (
    ANSWER,
    QUESTION,
    ROUTES,
    build_faulty_reply,
    ignore_litellm_warnings,
    parametrize_routes,
)
from tests.scripted import WORK, Script, build_profile_reply, build_unsolved_review, drain_event_loop, wait_until

pytestmark = ignore_litellm_warnings


@parametrize_routes
async def test_retry_after_is_reported_and_honored(create_harness, route, monkeypatch):
    harness = create_harness(route, Script(work=[Reply(fault="rate_limit", retry_after=7)]))
    sleep, waits = asyncio.sleep, []

    async def record_sleep(seconds):
        if seconds:
            waits.append((seconds, harness.turn.waiting.wait, harness.parts["work"]))
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record_sleep)
    assert (await harness.ask()).answer == ANSWER
    assert (waits, harness.parts["work"]) == ([(7, 7, 1)], 2)


@parametrize_routes
@pytest.mark.parametrize(
    ("idle_seconds", "settings", "retries"), [(20, {}, 0), (20, {"timeout": 19}, 1), (900, {"timeout": 1000}, 0)]
)
async def test_timeout_setting_limits_time_to_first_byte(create_harness, route, idle_seconds, settings, retries):
    harness = create_harness(route, Script(work=[Reply(WORK, initial_delay=(gate := Signal()))]))

    async def advance_clock():
        await harness.server.get_arrival_signal(3)
        await wait_until(harness.session, lambda turn: turn.checks)
        harness.clock.advance_time(idle_seconds)
        await drain_event_loop()
        gate.set()

    assert (await harness.ask(concurrent_action=advance_clock, **settings)).answer == ANSWER
    assert ["timeout=19 s" in retry.error for retry in harness.get_events(events.Retrying)] == [True] * retries


@pytest.mark.parametrize("name", ROUTES.values())
async def test_unreachable_server_error_includes_url_and_question_is_saved(name):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        async with Session(Settings(model=ModelSpec(id=name, api_base=url), retries=1, retry_delay=0)) as session:
            result = await session.ask(QUESTION)
    assert result.status == "error" and url in result.note and "\n" not in result.note
    async with Session.open(result.path) as session:
        assert session.state.turn.question == QUESTION


@parametrize_routes
async def test_stop_on_a_stalled_stream_closes_the_socket_keeps_the_text_and_bills_an_estimate(create_harness, route):
    harness = create_harness(route, Script(work=[Reply("One two three", fault="stall")]))

    async def send_stop():
        await harness.wait_for_text("One two three")
        harness.session.send(events.Stop())
        await harness.get_calls("work")[0].closed

    result = await harness.ask(concurrent_action=send_stop)
    usage = result.usage_by_role["worker"]
    assert (result.status, harness.turn.get_chunks()[0].text) == ("stopped", "One two three")
    assert (usage.calls, usage.output, usage.estimated) == (1, 4, True)
    assert (await harness.follow_up("And 7 * 6?")).answer == ANSWER


async def test_stop_interrupts_retry_delay(create_harness):
    harness = create_harness("compatible", Script(open=[Reply(fault="rate_limit", retry_after=290)]))

    async def send_stop():
        async for event in harness.session.run:
            if isinstance(event, events.Retrying):
                harness.session.send(events.Stop())

    assert ((await harness.ask(concurrent_action=send_stop)).status, len(harness.server.calls)) == ("stopped", 1)


@pytest.mark.parametrize("cached", [0, 90])
async def test_call_stopped_before_first_byte_estimates_cached_input_from_earlier_usage(create_harness, cached):
    replies = Script(work=[Reply(WORK, usage=TokenCounts(cached=cached))], review=[Reply(initial_delay=Signal())])
    harness = create_harness("anthropic", replies)

    async def send_stop():
        await harness.server.get_arrival_signal(4)
        harness.session.send(events.Stop())

    usage = (await harness.ask("What is 6 * 7? " + "word " * 4000, concurrent_action=send_stop)).usage_by_role[
        "evaluator"
    ]
    assert usage.estimated and usage.tokens > 5000
    assert (usage.cached_input > 5000, 0 < usage.fresh_input < 500, usage.cost < 0.005) == (bool(cached),) * 3


@parametrize_routes
async def test_roles_alternate_after_a_stop_before_the_first_token_and_after_two_hints(create_harness, route):
    harness = create_harness(route, Script(open=[Reply(build_profile_reply(), initial_delay=Signal())]))

    async def stop_then_ask_and_hint():
        await harness.server.get_arrival_signal(1)
        harness.session.send(events.Stop())
        await harness.session.run
        run = harness.session.ask("And 7 * 6?")
        harness.session.send(Hint(text="First hint"))
        harness.session.send(Hint(text="Second hint"))
        assert (await run).answer == ANSWER

    await harness.ask(concurrent_action=stop_then_ask_and_hint)
    assert [call.status for call in harness.server.calls] == [None, *[200] * 4]
    prompt = harness.get_calls("work")[0].last
    assert 0 <= prompt.find("First hint") < prompt.find("Second hint")


@parametrize_routes
async def test_truncated_reply_is_continued_once_despite_a_fault(create_harness, route):
    replies = {"work": [Reply(WORK[:-9], finish="length")], "continue": [build_faulty_reply("cut"), WORK[-9:]]}
    harness = create_harness(
        route,
        Script(
            **replies,
            review=[Reply(build_unsolved_review(), finish="length")],
            again=[build_profile_reply(solved=True)],
        ),
    )
    assert ((await harness.ask()).answer, [chunk.text for chunk in harness.turn.get_chunks()]) == (ANSWER, [WORK])
    assert harness.parts == {"open": 1, "work": 1, "continue": 2, "review": 1, "again": 1}


@pytest.mark.parametrize("empty_reply", [Reply(), Reply(thinking="Hm"), Reply(thinking="Hm", finish="length")])
async def test_empty_continuation_leaves_reply_marked_as_truncated(create_harness, empty_reply):
    harness = create_harness(
        "compatible", Script(**{"untemplated": [Reply("It is 4", finish="length")], "continue": [empty_reply] * 6})
    )
    result = await harness.ask(method="direct")
    assert (result.answer, result.status) == ("It is 4", "budget") and "cut off" in result.note


async def test_self_consistency_requests_one_choice_per_call(create_harness):
    harness = create_harness("compatible", WORK)
    assert (await harness.ask(method="self-consistency")).short_answer.startswith("42")
    assert len(harness.server.calls) > 1 and not any("n" in call.body for call in harness.server.calls)
