"""Render the transcript's diff on a plain terminal or a pipe, for `cds ask`, the REPL and a printed replay."""

import asyncio
import time
from collections.abc import Iterable

from cds_engine import Event, State, Turn, events, fold
from cds_tui.text.escaping import fit_line
from cds_tui.views.blocks import Answer, AttachedFile, Block, Line, Program, Reply, RoundHeading
from cds_tui.views.diff import ReplyDelta, TranscriptDiff
from cds_tui.views.formatting import format_count, format_model, format_word_count
from cds_tui.views.labels import describe_activity, is_single_reply
from cds_tui.views.terminal_writer import INDENT, Stream, Style, TerminalWriter
lazy from cds_tui.text.terminal import StreamingAnswer

_MAX_LINE_CELLS = 400
_MAX_OUTPUT_LINES = 8
_COUNTDOWN_INTERVAL_SECONDS = 0.25


class ProgressPrinter:
    def __init__(self, stream: Stream, turn: Turn | None = None, *, prints_answers: bool = False) -> None:
        """Print what is added to `turn` and to later turns, except the questions.

        Without `prints_answers` the caller prints the outcome, and a terminal gets a status line instead.
        """
        self.writer = TerminalWriter(stream)
        self._diff = TranscriptDiff(turn)
        self._turn = turn or Turn("")
        self._prints_answers = prints_answers
        self._streams_answers = prints_answers and stream.isatty()
        self._has_status_line = self.writer.is_terminal and not prints_answers
        self._run_header = ""
        self._is_reply_open = False
        self._is_reply_retracted = False
        self._answer: StreamingAnswer | None = None
        self._streamed_answer: str | None = None
        self._countdown: asyncio.TimerHandle | None = None

    def handle_event(self, event: Event, state: State) -> None:
        """Print what `event` changed, given the `state` just after it. A closed stream raises no error."""
        if state.turn is None:
            return
        self._turn = state.turn
        if isinstance(event, events.RunStarted):
            if (header := f"{format_model(event.settings.model)} · {event.settings.method}") != self._run_header:
                self._print_line(header, "dim")
            self._run_header, self._streamed_answer = header, None
        elif isinstance(event, events.Resume):
            self._print_line("Resumed.", "dim")
        self._diff.update(event, state.turn)
        for change in self._diff.drain_changes():
            self.print_block(change)
        if self._has_status_line:
            self._update_status()

    def get_answer_tail(self) -> str:
        """Return the rows of a streaming answer that are not printed yet, because they can still change."""
        return self._answer.peek_tail() if self._answer else ""

    def print_block(self, block: Block | ReplyDelta) -> None:
        match block:
            case ReplyDelta() if self._streams_answers or block.reply.call.role != "writer":
                self._print_delta(block)
            case Reply() if block.call.role == "writer" and not self._streams_answers:
                self._print_line("Writing the answer…", "dim")
            case AttachedFile():
                self._print_line(f"Attached {block.title}")
            case RoundHeading() if not (self._streams_answers and is_single_reply(self._turn)):
                self.writer.print_lines(" ".join(block.title.split()), "bold")
            case Program(run=run) if run:
                if run.status != "running" or not self._has_status_line:
                    self._print_program_output(block)
            case Program():
                self._print_line(f"{block.mark} {block.title}")
            case Answer() if self._prints_answers:
                self._print_answer(block)
            case Line(kind="pause"):
                self.writer.print_lines(block.text, "bold")
            case Line(kind="note"):
                self.writer.print_lines(f"{block.mark} {block.text}")
            case Line(kind="pending_input"):
                self._print_line(f"{block.mark} noted for the next round")
            case Line(kind="loading") if not self._has_status_line:
                self._print_line(block.text, "dim")
            case Line() if block.kind not in ("thinking", "control", "loading"):
                is_detail = block.kind in ("critique", "target") or (block.kind == "assessment" and not block.mark)
                self._print_line(f"{block.mark} {block.text}", indent=INDENT * is_detail)

    def _print_program_output(self, program: Program) -> None:
        self._print_line(f"{program.mark} {program.title}")
        lines = program.output.splitlines()
        # The end has the result or the error.
        if omitted_count := len(lines[:-_MAX_OUTPUT_LINES]):
            self._print_line(f"({format_count(omitted_count, 'earlier line')})", "dim", INDENT)
        for line in lines[-_MAX_OUTPUT_LINES:]:
            self.writer.print_lines(f"{INDENT}│ {line}", "dim")

    def _print_answer(self, answer: Answer) -> None:
        text = answer.outcome.answer
        if answer.outcome.answered and text.strip() != self._streamed_answer:
            self.writer.print_lines(f"\n{answer.title}", "bold")
            if self.writer.is_terminal:
                self.writer.write_raw(self._begin_answer().feed(text))
                self._end_answer()
            else:
                self.writer.print_lines(text)
        if answer.evidence:
            advice = " /evidence shows the checks." if answer.checks and answer.outcome.answered else ""
            self.writer.print_lines(f"{answer.evidence_mark} {answer.evidence}{advice}")
        self.writer.print_lines(answer.summary, "dim")

    def _print_delta(self, delta: ReplyDelta) -> None:
        call = delta.reply.call
        if not self._is_reply_open:
            if not call.text and call.ending is None:  # Thinking is summarized once it has ended.
                return
            self._open_reply(delta.reply)
        elif delta.retraction:
            if self._answer:
                self._end_answer()
                self._begin_answer()
            self._print_line(f"! {delta.retraction}")
            self._is_reply_retracted = True
        if not self._answer:
            self.writer.append_text(delta.text)
        elif rows := self._answer.feed(delta.text):
            self.writer.write_raw(rows)
        if call.ending:
            self._close_reply(delta.reply)

    def _open_reply(self, reply: Reply) -> None:
        call = reply.call
        self._is_reply_open, self._is_reply_retracted, self._streamed_answer = True, False, None
        if call.label:
            self._print_line(f"[{call.label}]", indent=INDENT)
        if call.thought:
            summary = f"▸ thought for {format_word_count(call.thought)}: {fit_line(call.thought, 50)}"
            self._print_line(summary, "dim", INDENT)
        if reply.is_answer and self._streams_answers and call.text:
            self.writer.print_lines("\nAnswer", "bold")
            self._begin_answer()

    def _close_reply(self, reply: Reply) -> None:
        self._is_reply_open = False
        if self._answer:
            self._end_answer()
            self._streamed_answer = None if self._is_reply_retracted else reply.call.text.strip()
        if reply.truncation:
            self._print_line(f"({reply.truncation})", "dim", INDENT)
        self.writer.end_line()

    def _begin_answer(self) -> StreamingAnswer:
        self._answer = StreamingAnswer(self.writer.get_width() or 80, styled=self.writer.is_styled)
        return self._answer

    def _end_answer(self) -> None:
        self.writer.write_raw(self.get_answer_tail())
        self._answer = None

    def _update_status(self) -> None:
        if self._countdown:
            self._countdown.cancel()
        activity = describe_activity(self._turn, time.time())
        self.writer.set_status(activity and f"… {activity}")
        if isinstance(self._turn.waiting, events.Retrying):
            self._countdown = asyncio.get_running_loop().call_later(_COUNTDOWN_INTERVAL_SECONDS, self._update_status)

    def _print_line(self, text: str, style: Style = "plain", indent: str = "") -> None:
        self.writer.print_lines(indent + fit_line(text, _MAX_LINE_CELLS), style)


def print_session(log: Iterable[Event], stream: Stream) -> None:
    """Print saved events in order, with each question, answer and ending."""
    printer, state = ProgressPrinter(stream, prints_answers=True), State()
    for event in log:
        state = fold(state, event)
        if isinstance(event, events.Asked | events.Recalled):
            printer.writer.print_lines("\n" * bool(state.earlier) + f"❯ {event.question}", "bold")
        printer.handle_event(event, state)
    if state.turn and not state.turn.outcome:
        # Ending the calls in flight flushes the replies that are queued behind them.
        for call in state.turn.in_flight:
            state = fold(state, end := events.CallEnded(key=call.key, ending="cut"))
            printer.handle_event(end, state)
        printer.writer.print_lines("The session ends here, unfinished.")
