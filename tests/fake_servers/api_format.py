"""Validation helpers and the base class shared by the four provider formats."""

import json
from itertools import pairwise


class InvalidRequestError(Exception):
    """A request that the real service rejects with status 400."""


def require_condition(condition, message):
    if not condition:
        raise InvalidRequestError(message)


def reject_unknown_fields(fields, known):
    unknown = sorted(set(fields) - set(known.split()))
    require_condition(not unknown, f"Unrecognized request argument supplied: {', '.join(unknown)}")


def extract_text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def parse_chat_messages(call):
    """Populate `call` from a body whose first message may be the system message."""
    call.model = call.body.get("model", "")
    call.messages = [
        (message["role"], extract_text(message.get("content"))) for message in call.body.get("messages", [])
    ]
    if call.messages and call.messages[0][0] in ("system", "developer"):
        call.system = call.messages.pop(0)[1]


def validate_roles(call):
    """Validate message roles against the rules of the strictest models and chat templates."""
    roles = [role for role, _ in call.messages]
    require_condition(roles, "At least one message is required")
    require_condition(set(roles) <= {"user", "assistant"}, "The system message must be at the beginning")
    require_condition(
        roles[0] == "user" and all(a != b for a, b in pairwise(roles)), "Roles must alternate user/assistant"
    )
    require_condition(roles[-1] == "user", "This model does not support assistant message prefill")
    require_condition(all(text.strip() for _, text in call.messages), "Messages must have non-empty content")


def format_sse_event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data, ensure_ascii=False)}\n\n"


class ApiFormat:
    """A provider format, instantiated per call. Subclasses parse the request and format chunks and errors."""

    base = ""
    """The path component of api_base."""
    content_type = "text/event-stream"

    def __init__(self, call):
        self.call = call

    def get_api_key(self):
        return self.call.headers.get("authorization", "").removeprefix("Bearer ")

    def format_stream_start(self, reply):
        return ""

    def format_incomplete_end(self):
        """Return the end of a stream that terminates cleanly without a finish reason."""
        return ""
