"""Helpers shared by the method tests."""

from tests.scripted import DEFAULTS, ScriptedModel, build_review_reply, create_scripted_session, join_messages

QUESTION = "What is 6 times 7?"
HINT = "Count in base nine."
HINTED_WORK = "That is four nines and six.\nFINAL ANSWER: 46"

HINTED_DEFAULTS = {
    **DEFAULTS,
    "work": HINTED_WORK,
    "attempt": HINTED_WORK,
    "program": "```python\nprint(10 * (6 * 7 // 9) + 6 * 7 % 9)\n```",
    "paper_review": build_review_reply(answer_candidate="46"),
    "write_up": "The answer is 46.",
}


class HintAwareModel(ScriptedModel):
    """By default it answers 42, or 46 if the prompt contains HINT."""

    returns_malformed_json = False

    def get_reply(self, name, request):
        if request.schema and self.returns_malformed_json:
            return '{oops: [[, "rating": 7, <html>'
        return self.script.take_reply(name, HINTED_DEFAULTS if HINT in join_messages(request) else DEFAULTS)


async def run_method(method, model, options=None, **settings):
    """Run `method` on QUESTION and return the finished turn."""
    async with create_scripted_session(
        model, method=method, method_options={method: options or {}}, **settings
    ) as session:
        await session.ask(QUESTION)
        return session.state.turn
