"""Convert a session's state to prompt messages."""

from cds_engine.core.messages import Message
from cds_engine.core.state import State, Turn
from cds_engine.runtime.attachment_presenter import AttachmentPresenter
from cds_engine.runtime.calls.condenser import AttachmentMessage
from cds_engine.runtime.templates import render_prompt, render_prompts

MIN_DOCUMENT_LENGTH = 2000
"""A question of this many characters is treated as an attachment: it probably contains a pasted document."""


def build_question_message(turn: Turn, presenter: AttachmentPresenter) -> Message:
    return Message(
        "user",
        render_prompt("question", turn=turn, attachments=presenter.present_attachments(turn), hints=()),
        keep=True,
    )


def build_history_messages(state: State, presenter: AttachmentPresenter) -> list[Message]:
    """Earlier questions, attachments, hints and answers, without their traces."""
    turns = [turn for turn in state.earlier if not turn.replaced]
    questions = render_prompts(
        "question",
        ({"turn": turn, "attachments": presenter.present_attachments(turn), "hints": turn.hints} for turn in turns),
    )
    messages: list[Message] = []
    for number, (turn, question) in enumerate(zip(turns, questions, strict=True), 1):
        names = [attachment.name for attachment in turn.attachments]
        if len(turn.question) >= MIN_DOCUMENT_LENGTH:
            names.append(f"the text of question {number}")
        messages.append(AttachmentMessage("user", question, names=tuple(names)) if names else Message("user", question))
        messages.append(Message("assistant", _get_answer_text(turn)))
    return messages


def _get_answer_text(turn: Turn) -> str:
    outcome = turn.answers[max(turn.answers)] if turn.answers else turn.outcome
    if outcome and outcome.answer:
        return outcome.answer
    last_reply_text = next((call.text for call in reversed([*turn.calls.values()]) if call.shown and call.text), "")
    return render_prompt("unanswered", text=last_reply_text)


def build_trace_messages(turn: Turn, rounds: range) -> list[Message]:
    """Return the chunks of `rounds`, each quoted in a separate user message so that it can be condensed alone."""
    chunks = (chunk for chunk in turn.get_chunks() if chunk.round in rounds and (chunk.text or chunk.thought))
    programs = {program.call_key: [program] for program in turn.programs.values() if program.output}
    return [
        Message("user", render_prompt("chunk", chunk=chunk, programs=programs.get(chunk.key, ()))) for chunk in chunks
    ]
