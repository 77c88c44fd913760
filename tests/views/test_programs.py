"""A worker's programs, as each front end shows them."""

import io
import json
from dataclasses import replace

import pytest
from rich.console import Console

from cds_engine import Outcome, State, Stop, fold, load_session
from cds_tui.export.data import render_json, render_jsonl
from cds_tui.export.document import render_document
from cds_tui.export.html import HtmlMarkup
from cds_tui.export.markdown import MarkdownMarkup
from cds_tui.screen.rows import render_rows
from cds_tui.server.reasoning import ReasoningRenderer
from cds_tui.server.token_quota import build_truncated_outcome
from cds_tui.views.compare import render_comparison
from cds_tui.views.labels import describe_status, get_evidence_mark
from cds_tui.views.progress import print_session
from cds_tui.views.reports import render_evidence
from cds_tui.views.transcript import build_transcript
from tests.scripted import ScriptedModel, create_scripted_session, wait_until

REPLIES = [
    "First try.\n```python run\nmissing_name\n```\n",
    "Second try.\n```python run\nn = 111 * 111\nprint(chr(27) + chr(60) + 'script>', n)\n```\nIt prints 5.\n",
    "Last reply.\nFINAL ANSWER: done",
]


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
async def saved():
    async with create_scripted_session(ScriptedModel(work=REPLIES), method="cot", tools="on") as session:
        await session.ask("What is 111 squared?")
    return load_session(session.path)


def render_progress(saved, stream=None):
    print_session(saved.events, stream := stream or io.StringIO())
    return stream.getvalue()


def render_reasoning(saved):
    renderer, state, parts = ReasoningRenderer(), State(), []
    for event in saved.events:
        if (state := fold(state, event)).turn:
            renderer.handle_event(event, state.turn)
            parts.append(renderer.drain_text())
    return "".join(parts)


def render_screen(saved):
    """The expanded rows, without the list of programs under the answer."""
    rows = render_rows(build_transcript(saved.state.turn), lambda row_id, _: row_id != "checks")
    return "\n".join(row.text for row in rows)


def render_markdown(saved):
    return render_document(saved.state, MarkdownMarkup(), full=False)


def render_html(saved):
    return render_document(saved.state, HtmlMarkup(), full=False)


@pytest.mark.parametrize("render", [render_progress, render_reasoning, render_screen, render_markdown, render_html])
def test_each_program_is_shown_once_between_the_replies(saved, render):
    text = render(saved)
    offsets = [text.index(part) for part in ("First try", "1 line failed", "Second try", "2 lines ran", "12321")]
    assert offsets == sorted(offsets)
    assert "NameError" in text
    assert text.count("chr") == 2


@pytest.mark.parametrize("render", [render_progress, render_reasoning])
def test_streamed_text_after_a_block_is_retracted(saved, render):
    assert render(saved).count('Disregard the text from "It prints 5."') == 1


def test_output_stays_text(saved):
    assert "\x1b" not in render_progress(saved) + render_markdown(saved) + render_html(saved)
    assert "<script>" not in render_html(saved)


def test_a_terminal_titles_only_the_last_reply_as_the_answer(saved):
    text = render_progress(saved, TerminalStream())
    assert text.count("Answer") == 1
    assert text.index("Answer") > text.index("12321")


def test_evidence_comparison_and_data_exports_list_the_programs(saved):
    console = Console(file=io.StringIO(), width=160)
    console.print(render_comparison(saved.state, saved.state))
    for text in (render_evidence(saved.state.turn), console.file.getvalue()):
        assert "✗ " in text
        assert "12321" in text
    for turn in (json.loads(render_json(saved.state))["turns"][0], json.loads(render_jsonl(saved.state))):
        assert [program["status"] for program in turn["rounds"][0]["programs"]] == ["failed", "succeeded"]


def test_the_output_limit_of_the_server_never_returns_an_intermediate_reply(saved):
    turn = saved.state.turn
    unfinished = replace(turn, calls=dict(list(turn.calls.items())[:2]))
    assert build_truncated_outcome(unfinished, "The limit was reached.").answer == ""


async def test_a_running_program_shows_in_the_status_and_is_marked_when_interrupted():
    model = ScriptedModel(work=["```python run\nwhile True: pass\n```"])
    async with create_scripted_session(model, method="cot", tools="on") as session:
        run = session.ask("How long?")
        await wait_until(session, lambda turn: turn.programs)
        assert describe_status(session.state.turn, 0) == "working · running a program"
        run.send(Stop())
        await run
    assert "■ A program of 1 line was interrupted" in render_progress(load_session(session.path))


def test_computed_has_its_own_mark():
    labels = ("computed", "checked", "judged", "unsettled")
    assert len({get_evidence_mark(Outcome(answer="42", evidence=label)) for label in labels}) == len(labels)
