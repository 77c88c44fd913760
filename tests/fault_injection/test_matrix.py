"""Inject every fault on every route, into a JSON call and a worker call of a complete run."""

import json
import random
from itertools import pairwise, repeat

import pytest

from cds_engine import events
from tests.call_names import classify_http_call
from tests.fake_servers import HTTP_FAULTS, STREAM_FAULTS, HttpResponse, Reply, TokenCounts
from tests.fault_injection.harness import (
    ANSWER,
    API_KEY,
    INTERRUPTED_TEXT,
    ROUTES,
    build_faulty_reply,
    ignore_litellm_warnings,
    parametrize_routes,
)
from tests.scripted import DEFAULTS, WORK, Script, build_unsolved_review

pytestmark = ignore_litellm_warnings

FAULTS_AFTER_TEXT = ("cut", "no_finish", "half_event", "error_event", "stall", "failed")
FAULTS_BEFORE_TEXT = ("rate_limit", "overloaded", "server_error", "empty", "html", "json_error")
PERMANENT_FAULTS = {
    "wrong_key": "rejected the API key",
    "quota": "out of credit|quota at",
    "not_found": "no such model",
    "refused": "refused to answer",
}


def is_clean_message(line):
    return line.isprintable() and not any(fragment in line for fragment in ("{", "<", "litellm", "Traceback", API_KEY))


@parametrize_routes
@pytest.mark.parametrize("fault", FAULTS_AFTER_TEXT + FAULTS_BEFORE_TEXT)
async def test_transient_fault_is_retried_and_partial_output_is_discarded(create_harness, route, fault):
    harness = create_harness(route, Script(open=[build_faulty_reply(fault)], work=[build_faulty_reply(fault)]))
    if fault == "stall":
        harness.disable_concurrency()
    result = await harness.ask()

    assert (result.status, result.answer, harness.parts) == ("solved", ANSWER, {"open": 2, "work": 2, "review": 1})
    assert {(call.text, call.thought) for call in harness.turn.calls.values()} == {
        (DEFAULTS[name], "") for name in ("open", "program", "work", "review")
    }
    assert [is_clean_message(retry.error) for retry in harness.get_events(events.Retrying)] == [True, True]
    # Tokens generated before the interruption are billed, and the server reported no usage for them.
    is_interrupted = fault in FAULTS_AFTER_TEXT
    assert (result.usage.calls, result.usage.estimated) == (6 if is_interrupted else 4, is_interrupted)
    assert (result.usage.output > 4 * TokenCounts().output) == is_interrupted
    assert result.usage.cost == 0 if route == "ollama" else result.usage.cost > 0


@pytest.mark.parametrize(
    ("route", "fault"), [(r, f) for r in ROUTES for f in PERMANENT_FAULTS if (r, f) != ("ollama", "refused")]
)
async def test_permanent_fault_fails_without_retry_and_session_resumes(create_harness, route, fault):
    harness = create_harness(route, Script(open=[build_faulty_reply(fault)], work=[build_faulty_reply(fault)]))
    for failed in (await harness.ask(), await harness.resume()):
        assert (failed.status, failed.answer) == ("error", "")
        assert is_clean_message(failed.note) and any(
            phrase in failed.note for phrase in PERMANENT_FAULTS[fault].split("|")
        )
    result = await harness.resume()

    assert (result.answer, harness.parts, harness.get_events(events.Retrying)) == (
        ANSWER,
        {"open": 2, "work": 2, "review": 1},
        [],
    )
    assert harness.turn.get_chunks()[0].text == WORK
    assert result.usage.calls - result.usage_by_role["checker"].calls == (5 if fault == "refused" else 3)


@parametrize_routes
async def test_resume_after_exhausted_retries_repeats_only_incomplete_calls(create_harness, route):
    harness = create_harness(
        route, Script(work=[build_faulty_reply("cut")] * 2, review=[build_faulty_reply("overloaded")] * 2)
    )
    failed = await harness.ask(retries=1)
    assert (failed.status, failed.answer) == ("error", "")
    assert [(chunk.text, chunk.ending) for chunk in harness.turn.get_chunks()] == [(INTERRUPTED_TEXT, "cut")]
    assert "failed to answer" in (await harness.resume(retries=1)).note
    assert ((await harness.resume()).answer, harness.parts) == (ANSWER, {"open": 1, "work": 3, "review": 3})


@parametrize_routes
@pytest.mark.parametrize("part", ["work", "review"])
async def test_context_overflow_triggers_compaction_and_run_continues(create_harness, route, part):
    long_text = "Some long working. " * 1000
    default_script = Script(work=[Reply([long_text])], review=[build_unsolved_review()])
    harness = create_harness(
        route, lambda call: build_faulty_reply("overflow") if is_too_long(call) else default_script(call)
    )

    def is_too_long(call):
        return classify_http_call(call) == part and long_text in str(call.messages)

    assert (await harness.ask()).answer == ANSWER
    assert "condensed" in harness.notes
    assert (harness.turn.get_chunks()[0].text, harness.get_events(events.Retrying)) == (long_text, [])


@parametrize_routes
async def test_api_key_echoed_by_server_is_redacted(create_harness, route):
    busy, denied = (
        Reply(fault=HttpResponse(code, {"error": {"message": f"Not with {API_KEY}"}})) for code in (503, 403)
    )
    harness = create_harness(route, Script(open=[busy], work=[denied]))
    assert "Not with [key]" in (await harness.ask()).note
    assert "Not with [key]" in harness.get_events(events.Retrying)[0].error


async def test_fault_during_model_initialization_is_retried(create_harness):
    harness = create_harness("ollama", Script(), pages={"/api/show": HttpResponse(503, {"error": "server busy"})})
    assert "server busy" in (await harness.ask(retries=2)).note
    assert len(harness.server.requests) == 3


@parametrize_routes
async def test_growing_conversation_keeps_its_prefix_and_only_claude_gets_cache_breakpoints(create_harness, route):
    harness = create_harness(
        route, Script(work=["First thoughts.", build_faulty_reply("cut")], review=[build_unsolved_review()])
    )
    assert (await harness.ask()).answer == ANSWER

    calls = harness.get_calls("work")
    for previous, call in [*pairwise(calls), (calls[-1], harness.get_calls("review")[-1])]:
        assert (call.system, call.messages[: len(previous.messages)]) == (previous.system, previous.messages)
    for call in calls:
        if route == "anthropic":
            marked = [index for index, message in enumerate(call.body["messages"]) if "cache_control" in str(message)]
            # The end of the previous round's request, and the end of this one.
            assert marked == list(range(0, len(call.messages), 2))[-2:]
        else:
            assert "cache" not in json.dumps(call.body)


@parametrize_routes
async def test_seeded_runs_with_20_percent_failure_rate_all_produce_an_answer(create_harness, route):
    """Runs 12 seeds on each of the five routes."""
    faults = [*map(build_faulty_reply, (*HTTP_FAULTS, *STREAM_FAULTS, "failed")), Reply(thinking="Only thought")]
    faults += [Reply(thinking="Endless thought", finish="length"), Reply(finish="refused")]
    default_script = Script(**{"again": repeat("No JSON."), "continue": repeat(" The end.")})
    rng, resume_count = random.Random(), 0

    def select_reply(call):
        return rng.choice(faults) if rng.random() < 0.2 else Reply([default_script(call)])

    harness = create_harness(route, select_reply)
    for seed in range(12):
        rng.seed(f"{route}/{seed}")
        result = await harness.ask()
        for _ in range(5):
            if result.status == "error":
                assert is_clean_message(result.note), seed
                result, resume_count = await harness.resume(), resume_count + 1
        assert (result.status, result.answer, [chunk.text for chunk in harness.turn.get_chunks()]) == (
            "solved",
            ANSWER,
            [WORK],
        )
    assert resume_count and harness.get_events(events.Retrying)
