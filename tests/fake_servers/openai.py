"""The chat completions API of OpenAI and compatible servers."""

import json

from tests.fake_servers.api_format import (
    ApiFormat,
    format_sse_event,
    parse_chat_messages,
    reject_unknown_fields,
    require_condition,
)
from tests.fake_servers.script import HttpResponse

FIELDS = """model messages stream stream_options max_tokens max_completion_tokens temperature top_p seed stop n user
    response_format reasoning_effort prompt_cache_key prompt_cache_options frequency_penalty presence_penalty"""
ERRORS = {
    "rate_limit": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests"),
    "overloaded": (503, "server_error", None, "The engine is currently overloaded"),
    "server_error": (500, "server_error", None, "The server had an error while processing your request"),
    "quota": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota"),
    "overflow": (400, "invalid_request_error", None, "Your input exceeds the context window of this model"),
    "wrong_key": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided: {key}"),
    "not_found": (404, "invalid_request_error", "model_not_found", "The model does not exist"),
    "invalid": (400, "invalid_request_error", None, ""),
}
FINISH_REASONS = {"refused": "content_filter", "failed": "insufficient_system_resource"}


class OpenAI(ApiFormat):
    base = "/v1"
    route = "/v1/chat/completions"

    def parse_request(self):
        call, body = self.call, self.call.body
        parse_chat_messages(call)
        call.max_tokens = body.get("max_completion_tokens", body.get("max_tokens"))
        call.temperature = body.get("temperature")
        call.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        require_condition(body.get("stream"), "This fake server requires stream=true")
        if call.model.startswith("deepseek"):
            require_condition(call.schema is None, "This response_format type is unavailable now")
        if call.model.startswith("gpt-"):  # Compatible servers ignore unknown fields.
            self._validate_openai_request(body)

    def _validate_openai_request(self, body):
        reject_unknown_fields(body, FIELDS)
        body_json, model, effort = json.dumps(body), self.call.model, body.get("reasoning_effort")
        require_condition('"cache_control":' not in body_json, "Unknown parameter: 'cache_control'")
        require_condition(body_json.count('"prompt_cache_breakpoint":') <= 4, "At most 4 cache breakpoints are allowed")
        if model.startswith("gpt-4"):
            require_condition(effort is None, "Unsupported parameter: 'reasoning_effort'")
        if model.startswith("gpt-6"):
            require_condition(
                "max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'"
            )
            require_condition("stop" not in body, "Unsupported parameter: 'stop'")
            require_condition(effort == "none" or body.get("temperature", 1) == 1, "Unsupported value: 'temperature'")
            require_condition(
                effort != "minimal" and (effort != "none" or "luna" in model), f"Unsupported value: '{effort}'"
            )

    def build_error_response(self, fault, message="", retry_after=None):
        status, kind, code, default_message = ERRORS[fault]
        error = {
            "message": message or default_message.format(key=self.get_api_key()),
            "type": kind,
            "param": None,
            "code": code,
        }
        return HttpResponse(status, {"error": error})

    def _format_event(self, **fields):
        return format_sse_event(
            {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": self.call.model, **fields}
        )

    def _format_delta(self, delta, finish=None):
        return self._format_event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def format_stream_start(self, reply):
        return self._format_delta({"role": "assistant", "content": ""})

    def format_chunk(self, thought, text):
        field = "reasoning" if "/" in self.call.model else "reasoning_content"  # As on OpenRouter and vLLM.
        return self._format_delta({field if thought else "content": text})

    def format_stream_end(self, reply):
        if reply.finish == "refused" and not reply.text:
            events = self._format_delta({"refusal": "I can't help with that."}) + self._format_delta({}, "stop")
        else:
            events = self._format_delta({}, FINISH_REASONS.get(reply.finish, reply.finish))
        if (counts := reply.usage) and self.call.body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": counts.input,
                "completion_tokens": counts.output,
                "total_tokens": counts.input + counts.output,
                "prompt_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_write},
                "completion_tokens_details": {"reasoning_tokens": counts.thinking},
            }
            events += self._format_event(choices=[], usage=usage)
        return events + self.format_incomplete_end()

    def format_incomplete_end(self):
        return "data: [DONE]\n\n"

    def format_error_event(self):
        return format_sse_event(self.build_error_response("server_error").body)
