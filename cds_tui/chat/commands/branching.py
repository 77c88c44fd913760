"""Commands that fork a session or repeat its last question."""

import re

from cds_tui.chat.commands.base import Argument, Choices, CommandGroup
from cds_tui.chat.commands.sessions import list_other_sessions
lazy from cds_engine import CdsError, load_session
lazy from cds_tui.chat.conversation import Conversation, check_steering_length

GROUP = CommandGroup("Go back")
_FORK_POINT = r"(?:(?P<turn>[0-9]{1,9}):)?(?P<round>[0-9]{1,9})(?:\s+|\Z)"


def _list_fork_points(chat: Conversation) -> Choices:
    turns = chat.state.turns
    return [
        (f"{number}:{round}" if number < len(turns) else str(round), description)
        for number, turn in reversed(list(enumerate(turns, 1)))
        for round, description in enumerate([turn.question[:200], *(past.action for past in turn.rounds)])
    ]


@GROUP.register("/rewind [TURN:]N", "Go on in a copy that ends after round N", choices=_list_fork_points)
async def rewind_session(chat: Conversation, argument: Argument) -> str:
    if not re.fullmatch(_FORK_POINT, argument.text):
        raise CdsError("Name a round, as in /rewind 2, or a question and its round, as in /rewind 1:2.")
    return await fork_session(chat, argument)


@GROUP.register("/fork [[TURN:]N] [HINT]", "Go on in a copy, with a hint", choices=_list_fork_points)
async def fork_session(chat: Conversation, argument: Argument) -> str:
    original_id = chat.state.id
    point = re.match(_FORK_POINT, argument.text)
    hint = check_steering_length(argument.text[point.end() :] if point else argument.text)
    files = await chat.read_mentioned_files(hint, argument.pasted)
    await chat.fork(int(point["round"]) if point else None, int(point["turn"]) if point and point["turn"] else None)
    reply = f"This is a copy of {original_id} up to round {len(chat.turn.rounds)}; the original is kept."
    if hint:
        chat.send_hint(hint, files)
        return f"{reply} /compare shows both."
    return f"{reply} /hint TEXT or /resume goes on from here, after /model or /method if you like."


@GROUP.register("/compare [ID]", "Compare with the original or another session", choices=list_other_sessions)
def compare_sessions(chat: Conversation, argument: Argument) -> None:
    parent = chat.state.parent
    if not (reference := argument.text or (parent.id if parent else "")):
        raise CdsError("This session is no fork. Name another, as in /compare ID.")
    chat.front_end.show_comparison(load_session(reference).state)


@GROUP.register("/retry", "Resume a failed or stopped run, or else ask again")
def retry_question(chat: Conversation, _: Argument) -> None:
    turn = chat.turn
    if turn.outcome and turn.outcome.answered:
        chat.ask(turn.question, turn.attachments, replace_last=True)
    else:
        chat.session.resume()


@GROUP.register("/edit [TEXT]", "Edit the last question and ask it again")
async def edit_question(chat: Conversation, argument: Argument) -> None:
    turn = chat.turn
    if not argument.text:
        chat.front_end.set_input(f"/edit {turn.question}")
        return
    files = await chat.read_mentioned_files(*argument)
    kept_files = [old for old in turn.attachments if all(old.name != new.name for new in files)]
    await chat.stop_run()
    chat.ask(argument.text, [*kept_files, *files], replace_last=True)
