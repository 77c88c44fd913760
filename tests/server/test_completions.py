import asyncio

import pytest

from cds_engine import End, ModelError, Thought, Usage, list_sessions, load_session, method_names
from cds_tui.server.app import Limits
from tests.scripted import FIRST_ACTION, WORK, Gate, ScriptedModel, build_unsolved_review
from tests.server.harness import build_user_message, join_deltas, parse_events, start_server

ANSWER = "42, since 6 * 7 = 42."


async def read_until(lines, text):
    async for line in lines:
        if text in line:
            return
    pytest.fail(f"the stream ended without {text!r}")


async def test_a_response_has_the_answer_reasoning_total_usage_and_session_id():
    model = ScriptedModel(work=["First try.", WORK], review=[build_unsolved_review()])
    async with start_server(model) as server:
        reply = (await server.post_completion()).json()
    [choice], calls = reply["choices"], len(model.requests)
    assert (choice["message"]["content"], choice["finish_reason"]) == (ANSWER, "stop")
    reasoning = choice["message"]["reasoning_content"]
    offsets = [reasoning.index(text) for text in (FIRST_ACTION, "First try.", "Check the product.", WORK)]
    assert offsets == sorted(offsets)
    assert "{" not in reasoning
    assert calls >= 5
    assert reply["usage"]["prompt_tokens"] == 150 * calls
    assert reply["usage"]["completion_tokens"] == 10 * calls
    assert reply["usage"]["prompt_tokens_details"] == {"cached_tokens": 50 * calls}
    saved = load_session(reply["cds"]["session"]).state.turn.outcome
    assert (saved.answer, saved.status, saved.evidence) == (ANSWER, reply["cds"]["status"], reply["cds"]["evidence"])


@pytest.mark.parametrize("include_usage", [True, False])
async def test_streamed_and_unstreamed_responses_match(include_usage):
    async with start_server(ScriptedModel()) as server:
        unstreamed = (await server.post_completion()).json()
        events = parse_events(
            await server.post_completion(stream=True, stream_options={"include_usage": include_usage})
        )
    for field in ("content", "reasoning_content"):
        assert join_deltas(events, field) == unstreamed["choices"][0]["message"][field]
    assert events.pop() == "[DONE]"
    if include_usage:
        last = events.pop()
        assert (last["choices"], last["usage"]) == ([], unstreamed["usage"])
    assert [event["choices"][0]["finish_reason"] for event in events] == [None] * (len(events) - 1) + ["stop"]
    assert events[-1]["cds"]["status"] == "solved"


async def test_reasoning_is_streamed_and_an_idle_stream_gets_keep_alives():
    gate = Gate()
    model = ScriptedModel(work=[[Thought("Hmm."), "Six sevens", gate, "\nFINAL ANSWER: 42"]])
    async with start_server(model, limits=Limits(1, keep_alive_interval=0.01)) as server, server.stream() as response:
        lines = response.aiter_lines()
        await read_until(lines, "Six sevens")
        await read_until(lines, ": keep-alive")
        gate.open()
        await read_until(lines, "[DONE]")


async def test_a_stream_opens_even_if_the_model_is_slow_to_begin():
    limits = Limits(1, first_byte_timeout=0.01, keep_alive_interval=0.01)
    async with start_server(ScriptedModel(open=[[Gate()]]), limits=limits) as server, server.stream() as response:
        await read_until(response.aiter_lines(), ": keep-alive")


async def test_concurrent_calls_are_not_interleaved():
    first, second = Gate(), Gate()
    model = ScriptedModel(work=[["A1 ", first, "A2\nFINAL ANSWER: 42"], ["B1 ", second, "B2\nFINAL ANSWER: 42"]])
    async with start_server(model) as server:
        reply = asyncio.create_task(server.post_completion(model="self-consistency", stream=True))
        await first.reached.wait()
        await second.reached.wait()
        second.open()
        first.open()
        reasoning = join_deltas(parse_events(await reply), "reasoning_content")
    assert "A1 A2" in reasoning
    assert "B1 B2" in reasoning


async def test_text_that_was_sent_and_then_withdrawn_is_marked_and_stays_out_of_the_answer():
    gate = Gate()
    model = ScriptedModel(work=[["It is 41", gate, ModelError("It broke.", "passing")], "It is 42."])
    async with start_server(model) as server, server.stream(model="direct") as response:
        lines = response.aiter_lines()
        await read_until(lines, "It is 41")
        gate.open()
        rest = "\n".join([line async for line in lines])
    assert rest.index("withdrawn") < rest.index("It is 42.")
    assert '{"content":"It is 42."}' in rest


async def test_an_unstreamed_response_omits_withdrawn_text():
    async with start_server(ScriptedModel(work=[["It is 41", ModelError("It broke.", "passing")]])) as server:
        reasoning = (await server.post_completion(model="direct")).json()["choices"][0]["message"]["reasoning_content"]
    assert "41" not in reasoning
    assert "withdrawn" not in reasoning


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("method", "part"), [("cds", "open"), ("direct", "work")])
async def test_a_failure_before_any_output_is_an_http_error(stream, method, part):
    async with start_server(ScriptedModel(**{part: [ModelError("The key is wrong.")]})) as server:
        response = await server.post_completion(model=method, stream=stream)
    assert (response.status_code, response.headers["x-should-retry"]) == (502, "false")
    assert response.json()["error"]["message"] == "The key is wrong."
    assert load_session(response.json()["cds"]["session"]).state.turn.outcome.status == "error"


async def test_a_later_failure_is_an_error_event_and_never_a_clean_stop():
    gate = Gate()
    model = ScriptedModel(work=[["Six sevens", gate, ModelError("Out of credit.")]])
    async with start_server(model) as server, server.stream() as response:
        lines = response.aiter_lines()
        await read_until(lines, "Six sevens")
        gate.open()
        [last] = [line async for line in lines if line]
    assert last.startswith('data: {"error":{"message":"Out of credit."')


@pytest.mark.parametrize("word_count", [10_000, 1_000_000])
async def test_a_question_too_long_for_the_model_or_the_engine_is_the_clients_error(word_count):
    model = ScriptedModel()
    model.context_window = 4000
    async with start_server(model) as server:
        response = await server.post_completion(messages=[build_user_message("word " * word_count)], stream=True)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize(
    ("settings", "status"), [({"max_rounds": 1}, "max_rounds"), ({"max_tokens": 100_000}, "budget")]
)
async def test_a_server_limit_gives_finish_reason_length_regardless_of_max_tokens(settings, status):
    model = ScriptedModel(review=[[build_unsolved_review(), End(usage=Usage(output=100_000))]])
    async with start_server(model, **settings) as server:
        reply = (await server.post_completion(max_tokens=10**9)).json()
    assert (reply["choices"][0]["finish_reason"], reply["cds"]["status"]) == ("length", status)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
async def test_the_clients_token_limit_is_shared_by_all_calls(name):
    model = ScriptedModel(work=[["Six sevens are", End("length", Usage(output=15))]])
    async with start_server(model) as server:
        reply = (await server.post_completion(**{name: 25})).json()
    assert [request.max_tokens for request in model.requests] == [25, 15]
    assert reply["usage"]["completion_tokens"] == 25
    [choice] = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Six sevens are", "length")
    assert load_session(list_sessions()[0].path).state.turn.outcome.status == "budget"


async def test_instructions_earlier_turns_seed_and_effort_reach_the_model():
    model = ScriptedModel()
    messages = [
        {"role": "system", "content": "Be brief."},
        build_user_message("I am Ada."),
        {"role": "assistant", "content": "Hello, Ada.", "reasoning_content": "A greeting."},
        {"role": "developer", "content": [{"type": "text", "text": "Use French."}]},
        build_user_message([{"type": "text", "text": "Who"}, {"type": "text", "text": "am I? @notes.txt"}]),
    ]
    async with start_server(model, instructions="Be kind.") as server:
        for _ in range(2):
            await server.post_completion(model="direct", messages=messages, seed=7, reasoning_effort="minimal")
    first, second = model.requests
    assert [(message.role, message.content) for message in first.messages] == [
        ("system", "Be kind.\n\nBe brief.\n\nUse French."),
        ("user", "I am Ada."),
        ("assistant", "Hello, Ada."),
        ("user", "Who\nam I? @notes.txt"),
    ]
    assert first.reasoning == "low"
    assert first.seed == second.seed is not None


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("before", [[], ["Six sevens"]])
async def test_a_disconnect_stops_the_run_and_releases_its_slot(stream, before):
    gate = Gate()
    async with start_server(ScriptedModel(work=[[*before, gate]]), limits=Limits(max_runs=1)) as server:
        request = asyncio.create_task(server.post_completion(model="direct", stream=stream))
        await gate.reached.wait()
        rejected = await server.post_completion()
        assert (rejected.status_code, rejected.headers["retry-after"]) == (429, "1")
        request.cancel()
        assert "stopped" in await server.log.get()
        assert load_session(list_sessions()[0].path).state.turn.outcome.status == "stopped"
        assert (await server.post_completion()).status_code == 200


async def test_every_method_is_listed_and_answers():
    async with start_server(ScriptedModel(), max_rounds=2) as server:
        names = [model["id"] for model in (await server.http.get("models")).json()["data"]]
        assert names == method_names()
        for name in names:
            assert (await server.http.get(f"models/{name}")).json()["id"] == name
            assert "42" in join_deltas(
                parse_events(await server.post_completion(model=name, stream=True)), "content"
            ), name
            assert load_session(list_sessions()[0].path).state.turn.settings.method == name


async def test_a_save_failure_is_logged_and_the_answer_is_returned(home):
    home.write_text("a file instead of the directory")
    async with start_server(ScriptedModel()) as server:
        assert (await server.post_completion()).json()["choices"][0]["message"]["content"] == ANSWER
        assert "Cannot save" in await server.log.get()
