"""One attempt at one question: its session, and its grade."""

from pathlib import Path

from cds_engine import CdsError, ModelPool, Round, Saved, Session, Settings, Turn, final_section, load_session
from cds_tui.bench.grading import grade_response_async
from cds_tui.bench.question import Question
from cds_tui.bench.storage import Grade


def find_saved_session(directory: Path) -> Saved | None:
    """Return the resumable session in `directory`, or None. Corrupt sessions are skipped."""
    for path in sorted(directory.glob("*.jsonl")):
        try:
            saved = load_session(path)
        except CdsError:
            continue
        if saved.state.turn and not saved.corruption_error:
            return saved
    return None


def open_session(directory: Path, settings: Settings, models: ModelPool) -> Session:
    saved = find_saved_session(directory)
    if not saved:
        return Session(settings, models=models, folder=directory)
    session = Session.open(saved.path, settings, models=models)
    # The manifest check has verified the model, but its `api_base` may have changed.
    session.settings = settings
    return session


async def answer_question(session: Session, question: Question) -> Turn:
    turn = session.state.turn
    if not turn:
        await session.ask(question.prompt, question.attachments)
    elif not (turn.outcome and (turn.outcome.answered or turn.outcome.model_failed)):
        await session.resume()
    return session.state.turns[0]


async def grade_turn(turn: Turn, question: Question, repeat: int) -> Grade:
    outcome = turn.outcome
    assert outcome
    by_round: list[bool] = []
    if outcome.answered:
        verdicts = {"": False}
        for text in [*_list_round_answers(turn, question), outcome.answer]:
            if text not in verdicts:
                verdicts[text] = await grade_response_async(text, question)
            by_round.append(verdicts[text])
    elif outcome.model_failed:
        by_round = [False] * max(1, len(turn.rounds))
    return Grade(
        question=_escape_surrogates(question.id),
        repeat=repeat,
        correct=by_round[-1] if by_round else None,
        by_round=by_round,
        status=outcome.status,
        evidence=outcome.evidence,
        note=outcome.note,
        usage=turn.usage,
        seconds=round(turn.seconds, 3),
        fields={_escape_surrogates(name): _escape_surrogates(value) for name, value in question.fields.items()},
    )


def _list_round_answers(turn: Turn, question: Question) -> list[str]:
    """Return the answer after each round but the last. A round without one inherits the previous answer."""
    answers = [""]
    for past_round in turn.rounds[:-1]:
        answers.append(_extract_round_answer(turn, past_round, question) or answers[-1])
    return answers[1:]


def _extract_round_answer(turn: Turn, past_round: Round, question: Question) -> str | None:
    chunks = [chunk for chunk in turn.get_chunks(past_round.number) if not chunk.program_key]
    section = final_section(chunks[-1].text) if chunks else None
    if question.tests:
        # A candidate is only a short key, and never the program.
        return section
    candidate = past_round.candidate or section
    return candidate and f"FINAL ANSWER: {candidate}"


def _escape_surrogates(text: str) -> str:
    """JSON escapes can produce lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()
