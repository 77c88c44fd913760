import asyncio
import io
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import ModelError, Progress, State, Thought, Turn, Usage, events, fold, load_session
from cds_tui.views.formatting import format_usage
from cds_tui.views.labels import should_ring_bell
from cds_tui.views.progress import ProgressPrinter, print_session
from tests.scripted import WORK, ScriptedModel, build_unsolved_review, create_scripted_session


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def terminal_settings(monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "40", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


async def print_run(model):
    stream = io.StringIO()
    printer = ProgressPrinter(stream)
    async with create_scripted_session(model) as session:
        with session.listening(lambda event: printer.handle_event(event, session.state)):
            await session.ask("6 * 7?")
    return stream.getvalue()


def print_events(*log, stream=None, status_line=False):
    stream, state = stream or io.StringIO(), State()
    printer = ProgressPrinter(stream, prints_answers=not status_line)
    for event in (events.Asked(question="?"), events.RoundStarted(round=1), *log):
        state = fold(state, event)
        printer.handle_event(event, state)
    return stream.getvalue().removeprefix("Round 1\n")


def start_call(key):
    return events.CallStarted(key=key, round=1, role="worker", model="m", shown=True)


def stream_text(key, text):
    return events.Streamed(key=key, text=text)


def end_call(key):
    return events.CallEnded(key=key, ending="stop")


async def test_a_run_is_printed_without_json_and_with_thoughts_collapsed():
    thoughts = [Thought("hmm\n")] * 50
    text = await print_run(
        ScriptedModel(work=[[*thoughts, "a [/x] \x1b[2J"]], review=[build_unsolved_review(verify=["n = 1"])])
    )
    assert "Demand: quantitative 4, logic 3" in text
    assert re.search(r"Round 1 · effort \d · .+\n  ▸ thought for 50 words: .*\n  a \[/x] ␛", text)
    assert "verify ○ n = 1" in text
    assert "{" not in text and "\x1b" not in text


async def test_a_retried_stream_with_identical_text_is_printed_once():
    text = await print_run(ScriptedModel(work=[[WORK[:22], ModelError("It broke.", "passing")], WORK]))
    assert text.count("Six sevens") == text.count("FINAL ANSWER") == 1
    assert "(try 2 of 5): It broke." in text


async def test_a_retried_stream_with_different_text_prints_a_retraction():
    text = await print_run(ScriptedModel(work=[["It is 41. ", ModelError("It broke.", "passing")], WORK]))
    assert re.search(r'Disregard the text from "It is 41\.".*\n  Six sevens', text)


def test_parallel_calls_do_not_interleave():
    log = [
        start_call("a"),
        start_call("b"),
        stream_text("b", "B1 "),
        stream_text("a", "A1 "),
        stream_text("b", "B2"),
        end_call("b"),
    ]
    assert print_events(*log, stream_text("a", "A2"), end_call("a")) == "  A1 A2\n  B1 B2\n"


@given(st.lists(st.text("ab \n", max_size=9), max_size=40))
def test_a_terminal_gets_every_character_of_the_trace_in_order(chunks):
    text = print_events(
        start_call("a"), *(stream_text("a", chunk) for chunk in chunks), end_call("a"), stream=FakeTerminal()
    )
    assert "".join(text.split()) == "".join("".join(chunks).split())


def test_terminal_output_wraps_at_word_boundaries():
    chunks = [stream_text("a", chunk) for chunk in ["seven", "teen "] * 5]
    text = print_events(start_call("a"), *chunks, end_call("a"), stream=FakeTerminal())
    assert [row.split() for row in text.splitlines()] == [["seventeen"] * 3, ["seventeen"] * 2]


async def test_the_countdown_overwrites_its_status_line(monkeypatch):
    class ObservedTerminal(FakeTerminal):
        def flush(self):
            written.set()

    written, stream = asyncio.Event(), ObservedTerminal()
    monkeypatch.setattr("time.time", lambda: 100)
    print_events(events.Retrying(at=100, error="Busy.", wait=7, attempt=2, attempts=5), stream=stream, status_line=True)
    monkeypatch.setattr("time.time", lambda: 104)
    written.clear()
    await written.wait()
    assert stream.getvalue().endswith("in 7 s (try 2 of 5): Busy.\r\x1b[K… retrying in 3 s (try 2 of 5): Busy.")


def test_a_download_takes_few_lines_on_a_pipe():
    text = print_events(*(events.ModelLoading(text="Downloading", fraction=n / 1000) for n in range(1001)))
    assert text.splitlines() == [f"Downloading {n}%" for n in range(0, 101, 10)]


async def test_a_printed_session_has_question_trace_and_answer():
    async with create_scripted_session(ScriptedModel()) as session:
        await session.ask("a [/x] b [/]")
    print_session(load_session(session.path).events, stream := io.StringIO())
    expected = (
        r"❯ a \[/x] b \[/]\n.*  Six sevens.*\nAnswer\n42, since 6 \* 7 = 42\.\n✓ checked.*solved in 1 round.*4 calls"
    )
    assert re.match(expected, stream.getvalue(), re.DOTALL)


def test_importing_progress_does_not_load_rich():
    code = "import sys, cds_tui.views.progress; sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (Usage(), "0 calls"),
        (Usage(calls=7, output=2100, cost=0.004), "7 calls · 2.1k tokens · $0.004"),
        (Usage(calls=1, output=50, cost=0.5, estimated=True), "1 call · ~50 tokens · ~$0.50"),
        (Usage(calls=1, output=999_999, cost=None), "1 call · 1.0M tokens · cost unknown"),
        (Usage(calls=1, output=1, cost=1e-6), "1 call · 1 token · <$0.0001"),
    ],
)
def test_format_usage_marks_estimates(usage, expected):
    assert format_usage(usage) == expected


@pytest.mark.parametrize(
    ("event", "seconds", "expected"),
    [(events.Pause(reason="risk"), 60, True), (events.Pause(reason="risk"), 1, False), (events.Pause(), 60, False)],
)
def test_the_bell_is_for_long_runs_that_wait_for_the_user(event, seconds, expected):
    assert should_ring_bell(event, Turn("?", seconds=seconds)) == expected


@pytest.mark.parametrize(
    ("replies", "heading_count"),
    [(["It is **42**."], 1), ([["It is 41. ", ModelError("Broke.", "passing")], "It is **42**."], 2)],
)
async def test_a_streamed_answer_is_printed_again_only_after_a_retraction(replies, heading_count):
    printer = ProgressPrinter(stream := FakeTerminal(), prints_answers=True)
    async with create_scripted_session(ScriptedModel(work=replies), method="direct") as session:
        with session.listening(lambda event: printer.handle_event(event, session.state)):
            await session.ask("6 * 7?")
    assert stream.getvalue().count("Answer\n") == stream.getvalue().count("It is 42.\n") == heading_count


@pytest.mark.parametrize(("verify", "word"), [(("It may be 41.",), "disputed"), ((), "solved")])
def test_an_answer_that_the_evidence_disputes_is_not_called_solved(verify, word):
    progress = Progress(solved=True, candidate="42", critique="It may be 41.", verify=verify)
    assert f"→ 42 · {word} ·" in print_events(events.Assessed(progress=progress, residual={}))
