import pytest

from cds_engine import Hint, load_session
from tests.scripted import (
    ScriptedModel,
    build_comparison_reply,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
)


@pytest.fixture
async def saved():
    """Two rounds, a third after a hint, and then a second question."""
    reviews = [build_unsolved_review(contradiction=0.4), build_review_reply(), build_review_reply()]
    work = ["Six sevens make 41.\nFINAL ANSWER: 41", "No: 6*7*1 = 42.\nFINAL ANSWER: 42", "Counted.\nFINAL ANSWER: 42!"]
    async with create_scripted_session(
        ScriptedModel(review=reviews, work=work, compare=[build_comparison_reply(same=True)])
    ) as session:
        await session.ask("What is 6 times 7?")
        session.send(Hint(text="count them"))
        await session.run
        await session.ask("And 7 times 6?")
    return load_session(session.path)
