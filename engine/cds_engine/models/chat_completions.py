"""Request building and response parsing for OpenAI's chat completions API and compatible servers."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from cds_engine.core.usage import Usage
from cds_engine.models.base import End, Request, Text, Thought
from cds_engine.models.capabilities import Capabilities

_FINISH_REASONS: dict[str, Literal["stop", "length", "refused"]] = {
    "stop": "stop",
    "eos": "stop",
    "eos_token": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refused",
    "refusal": "refused",
}
# Optional request parameters, each with the pattern that identifies it in an error message.
_OPTIONAL_PARAMETERS = {
    "response_format": r"response_format|json_schema",
    "reasoning_effort": r"reasoning[_. ]?effort|support (thinking|reasoning)|'(none|low|medium|high)'",
    "stream_options": r"stream_options|include_usage",
    "temperature": r"temperature",
    "top_p": r"top_p",
    "top_k": r"top_k",
    "chat_template_kwargs": r"chat_template_kwargs|enable_thinking",
    "seed": r"\bseed\b",
    "max_tokens": r"max_completion_tokens",
}
_ERROR_FIELD_PATTERN = re.compile(r"""["']param["']: ?"\w[^"]*"|["']loc["']: ?[\[(][^\])]*""")


def build_request_body(model: str, request: Request, capabilities: Capabilities) -> dict[str, Any]:
    schema = request.schema and {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": dict(request.schema)},
    }
    body = {
        "model": model,
        "messages": [{"role": message.role, "content": message.content} for message in request.messages],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": request.max_tokens,
        **capabilities.sampling,
        **({} if request.temperature is None else {"temperature": request.temperature}),
        "seed": request.seed,
        "reasoning_effort": request.reasoning,
        "response_format": schema or None,
    }
    if capabilities.thinking_switch:
        body["chat_template_kwargs"] = {"enable_thinking": request.reasoning not in (None, "none")}
    return {name: value for name, value in body.items() if value is not None}


def remove_rejected_parameters(body: dict[str, Any], rejected: set[str]) -> dict[str, Any]:
    filtered_body = {name: value for name, value in body.items() if _get_rejection_key(body, name) not in rejected}
    if "max_tokens" in rejected:
        filtered_body["max_completion_tokens"] = body["max_tokens"]
    return filtered_body


def find_rejected_parameter(body: dict[str, Any], error_body: str) -> str | None:
    """Return the optional parameter of `body` that `error_body` most likely rejects."""
    # A validation error may quote the entire request, so search the field that it references first.
    for text in (" ".join(_ERROR_FIELD_PATTERN.findall(error_body)), error_body):
        for name, pattern in _OPTIONAL_PARAMETERS.items():
            if name in body and re.search(pattern, text, re.IGNORECASE):
                return _get_rejection_key(body, name)
    return "response_format" if "response_format" in body else None


def _get_rejection_key(body: dict[str, Any], name: str) -> str:
    # A server that rejects reasoning_effort="none" may still accept other values.
    return f"{name}={body[name]}" if name == "reasoning_effort" else name


def encode_body(body: dict[str, Any]) -> bytes:
    # A lone surrogate, e.g. from an undecodable argument, cannot be encoded as UTF-8.
    return json.dumps(body, ensure_ascii=False).encode(errors="replace")


class InvalidResponseError(Exception):
    """A 200 response that is incomplete or malformed. The message is the server's error or a description."""


class ResponseParser:
    """Incrementally parses the events of one response."""

    def __init__(self) -> None:
        self._finish_reason: str | None = None
        self._is_refused = False
        self._usage: Usage | None = None

    def parse_event(self, data: str) -> list[Text | Thought]:
        try:
            chunk = json.loads(data)
            if chunk.get("error") or chunk.get("object") == "error":
                raise InvalidResponseError(data)
            self._usage = _parse_usage(chunk) or self._usage
            return [piece for choice in (chunk.get("choices") or [])[:1] for piece in self._parse_choice(choice)]
        except ValueError, TypeError, AttributeError, LookupError, RecursionError:
            raise InvalidResponseError("the response contained a malformed event") from None

    def _parse_choice(self, choice: dict[str, Any]) -> Iterator[Text | Thought]:
        if choice.get("error"):
            raise InvalidResponseError(json.dumps(choice["error"]))
        if finish_reason := choice.get("finish_reason"):
            self._finish_reason = str(finish_reason)
        delta = choice.get("delta") or choice.get("message") or {}
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            yield Thought(_extract_text(thought))
        if content := delta.get("content"):
            for part in content if isinstance(content, list) else [content]:
                thought = isinstance(part, dict) and part.get("thinking")
                yield Thought(_extract_text(thought)) if thought else Text(_extract_text(part))
        if refusal := delta.get("refusal"):
            self._is_refused = True
            yield Text(_extract_text(refusal))

    def build_end(self) -> End:
        if self._finish_reason is None:
            raise InvalidResponseError("the response ended without a finish reason")
        if not (reason := _FINISH_REASONS.get(self._finish_reason.lower())):
            raise InvalidResponseError(f"the response ended with finish_reason={self._finish_reason}")
        return End("refused" if self._is_refused else reason, self._usage)


def _extract_text(value: Any) -> str:
    """Flatten `value`, which is a string or, from some servers, a list of typed parts."""
    if isinstance(value, str):
        return value
    return "".join(map(_extract_text, value)) if isinstance(value, list) else _extract_text(value["text"])


def _parse_usage(chunk: dict[str, Any]) -> Usage | None:
    prompt_tokens, output_tokens = (
        get_count(chunk, "usage", "prompt_tokens"),
        get_count(chunk, "usage", "completion_tokens"),
    )
    if not prompt_tokens:
        return None
    cached_tokens = (
        get_count(chunk, "usage", "prompt_tokens_details", "cached_tokens")
        or get_count(chunk, "usage", "prompt_cache_hit_tokens")
        or get_count(chunk, "timings", "cache_n")
    )
    thinking_tokens = get_count(chunk, "usage", "completion_tokens_details", "reasoning_tokens")
    # Some servers exclude thinking tokens from completion_tokens but include them in total_tokens.
    output_tokens = max(output_tokens, thinking_tokens, get_count(chunk, "usage", "total_tokens") - prompt_tokens)
    cached_tokens = min(cached_tokens, prompt_tokens)
    return Usage(
        calls=1,
        fresh_input=prompt_tokens - cached_tokens,
        cached_input=cached_tokens,
        output=output_tokens,
        thinking=thinking_tokens,
    )


def get_count(value: Any, *path: str) -> int:
    """Return the positive integer at the key `path` in `value`, or 0 if it is missing or invalid."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is int and 0 < value < 2**40 else 0
