"""Commands that steer a run. Most have no reply, because their events are shown."""

from typing import cast

from cds_tui.chat.commands.base import Argument, Choices, CommandGroup, parse_choice, select_by_number
lazy from cds_engine import CdsError, Dismiss, FixEffort, Force, Mode, Pause, Pin, RewriteAction, SetMode, Stop
lazy from cds_tui.chat.conversation import Conversation, check_steering_length
lazy from cds_tui.views.labels import MODES, describe_target

GROUP = CommandGroup("Steer")
_EFFORTS = ("1", "2", "3", "4", "5", "auto")


def _require_run(chat: Conversation) -> None:
    if not chat.session.running:
        raise CdsError("Nothing is running.")


@GROUP.register("/pause", "Pause the run")
def pause_run(chat: Conversation, _: Argument) -> None:
    _require_run(chat)
    chat.session.send(Pause())


@GROUP.register("/resume", "Go on with a paused, stopped or rewound run", synonyms=("continue",))
def resume_run(chat: Conversation, _: Argument) -> None:
    chat.resume_run()


@GROUP.register("/step", "Run one round, then pause before the next")
def run_one_round(chat: Conversation, _: Argument) -> None:
    chat.run_one_round()


@GROUP.register("/answer", "Force the answer now", synonyms=("force",))
def force_answer(chat: Conversation, _: Argument) -> None:
    if chat.turn.outcome and chat.turn.outcome.answered:
        raise CdsError("This question is answered already.")
    chat.session.send(Force())


@GROUP.register("/stop", "Stop the run and keep the chat")
def stop_run(chat: Conversation, _: Argument) -> None:
    _require_run(chat)
    chat.session.send(Stop())


@GROUP.register("/hint TEXT", "Give a hint; it reopens a finished run")
async def send_hint(chat: Conversation, argument: Argument) -> None:
    chat.send_hint(argument.text, await chat.read_mentioned_files(*argument))


@GROUP.register("/missing TEXT", "Pin a piece of missing information")
def pin_missing_item(chat: Conversation, argument: Argument) -> None:
    chat.session.send(Pin(kind="missing", text=check_steering_length(argument.text)))


@GROUP.register("/verify TEXT", "Pin something to verify")
def pin_verification_target(chat: Conversation, argument: Argument) -> None:
    chat.session.send(Pin(kind="verify", text=check_steering_length(argument.text)))


def _list_targets(chat: Conversation) -> Choices:
    targets = chat.state.turn.targets if chat.state.turn else ()
    return [(str(number), describe_target(target)) for number, target in enumerate(targets, 1)]


@GROUP.register("/dismiss N|TEXT", "Dismiss a target by its number or part of its text", choices=_list_targets)
def dismiss_target(chat: Conversation, argument: Argument) -> None:
    targets, query = chat.turn.targets, argument.text.casefold()
    if query.isdecimal():
        matches = [target] if (target := select_by_number(query, targets)) else []
    else:
        matches = [target for target in targets if query == target.text.casefold()]
        matches = matches or [target for target in targets if query in target.text.casefold()]
    if len(matches) != 1:
        problem = f"{len(matches)} targets match" if matches else "No target matches"
        raise CdsError(f"{problem} '{argument.text}'. /targets lists them with their numbers.")
    chat.session.send(Dismiss(kind=matches[0].kind, text=matches[0].text))


@GROUP.register("/targets", "Show the targets")
def show_targets(chat: Conversation, _: Argument) -> None:
    chat.front_end.show_targets()


@GROUP.register("/action [TEXT]", "Replace the next action, or edit it")
def rewrite_action(chat: Conversation, argument: Argument) -> None:
    turn = chat.turn
    if not argument.text:
        chat.front_end.set_input(f"/action {turn.next_action or (turn.rounds[-1].action if turn.rounds else '')}")
        return
    chat.session.send(RewriteAction(text=check_steering_length(argument.text)))
    if turn.pause and turn.pause.reason != "person":
        chat.approve_action()


@GROUP.register("/effort 1-5|auto", "Fix the effort tier", choices=lambda _: [(tier, "") for tier in _EFFORTS])
def set_effort(chat: Conversation, argument: Argument) -> str:
    tier = None if parse_choice(argument.text, _EFFORTS, "effort tier") == "auto" else int(argument.text)
    chat.update_settings(effort=tier)
    chat.session.send(FixEffort(tier=tier))
    return f"Effort is fixed at {tier} until /effort auto." if tier else "The controller chooses the effort."


@GROUP.register("/mode free|risk|step", "Choose when a run pauses for you", choices=lambda _: MODES.items())
def set_mode(chat: Conversation, argument: Argument) -> str:
    mode = cast(Mode, parse_choice(argument.text, MODES, "mode"))
    chat.update_settings(mode=mode)
    chat.session.send(SetMode(mode=mode))
    return f"In {mode} mode, runs {MODES[mode]}."
