"""Commands that configure the next question or inspect the current one."""

import asyncio
import re
import time

from cds_tui.chat.commands.base import Argument, Choices, CommandGroup, parse_choice, select_by_number
lazy from cds_engine import CdsError, ModelSpec, method_names
lazy from cds_tui.chat.attachments import parse_path_argument, read_attachments
lazy from cds_tui.chat.clipboard import copy_to_system
lazy from cds_tui.chat.conversation import Conversation
lazy from cds_tui.text.blocks import extract_code_blocks
lazy from cds_tui.views.formatting import format_attachments, format_model
lazy from cds_tui.views.reports import render_bill, render_status

GROUP = CommandGroup("Chat")
_TRAILING_URL = r"\s(?:--api-base[ =])?(\w+://\S*)\Z"


def _list_models(chat: Conversation) -> Choices:
    named = {name: format_model(spec) for name, spec in chat.config.named_models.items()}
    return (named | {"local": named.get("local", "the embedded model")}).items()


@GROUP.register("/model [NAME [URL]]", "Choose the model for the next run", choices=_list_models)
def set_model(chat: Conversation, argument: Argument) -> str | None:
    if not argument.text:
        chat.front_end.show_models()
        return None
    current = chat.settings.model
    match = re.search(_TRAILING_URL, argument.text)
    name, url = (argument.text[: match.start()].rstrip(), match[1]) if match else (argument.text, None)
    is_same_server = current.api_base and current.id.startswith("openai/") and name.startswith("openai/")
    if is_same_server and not url and name not in chat.config.named_models:
        # Without `api_base`, a chat with the user's own server would move to OpenAI.
        spec = ModelSpec(id=name, api_base=current.api_base, key_variable=current.key_variable)
    else:
        spec = chat.config.resolve_model(name, url)
    chat.update_settings(model=spec)
    suffix = " The models set for roles and tiers stay." if chat.settings.roles or chat.settings.tiers else ""
    return _describe_change(chat, format_model(spec)) + suffix


@GROUP.register(
    "/method [NAME]", "Choose the method for the next run", choices=lambda _: [(name, "") for name in method_names()]
)
def set_method(chat: Conversation, argument: Argument) -> str:
    if not argument.text:
        return f"The method is {chat.settings.method}. Choose from: {', '.join(method_names())}."
    chat.update_settings(method=parse_choice(argument.text, method_names(), "method"))
    return _describe_change(chat, f"the method {chat.settings.method}")


def _describe_change(chat: Conversation, choice: str) -> str:
    suffix = " To switch this one, /stop and then /retry." if chat.session.running else ""
    return f"The next run uses {choice}.{suffix}"


@GROUP.register("/attach [PATH]", "Attach a document or data file to the next question", takes_path=True)
async def attach_file(chat: Conversation, argument: Argument) -> str:
    if argument.text:
        files = await asyncio.to_thread(
            read_attachments, [parse_path_argument(argument.text)], chat.pending_attachments
        )
        chat.pending_attachments = list(dict.fromkeys([*chat.pending_attachments, *files]))
    if not chat.pending_attachments:
        return "Nothing is attached. Write /attach PATH, or @PATH in a question."
    return f"The next question takes {format_attachments(chat.pending_attachments)}."


@GROUP.register("/detach", "Drop the files that wait for the next question")
def detach_files(chat: Conversation, _: Argument) -> str:
    dropped, chat.pending_attachments = chat.pending_attachments, []
    return f"Dropped {format_attachments(dropped)}." if dropped else "Nothing is attached."


@GROUP.register("/editor", "Write the message in $EDITOR")
def open_editor(chat: Conversation, _: Argument) -> None:
    chat.front_end.open_editor()


def _get_last_answer(chat: Conversation) -> str:
    outcomes = (outcome for turn in chat.state.turns for outcome in (*turn.answers.values(), turn.outcome))
    answers = [outcome.answer for outcome in outcomes if outcome and outcome.answered]
    return answers[-1] if answers else ""


def _list_code_blocks(chat: Conversation) -> Choices:
    blocks = extract_code_blocks(_get_last_answer(chat))
    return [(str(number), block.partition("\n")[0]) for number, block in enumerate(blocks, 1)]


@GROUP.register("/copy [N]", "Copy the answer, or its Nth code block", choices=_list_code_blocks)
async def copy_answer(chat: Conversation, argument: Argument) -> str:
    text, label = _get_last_answer(chat), "the answer"
    if not text:
        raise CdsError("There is no answer to copy yet.")
    if number := argument.text:
        blocks = extract_code_blocks(text)
        if (block := select_by_number(number, blocks)) is None:
            raise CdsError(f"There is no code block {number}: the answer has {len(blocks) or 'none'}.")
        text, label = block, f"code block {number}"
    chat.front_end.copy(text)
    if await asyncio.to_thread(copy_to_system, text):
        return f"Copied {label}."
    return f"Asked the terminal to copy {label}. If it does not allow that, /export saves it."


@GROUP.register("/status", "Say where the run stands")
def describe_status(chat: Conversation, _: Argument) -> str:
    return render_status(chat.state, chat.settings, time.time())


@GROUP.register("/evidence", "Show what backs the answer: attempts, programs and their output")
def show_evidence(chat: Conversation, _: Argument) -> None:
    chat.front_end.show_evidence()


@GROUP.register("/plot", "Plot demand and risk over the rounds")
def show_plot(chat: Conversation, _: Argument) -> None:
    chat.front_end.show_plot()


@GROUP.register("/cost", "Show calls, tokens and cost by role")
def describe_cost(chat: Conversation, _: Argument) -> str:
    return render_bill(chat.state) if chat.state.turn else "Nothing has been spent yet."
