"""Determine the finish reason or error of an attempt from the raw server response."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from cds_engine.models.base import ModelError
from cds_engine.models.chat_completions import InvalidResponseError
from cds_engine.models.error_classification import classify_error
from cds_engine.models.hosted.response_inspector import ResponseInspector

_COMPLETE_REASONS = {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"}
_TRUNCATED_REASONS = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_INCOMPLETE_MESSAGE = "the response ended before it was complete"


def get_finish_reason(inspector: ResponseInspector, stream: Any) -> Literal["stop", "length", "refused"] | None:
    """Return None if the server did not complete the response, even if litellm reports a finish reason."""
    litellm_reason = stream.received_finish_reason or stream.intermittent_finish_reason
    if inspector.error_event or inspector.failure:
        return None
    if inspector.is_refused or litellm_reason == "content_filter":
        return "refused"
    # litellm also maps failures, such as schema_enforcement_failed, to "length".
    if inspector.finish_reason:
        return (
            "stop"
            if inspector.finish_reason in _COMPLETE_REASONS
            else "length"
            if inspector.finish_reason in _TRUNCATED_REASONS
            else None
        )
    if litellm_reason == "length":
        return "length"
    # Use litellm's finish reason only for a format that the inspector cannot parse.
    return (
        "stop"
        if litellm_reason and not re.search(rb'"(choices|candidates|message_start)"', inspector.body_prefix)
        else None
    )


def build_model_error(
    inspector: ResponseInspector, error: Exception | None, server_label: str, secrets: Iterable[str]
) -> ModelError:
    """Build the `ModelError` for an incomplete attempt. `error` is the exception that litellm raised, if any."""
    if isinstance(inspector.failure, ModelError):
        return inspector.failure
    status, body = _get_status_and_body(inspector, error)
    headers = inspector.response.headers if inspector.response else None
    return classify_error(status, body, server_label=server_label, headers=headers, secrets=secrets)


def _get_status_and_body(inspector: ResponseInspector, error: Exception | None) -> tuple[int | None, str]:
    body_prefix = inspector.body_prefix.decode(errors="replace").strip()
    if inspector.response and not inspector.response.is_success:
        return inspector.response.status_code, body_prefix
    if isinstance(inspector.failure, InvalidResponseError):
        return 200, str(inspector.failure)
    if inspector.failure:
        return None, _INCOMPLETE_MESSAGE if inspector.response else str(inspector.failure) or "the request timed out"
    if not inspector.response:
        return _parse_litellm_error(error)
    is_streamed = re.search("stream|ndjson", inspector.response.headers.get("content-type", ""))
    if not is_streamed and (inspector.error_event or body_prefix.startswith("<")):
        return 200, body_prefix
    if inspector.error_event:
        return 200, inspector.error_event.decode(errors="replace")
    if inspector.finish_reason and inspector.finish_reason not in _COMPLETE_REASONS:
        return 200, f"the response ended with finish reason {inspector.finish_reason}"
    return 200, _INCOMPLETE_MESSAGE if body_prefix else "the response was empty"


def _parse_litellm_error(error: Exception | None) -> tuple[int | None, str]:
    """Return (status, body) when litellm failed before sending or used an HTTP client of its own."""
    if error is None:
        return 200, _INCOMPLETE_MESSAGE
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", 400)
    # litellm assigns status 500 to every unclassified error, such as missing credentials.
    is_permanent = status == 500 and not re.search(
        r"(?i)cannot connect|connection (refused|reset|error)|timed out", str(error)
    )
    return 400 if is_permanent else status, str(error)
