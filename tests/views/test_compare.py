from rich.console import Console

from cds_engine import Hint, ModelPool, Session, State, fork_session, load_session
from cds_tui.views.compare import render_comparison
from tests.scripted import ScriptedModel, build_comparison_reply


def capture_comparison(left, right):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(render_comparison(left, right))
    return capture.get()


async def test_comparison_shows_the_divergence_point_and_both_outcomes(saved):
    model = ScriptedModel(work=["FINAL ANSWER: forty-two [/] \x1b[2J"], compare=[build_comparison_reply(same=True)])
    async with Session.open(fork_session(saved.path, round=1, turn=1), models=ModelPool(model)) as fork:
        fork.send(Hint(text="use [red]words"))
        await fork.run
    text = capture_comparison(saved.state, fork.state)
    assert text.startswith("They part at round 2 of question 1.")
    assert "round 1 =" in text
    assert "round 2 ≠" in text
    assert 'you hinted "use [red]words"' in text
    assert any("42!" in line and "forty-two [/] ␛[2J" in line for line in text.splitlines())
    assert f"${saved.state.turns[0].usage.cost:.3f}" in text


def test_comparison_handles_identical_and_shorter_branches(saved):
    assert capture_comparison(saved.state, load_session(fork_session(saved.path)).state).startswith(
        "They do not differ."
    )
    assert capture_comparison(load_session(fork_session(saved.path, turn=1)).state, saved.state).startswith(
        "They part at question 2"
    )
    assert capture_comparison(State(), saved.state).startswith("They part at question 1")
