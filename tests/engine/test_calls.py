import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import Attachment, End, Hint, ModelError, Thought, events, final_section, load_session
from cds_engine.methods.cds.replies import ProfileReply, Review, Scores, Steering
from cds_engine.runtime.calls.json_replies import parse_reply
from tests.scripted import Gate, ScriptedModel, build_review_reply, create_scripted_session

BUSY_ERROR = ModelError("The server is busy.", "passing")


async def ask_directly(*replies, **settings):
    model = ScriptedModel(work=replies, **settings.pop("script", {}))
    async with create_scripted_session(model, method="direct", **settings) as session:
        run = session.ask("6 * 7?")
        received_events = [event async for event in run]
    assert load_session(session.path).state == session.state
    return await run, session.state.turn, received_events


async def test_a_failed_stream_is_retried_from_its_start_and_shown_once():
    result, turn, received_events = await ask_directly(
        [Thought("hm"), "It is 4", BUSY_ERROR], [BUSY_ERROR], "It is 42."
    )
    assert (result.answer, turn.get_chunks()[0].thought) == ("It is 42.", "")
    assert [event.attempt for event in received_events if isinstance(event, events.Retrying)] == [2, 3]
    assert (result.usage.calls, result.usage.estimated) == (2, True)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([BUSY_ERROR], "busy"),
        ("", "empty reply"),
        ([Thought("only this")], "only thought"),
        ("<think>never closed", "only thought"),
    ],
)
async def test_the_error_names_the_cause_after_the_last_retry(reply, cause):
    result, _, received_events = await ask_directly(*[reply] * 3, retries=2)
    assert (result.status, result.answer) == ("error", "")
    assert cause in result.note
    assert sum(isinstance(event, events.Retrying) for event in received_events) == 2


@pytest.mark.parametrize(
    "reply",
    [[ModelError("Wrong key.")], ["I will", End("refused")], [ModelError("Later.", "passing", retry_after=9000)]],
)
async def test_permanent_errors_are_not_retried(reply):
    result, _, received_events = await ask_directly(reply)
    assert result.status == "error"
    assert not any(isinstance(event, events.Retrying) for event in received_events)


async def test_an_idle_stream_times_out_and_is_retried():
    result, _, _ = await ask_directly(["It is", Gate()], "It is 42.", timeout=0.05)
    assert result.answer == "It is 42."


async def test_a_length_limited_reply_is_continued_after_a_transient_error():
    script = {"continue": [["thrown away", BUSY_ERROR], "2."]}
    result, _, _ = await ask_directly(["It is 4", End("length")], script=script)
    assert (result.answer, result.status) == ("It is 42.", "solved")


async def test_a_reply_that_stays_truncated_is_marked():
    result, _, _ = await ask_directly(["a", End("length")], script={"continue": [["b", End("length")]] * 2})
    assert (result.answer, result.status) == ("abb", "budget")
    assert "cut off" in result.note


async def test_an_oversized_reply_is_rejected():
    result, _, _ = await ask_directly(["x" * 2_500_000])
    assert "passed the limit" in result.note


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8) | st.just("logic 3"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["logic", "1", "x"]), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from([*Review.model_fields]), JSON_VALUES))
def test_a_review_with_a_verdict_is_valid_with_any_other_fields(fields):
    progress = parse_reply(json.dumps({**fields, "solved": True}), Review).to_progress(())
    assert progress.solved
    assert 0 <= progress.uncertainty <= 1


@given(
    st.text('{}[]":,\\ ufalse0.\nsolved\ud800', max_size=60)
    | st.integers(0, 150).map(lambda n: build_review_reply()[:n])
)
def test_any_text_is_parsed_or_rejected_with_a_reason(text):
    for shape in (Review, ProfileReply, Scores, Steering):
        try:
            assert parse_reply(text, shape).model_dump_json()
        except ValueError as error:
            assert type(error) is ValueError
            assert str(error)


@pytest.mark.parametrize("text", ["[" * 20_000, '{"a":' * 5_000, "{" * 10**7])
def test_deeply_nested_or_oversized_json_is_rejected(text):
    with pytest.raises(ValueError, match=r"JSON object|too long|solved"):
        parse_reply(text, Review)


@pytest.mark.parametrize(
    ("text", "section"),
    [
        ("a\nFINAL ANSWER: 2*3", "2*3"),
        ("a\n**Final Answer:** **6**", "**6**"),
        ("**Final answer: 6** apples", "6 apples"),
        ("## Final answer\n\n    indented\nmore\n", "    indented\nmore"),
        ("So it is 6. FINAL ANSWER: 6", "6"),
        ("FINAL ANSWER: 5\nNo, wait.\nFINAL ANSWER: 6", "6"),
        ("The final answer will come later.", None),
        ("```\nFINAL ANSWER: 6\n```", None),
        ("FINAL ANSWER:", None),
    ],
)
def test_the_final_section_is_extracted(text, section):
    assert final_section(text) == section


@given(st.text(), st.text("abc*_#\n 123", min_size=1).map(lambda body: f"x{body}x"))
def test_a_final_section_comes_back_verbatim(work, answer):
    work = work.replace("```", "").replace("~~~", "")
    assert final_section(f"{work}\nFINAL ANSWER: {answer}") == answer


async def test_the_time_limit_ends_a_stalled_run_with_its_partial_text():
    model = ScriptedModel(work=[["About 40", Gate()]], write_up=[[Gate()]])
    async with create_scripted_session(model, max_seconds=0.5) as session:
        result = await session.ask("6 * 7?")
    assert (result.status, result.answer) == ("budget", "About 40")


async def test_json_calls_do_not_think():
    model = ScriptedModel()
    async with create_scripted_session(model, reasoning="high") as session:
        await session.ask("6 * 7?")
        await session.ask("And this? " + "word " * 8000)
    assert {(request.schema is None, request.reasoning) for request in model.requests} == {
        (True, "high"),
        (False, "none"),
    }


async def test_old_turns_are_condensed_visibly_but_never_the_question_or_a_hint():
    model = ScriptedModel(work=[f"Start {n} " + "filler " * 500 + f"end {n}" for n in range(8)])
    model.context_window = 4000
    question = "Current question " + "q" * 3000
    async with create_scripted_session(model, method="direct") as session:
        for n in range(4):
            await session.ask(f"Question {n}")
        await session.ask(question)
        for n in range(3):
            session.send(Hint(text=f"hint {n} " + "h" * 400))
            await session.run
        assert any("condensed" in entry.text for entry in session.state.turn.log)
    sent = "\n".join(message.content for message in model.requests[-1].messages)
    assert len(sent) <= 3000 * 4
    assert all(text in sent for text in (question, "hint 0 " + "h" * 400, "end 6"))
    assert load_session(session.path).state.earlier[0].outcome.answer.count("filler") == 500


async def test_an_overflow_that_the_server_reports_is_condensed_too():
    class SmallContextModel(ScriptedModel):
        def get_reply(self, part, request):
            fits = sum(len(message.content) for message in request.messages) < 9000
            return "word " * 1500 if fits else [ModelError("Too long.", "overflow")]

    async with create_scripted_session(SmallContextModel(), method="direct") as session:
        assert [(await session.ask(f"Question {n}")).status for n in range(4)] == ["solved"] * 4


async def test_a_question_that_cannot_fit_is_rejected_with_both_sizes():
    model = ScriptedModel()
    model.context_window = 4000
    async with create_scripted_session(model, method="direct") as session:
        result = await session.ask("Sum this up.", [Attachment(name="a.txt", text="x" * 40_000)])
    assert (result.status, model.requests) == ("error", [])
    assert "10,0" in result.note
    assert "3,000" in result.note
