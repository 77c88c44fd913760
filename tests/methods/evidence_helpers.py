"""Helpers shared by the evidence tests."""

import json
from itertools import repeat

from cds_engine import load_session
from tests.scripted import ScriptedModel, build_profile_reply, create_scripted_session

DEFAULT_QUESTION = "How many are 6 * 7 eggs?"
INCONCLUSIVE = "I tried several ways.\n\nNone of them led anywhere."


def build_answer_reply(number):
    return f"I count {number} of the 100.\nFINAL ANSWER: {number}\nI counted them."


def format_code_block(source):
    return f"```python\n{source}\n```"


def create_code_model(*work, wrong_examples=()):
    """A model for a coding task. `wrong_examples` numbers the task's examples that it takes for a bug report."""
    return ScriptedModel(
        open=[build_profile_reply(kind="code", demand=["technical 2"])],
        work=work,
        required_examples=repeat(json.dumps({"wrong": wrong_examples})),
    )


async def solve_with_evidence(model, question=DEFAULT_QUESTION, **settings):
    async with create_scripted_session(model, **settings) as session:
        result = await session.ask(question)
    assert load_session(session.path).state == session.state
    return result, session.state.turn
