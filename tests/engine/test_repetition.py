"""A call that loops is stopped, and requested repetition is not."""

import random
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import Attachment, End, Outcome, Thought
from cds_engine.runtime.calls import repetition
from tests.scripted import ScriptedModel, create_scripted_session

LOOPS = {
    "sentence": "Then we add the two numbers again.\n" * 2000,
    "spaces": " " * 60_000,
    "irregular_whitespace": "".join(random.Random(0).choices(" \n\t", k=60_000)),
    "zeros": "0," * 30_000,
    "chinese": "我们再算一次" * 10_000,
    "counting": ",".join(map(str, range(12_000))),
    "numbered_steps": "".join(f"{index}. Add again.\n" for index in range(4000)),
    "paragraph": " ".join(f"{first}{second}" for first in "abcdefghijklmno" for second in "aeiou") * 300,
    "program": "```python\n" + "x = x + 1\n" * 6000,
}
REQUESTED_OUTPUTS = {
    "Print a 60 by 60 table of zeros.": ("| 0 " * 60 + "|\n") * 60,
    "Print a table of zeros, twenty by twenty.": ("| 0 " * 20 + "|\n") * 20,
    "List the numbers from one to five hundred.": ", ".join(map(str, range(1, 501))),
    "Count to 3,000.": "\n".join(map(str, range(1, 3001))),
    "Write 'I will not chew gum' 300 times.": "I will not chew gum.\n" * 300,
    "Write tests for add.": "".join(f"def test_add_{n}():\n    assert add({n}, 1) == {n + 1}\n\n" for n in range(80)),
    "Write 400 assertions.": "".join(f"assert square({n}) == {n * n}\n" for n in range(400)),
}


def split_into_pieces(text):
    return ["".join(piece) for piece in batched(text, 16, strict=False)]


async def ask_directly(model, question="What is 6 * 7?", attachments=(), **settings):
    async with create_scripted_session(model, **{"method": "direct", **settings}) as session:
        result = await session.ask(question, attachments)
    return result, session.state.turn


@pytest.mark.parametrize("name", LOOPS)
async def test_looping_text_is_stopped_and_not_continued(name):
    model = ScriptedModel(work=[split_into_pieces("Start. " + LOOPS[name])])
    result, turn = await ask_directly(model)
    assert (len(model.requests), result.status) == (1, "budget")
    assert len(turn.get_chunks()[0].text) < 8000


async def test_a_number_in_the_question_does_not_permit_a_repeated_sentence():
    model = ScriptedModel(work=[split_into_pieces(LOOPS["sentence"])])
    _, turn = await ask_directly(model, "I have 1000 apples and eat 7. How many remain?")
    assert len(turn.get_chunks()[0].text) < 3000


@pytest.mark.parametrize("name", LOOPS)
async def test_looping_thinking_is_retried_with_less_reasoning(name):
    model = ScriptedModel(work=[[*map(Thought, split_into_pieces(LOOPS[name]))], "42"])
    result, _ = await ask_directly(model, reasoning="high")
    assert (result.answer, [request.reasoning for request in model.requests]) == ("42", ["high", "low"])
    assert result.usage.output < 4000


async def test_thinking_that_always_loops_ends_in_an_error_that_names_the_loop():
    model = ScriptedModel(work=[split_into_pieces("<think>" + LOOPS["sentence"])] * 4)
    result, _ = await ask_directly(model, retries=1)
    assert (result.status, len(model.requests)) == ("error", 4)
    assert "loop" in result.note


async def test_a_loop_that_reaches_the_output_limit_is_not_continued():
    model = ScriptedModel(work=[["Add again. " * 50, End("length")]])
    await ask_directly(model)
    assert len(model.requests) == 1


@pytest.mark.parametrize("question", REQUESTED_OUTPUTS)
async def test_requested_repetition_is_complete(question):
    expected = REQUESTED_OUTPUTS[question]
    result, _ = await ask_directly(ScriptedModel(work=[split_into_pieces(expected)]), question)
    assert (result.status, result.answer.strip()) == ("solved", expected.strip())


async def test_one_output_row_per_attachment_row_is_complete():
    attachment = Attachment(name="data.csv", text="".join(f"{n},{n * n}\n" for n in range(900)))
    expected = "\n".join(f"| {n} | {n * n} |" for n in range(900))
    result, _ = await ask_directly(ScriptedModel(work=[split_into_pieces(expected)]), "As a table.", [attachment])
    assert result.answer == expected


@given(st.text(min_size=1, max_size=60), st.text(max_size=60))
def test_any_repeated_unit_is_detected(unit, prefix):
    assert repetition.LoopDetector().is_looping(prefix + unit * 2400, repetition.TEXT_SPANS)


def test_the_total_length_checked_is_linear():
    length = total_length = 0
    while length < 2_000_000:
        length = repetition.compute_next_check(length)
        total_length += length
    assert total_length < 20 * length


class ReplyModel(ScriptedModel):
    def __init__(self, reply):
        super().__init__()
        self._reply = reply

    def get_reply(self, part, request):
        return self._reply


async def run_method(model, monkeypatch, settings=frozendict(), **call_options):
    async def call_once(ctx):
        call = await ctx.call("evaluator", ctx.task(), **call_options)
        return Outcome(answer=call.text, note=call.ending)

    monkeypatch.setattr("cds_engine.methods.direct.run", call_once)
    result, _ = await ask_directly(model, **settings)
    return result


async def test_looping_json_is_stopped(monkeypatch):
    model = ReplyModel(split_into_pieces('{"scores": [' + LOOPS["zeros"]))
    result = await run_method(model, monkeypatch, schema={"type": "object"})
    assert (result.note, len(result.answer) < 1000) == ("length", True)


async def test_max_tokens_limits_one_call_without_continuation(monkeypatch):
    model = ReplyModel(["It is 4", End("length")])
    result = await run_method(model, monkeypatch, max_tokens=7)
    assert (result.note, [request.max_tokens for request in model.requests]) == ("length", [7])


@pytest.mark.parametrize(("user_reasoning", "expected"), [(None, "low"), ("high", "high")])
async def test_the_reasoning_of_a_call_yields_to_the_user_setting(monkeypatch, user_reasoning, expected):
    model = ReplyModel("42")
    await run_method(model, monkeypatch, {"reasoning": user_reasoning}, reasoning="low")
    assert model.requests[0].reasoning == expected
