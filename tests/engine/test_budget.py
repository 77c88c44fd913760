"""No run spends more than its limits allow."""

import json

import pytest

from cds_engine import Attachment, End, Force, ModelPool, ModelSpec, Session, Settings, Text, Usage, load_session
from cds_engine.runtime.calls.condenser import estimate_message_tokens
from tests.scripted import Gate, ScriptedModel, create_scripted_session


class MeteredModel(ScriptedModel):
    """Bills each prompt as a cache write and each reply as `output_tokens`, or as `max_tokens` if that is lower."""

    def __init__(self, name="metered", *, output_tokens=1000, dollars_per_million=(3, 15), **replies):
        super().__init__(name, **replies)
        self.total_cost = 0
        self._output_tokens, self._prices = output_tokens, dollars_per_million

    def price(self, usage):
        return self._prices and (usage.fresh_input * self._prices[0] + usage.output * self._prices[1]) / 1e6

    async def stream(self, request):
        async for piece in super().stream(request):
            if isinstance(piece, End):
                usage = Usage(
                    fresh_input=estimate_message_tokens(request.messages),
                    output=min(self._output_tokens, request.max_tokens),
                )
                cost = self._prices and self.price(usage) + self.price(Usage(fresh_input=usage.fresh_input)) / 4
                self.total_cost += cost or 0
                reason = "length" if request.max_tokens < self._output_tokens else piece.reason
                piece = End(reason, usage.model_copy(update={"cost": cost}))
            yield piece


def create_session(model, method, *other_models, **settings):
    settings = Settings(**{"model": model.name, "method": "direct", "retry_delay": 0, **settings})
    return Session(settings, models=ModelPool(model, *other_models), methods={"direct": method})


async def work_forever(ctx):
    while await ctx.next_round(done=False):
        await ctx.call("profiler", ctx.task(), schema={"type": "object"})
        await ctx.work(ctx.task())


@pytest.mark.parametrize("max_cost", [0.005, 0.03, 0.1])
@pytest.mark.parametrize("method", ["direct", "cds", "self-consistency", "tot", "meta-r1"])
async def test_no_method_exceeds_the_cost_limit(method, max_cost):
    model = MeteredModel(output_tokens=3000)
    async with create_scripted_session(model, method=method, max_cost=max_cost, attended=False) as session:
        result = await session.ask("What is 6 * 7?")
    assert model.total_cost <= max_cost
    assert result.answer or "max_cost" in result.note


async def test_the_token_limit_includes_the_last_call():
    async with create_session(MeteredModel(), work_forever, max_tokens=4500) as session:
        result = await session.ask("What is 6 * 7?")
    assert (result.status, result.short_answer) == ("budget", "42")
    assert 4000 < result.usage.tokens <= 4500
    assert "4,500 tokens" in result.note


async def test_the_known_cost_is_limited_when_another_price_is_unknown():
    model, unpriced = MeteredModel(), MeteredModel("unpriced", dollars_per_million=None)
    async with create_session(model, work_forever, unpriced, roles={"profiler": "unpriced"}, max_cost=0.1) as session:
        result = await session.ask("What is 6 * 7?")
    assert (result.status, result.usage.cost, result.short_answer) == ("budget", None, "42")
    assert 0.09 < model.total_cost <= 0.1


async def test_a_prompt_that_exceeds_the_limit_is_not_sent():
    model = MeteredModel()
    async with create_scripted_session(model, tools="off") as session:
        first = await session.ask("Summarize.", [Attachment(name="a.txt", text="word " * 600_000)])
        second = await session.ask("thanks!")
    assert (first.status, second.status) == ("error", "error")
    assert model.total_cost < 0.1
    assert "$2" in first.note


async def test_a_budget_for_one_call_is_spent_on_the_answer():
    model = MeteredModel()
    async with create_session(model, work_forever) as session:
        result = await session.ask("Summarize.", [Attachment(name="a.txt", text="word " * 300_000)])
    assert (result.status, bool(result.answer), len(model.requests)) == ("budget", True, 1)


async def test_continuations_count_against_the_limit():
    model = MeteredModel(work=[["It is 4", End("length")]], **{"continue": [["2", End("length")]] * 2})
    model.max_output = 1000
    async with create_scripted_session(model, method="direct", max_cost=0.02) as session:
        result = await session.ask("What is 6 * 7?")
        resumed = await session.resume()
    assert (result.status, result.answer, resumed.answer) == ("budget", "It is 42", "It is 42")
    assert model.total_cost <= 0.02


async def test_a_forced_answer_that_exceeds_the_limit_returns_the_existing_text():
    gate = Gate()
    model = MeteredModel(work=[[Text("About 40"), gate]])
    async with create_scripted_session(model, method="direct") as session:
        run = session.ask("Summarize.", [Attachment(name="a.txt", text="word " * 300_000)])
        await gate.reached.wait()
        session.send(Force())
        result = await run
    assert (result.status, result.answer, len(model.requests)) == ("budget", "About 40", 1)


@pytest.mark.parametrize("value", [-1000, None, float("nan"), float("-inf"), "free"])
@pytest.mark.parametrize("fields", [["cost"], ["fresh_input", "cached_input", "output"]])
async def test_a_session_file_cannot_raise_a_limit(fields, value):
    async with create_session(MeteredModel(), work_forever, max_cost=0.05) as session:
        await session.ask("What is 6 * 7?")
    events = [json.loads(line) for line in session.path.read_text().splitlines()]
    for event in events:
        if event["type"] == "billed":
            event["usage"] |= dict.fromkeys(fields, value)
    session.path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    assert load_session(session.path).corruption_error is None

    model = MeteredModel()
    settings = Settings(model=model.name, max_cost=0.06, max_tokens=5000)
    async with Session.open(session.path, settings, models=ModelPool(model), methods={"direct": work_forever}) as copy:
        result = await copy.resume()
    assert result.status == "budget"
    assert model.total_cost <= 0.06
    assert sum(min(1000, request.max_tokens) for request in model.requests) <= 5000


@pytest.mark.parametrize(("prices", "expected_status"), [(None, "budget"), ((0, 0), "solved")])
async def test_only_an_unknown_price_has_a_default_token_limit(prices, expected_status):
    model = MeteredModel(dollars_per_million=prices)
    async with create_scripted_session(model, tools="off") as session:
        result = await session.ask("Summarize.", [Attachment(name="a.txt", text="word " * 210_000)])
    assert result.status == expected_status


@pytest.mark.parametrize(
    ("model_id", "api_base", "expected_cost"),
    [
        ("llamacpp/test", None, 0),
        ("lm_studio/test", "http://127.0.0.1:5000/v1", 0),
        ("hosted_vllm/test", "http://192.168.1.20:8000/v1", 0),
        ("hosted_vllm/test", "https://proxy.example.com/v1", None),
        ("openai/test", "http://localhost:4000/v1", None),
    ],
)
def test_only_a_known_local_back_end_is_free(model_id, api_base, expected_cost):
    model = ModelPool().get(ModelSpec(id=model_id, api_base=api_base))
    assert model.price(Usage(fresh_input=1000, output=1000)) == expected_cost
