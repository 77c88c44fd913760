"""Parse a chat completion request. Each parameter is supported, rejected by name, or listed as ignored."""

from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError
from pydantic_core import from_json

from cds_engine import MAX_QUESTION_CHARACTERS, Settings, method_names, nearest
from cds_tui.server.errors import ApiError

MAX_MESSAGES = 4096
MAX_ECHO_LENGTH = 80

IGNORED_PARAMETERS = frozenset(
    {
        # Chat clients send these with every request, but each method sets its own sampling parameters.
        *("temperature", "top_p", "top_k", "min_p", "verbosity"),
        *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
        # These affect a provider's accounting or latency, not the reply.
        *("user", "safety_identifier", "metadata", "service_tier", "prediction", "parallel_tool_calls"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    }
)
UNSUPPORTED_PARAMETERS: dict[str, tuple[str, list[object]]] = {
    # For each parameter: the unsupported feature, and the values that do not request it.
    "tools": ("call tools", [[]]),
    "tool_choice": ("call tools", ["none", "auto"]),
    "functions": ("call tools", [[]]),
    "function_call": ("call tools", ["none", "auto"]),
    "web_search_options": ("search the web", []),
    "modalities": ("reply in anything but text", [[], ["text"]]),
    "audio": ("reply in anything but text", []),
    "n": ("give more than one choice", [1]),
    "logprobs": ("report token probabilities", [False]),
    "top_logprobs": ("report token probabilities", [0]),
    "logit_bias": ("bias tokens", [{}]),
    "response_format": ("bind the answer to a format", [{"type": "text"}]),
    "stop": ("stop at a sequence", [[], ""]),
    "moderation": ("moderate text", []),
}
_EFFORT_ALIASES = {"minimal": "low", "xhigh": "high", "max": "high"}


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True)


class _StreamOptions(_StrictModel):
    include_usage: bool | None = None


class _Message(_StrictModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    tool_calls: Any = None
    function_call: Any = None
    audio: Any = None


class _RequestBody(_StrictModel):
    model: str
    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    store: bool | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


@dataclass(frozen=True)
class ChatRequest:
    settings: Settings
    history: list[tuple[str, str]]
    """The earlier turns, as (question, answer) pairs."""
    question: str
    max_output: int | None
    stream: bool
    include_usage: bool
    store: bool
    """Whether the request is saved in a session."""


def parse_request(body: bytes, server_settings: Settings) -> ChatRequest:
    """Parse `body` and apply it to `server_settings`. A request cannot change models, URLs or limits."""
    request_body = _validate_body(_decode_body(body))
    require_method(request_body.model)
    texts = [
        (message.role, _extract_message_text(message, f"messages[{index}]"))
        for index, message in enumerate(request_body.messages)
    ]
    if (character_count := sum(len(text) for _, text in texts)) > MAX_QUESTION_CHARACTERS:
        message = f"'messages' contains {character_count:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}."
        raise ApiError(400, "context_length_exceeded", message, "messages")
    instructions = [server_settings.instructions, *(text for role, text in texts if role in ("system", "developer"))]
    history, question = _group_turns([(role, text) for role, text in texts if role in ("user", "assistant")])
    effort = request_body.reasoning_effort
    changes = {
        "method": request_body.model,
        "instructions": "\n\n".join(filter(None, instructions)),
        "seed": server_settings.seed if request_body.seed is None else request_body.seed,
        "reasoning": _EFFORT_ALIASES.get(effort, effort) if effort else server_settings.reasoning,
    }
    return ChatRequest(
        server_settings.model_copy(update=changes),
        history,
        question,
        max_output=min(filter(None, (request_body.max_tokens, request_body.max_completion_tokens)), default=None),
        stream=bool(request_body.stream),
        include_usage=bool(request_body.stream_options and request_body.stream_options.include_usage),
        store=request_body.store is not False,
    )


def require_method(name: str) -> None:
    if name not in (names := method_names()):
        name = name[:MAX_ECHO_LENGTH]
        message = f"There is no model '{name}'; the name picks a method. {nearest(name, names)}"
        raise ApiError(404, "model_not_found", message, "model")


def _decode_body(body: bytes) -> dict[str, Any]:
    try:
        # This parser stops at 200 levels of nesting.
        fields = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not usable JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "invalid_json", "The body must be a JSON object.")
    return fields


def _validate_body(fields: dict[str, Any]) -> _RequestBody:
    for name, value in fields.items():
        if value is None or name in IGNORED_PARAMETERS or name in _RequestBody.model_fields:
            continue
        if name not in UNSUPPORTED_PARAMETERS:
            name = name[:MAX_ECHO_LENGTH]
            raise ApiError(400, "unknown_parameter", f"There is no parameter '{name}'.", name)
        feature, neutral_values = UNSUPPORTED_PARAMETERS[name]
        if value not in neutral_values:
            raise _build_unsupported_error(name, feature)
    try:
        return _RequestBody.model_validate(fields)
    except ValidationError as error:
        issue = error.errors()[0]
        param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in issue["loc"]).lstrip(".")
        reason = "Input should be an object" if issue["type"] == "model_type" else issue["msg"]
        raise ApiError(400, "invalid_value", f"'{param}': {reason}.", param) from None


def _extract_message_text(message: _Message, location: str) -> str:
    if message.role in ("tool", "function"):
        raise _build_unsupported_error(f"{location}.role", f"call tools or read '{message.role}' messages")
    for field, feature in (("tool_calls", "call tools"), ("function_call", "call tools"), ("audio", "read audio")):
        if getattr(message, field):
            raise _build_unsupported_error(f"{location}.{field}", feature)
    if message.content is None or isinstance(message.content, str):
        return message.content or ""
    if not isinstance(message.content, list):
        raise ApiError(
            400, "invalid_value", f"'{location}.content' must be text or a list of parts.", f"{location}.content"
        )
    return "\n".join(
        _extract_part_text(part, f"{location}.content[{index}]") for index, part in enumerate(message.content)
    )


def _extract_part_text(part: object, location: str) -> str:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str(kind)} if kind != "text":
            raise _build_unsupported_error(
                location, f"read '{kind[:MAX_ECHO_LENGTH]}' parts, only text (no images, audio or files)"
            )
    raise ApiError(400, "invalid_value", f'\'{location}\' must be like {{"type": "text", "text": "..."}}.', location)


def _group_turns(messages: list[tuple[Any, str]]) -> tuple[list[tuple[str, str]], str]:
    """Return the earlier turns and the question. Merges adjacent messages of one role and drops empty ones."""
    groups = groupby(((role, text) for role, text in messages if text.strip()), key=lambda message: message[0])
    joined = [(role, "\n\n".join(text for _, text in group)) for role, group in groups]
    if not joined or joined[-1][0] != "user":
        message = "'messages' must end with a user message that has text; cds cannot continue an assistant's."
        raise ApiError(400, "invalid_value", message, "messages")
    # A chat may open with the assistant's greeting, which answers no question.
    *past, question = [""] * (joined[0][0] == "assistant") + [text for _, text in joined]
    return list(zip(past[::2], past[1::2], strict=True)), question


def _build_unsupported_error(param: str, feature: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"'{param}' is not supported: cds cannot {feature}.", param)
