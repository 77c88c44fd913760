"""Anthropic's Messages API."""

import json
import re

from tests.fake_servers.api_format import (
    ApiFormat,
    extract_text,
    format_sse_event,
    reject_unknown_fields,
    require_condition,
)
from tests.fake_servers.script import HttpResponse, TokenCounts

FIELDS = """model messages system stream max_tokens temperature top_p top_k stop_sequences metadata thinking
    output_config output_format cache_control tools tool_choice"""
ERRORS = {
    "rate_limit": (429, "rate_limit_error", "This request would exceed your organization's rate limit"),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "server_error": (500, "api_error", "Internal server error"),
    "quota": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API"),
    "overflow": (400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum"),
    "wrong_key": (401, "authentication_error", "invalid x-api-key"),
    "not_found": (404, "not_found_error", "model: not found"),
    "invalid": (400, "invalid_request_error", ""),
}
FINISH_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "refused": "refusal",
    "failed": "schema_enforcement_failed",
}


def _format_event(name, **fields):
    return format_sse_event({"type": name, **fields}, name)


class Anthropic(ApiFormat):
    route = "/v1/messages"
    _block = None
    _index = -1

    def get_api_key(self):
        return self.call.headers.get("x-api-key") or super().get_api_key()

    def parse_request(self):
        call, body = self.call, self.call.body
        call.model, call.system = body.get("model", ""), extract_text(body.get("system"))
        call.messages = [(message["role"], extract_text(message["content"])) for message in body.get("messages", [])]
        call.max_tokens, call.temperature = body.get("max_tokens"), body.get("temperature")
        call.schema = (body.get("output_format") or body.get("output_config", {}).get("format", {})).get("schema")
        reject_unknown_fields(body, FIELDS)
        require_condition("anthropic-version" in call.headers, "anthropic-version: header is required")
        require_condition(call.max_tokens, "max_tokens: Field required")
        require_condition(
            json.dumps(body).count('"cache_control":') <= 4, "A maximum of 4 blocks with cache_control may be provided"
        )
        require_condition(0 <= body.get("temperature", 1) <= 1, "temperature: range: 0..1")
        thinking = body.get("thinking", {})
        mode = thinking.get("type")
        if mode == "enabled":
            require_condition(thinking["budget_tokens"] >= 1024, "thinking.budget_tokens must be at least 1024")
            require_condition(
                thinking["budget_tokens"] < call.max_tokens, "max_tokens must be greater than thinking.budget_tokens"
            )
        if mode in ("enabled", "adaptive"):
            require_condition(
                body.get("temperature", 1) == 1, "temperature may only be set to 1 when thinking is enabled"
            )
        if re.match(r"claude-[a-z]+-5", call.model):
            require_condition("temperature" not in body, "temperature is not supported for this model")
            require_condition(mode != "enabled", "thinking.type.enabled is not supported for this model")
            require_condition(mode != "disabled" or "haiku" in call.model, "thinking cannot be disabled for this model")
        elif "-4-5" in call.model:
            require_condition(mode != "adaptive", "adaptive thinking is not supported on this model")

    def build_error_response(self, fault, message="", retry_after=None):
        status, kind, default_message = ERRORS[fault]
        return HttpResponse(status, {"type": "error", "error": {"type": kind, "message": message or default_message}})

    def format_stream_start(self, reply):
        counts = reply.usage or TokenCounts()
        usage = {
            "input_tokens": counts.input - counts.cached - counts.cache_write,
            "cache_read_input_tokens": counts.cached,
            "cache_creation_input_tokens": counts.cache_write,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.call.model, "content": []}
        return _format_event(
            "message_start", message=message | ({"usage": usage} if reply.usage else {})
        ) + _format_event("ping")

    def _end_block(self):
        return _format_event("content_block_stop", index=self._index) if self._block else ""

    def format_chunk(self, thought, text):
        block, events = "thinking" if thought else "text", ""
        if block != self._block:
            events = self._end_block()
            self._block, self._index = block, self._index + 1
            events += _format_event("content_block_start", index=self._index, content_block={"type": block, block: ""})
        return events + _format_event(
            "content_block_delta", index=self._index, delta={"type": f"{block}_delta", block: text}
        )

    def format_stream_end(self, reply):
        usage = {"usage": {"output_tokens": reply.usage.output}} if reply.usage else {}
        delta = {"stop_reason": FINISH_REASONS.get(reply.finish, reply.finish), "stop_sequence": None}
        return self._end_block() + _format_event("message_delta", delta=delta, **usage) + _format_event("message_stop")

    def format_error_event(self):
        return format_sse_event(self.build_error_response("overloaded").body, "error")
