"""Ollama's /api/chat. It has no refusals, credit or cache counts, so the closest equivalent is sent."""

import json

from tests.fake_servers.api_format import ApiFormat, parse_chat_messages, require_condition
from tests.fake_servers.script import HttpResponse

DEFAULT_CONTEXT = 4096
ERRORS = {
    "rate_limit": (429, "too many requests"),
    "overloaded": (503, "server busy, please try again. maximum pending requests exceeded"),
    "server_error": (500, "model runner has unexpectedly stopped"),
    "quota": (402, "payment required"),
    "overflow": (400, "the input length exceeds the context length"),
    "wrong_key": (401, "unauthorized"),
    "not_found": (404, "model not found"),
    "invalid": (400, ""),
}
FINISH_REASONS = {"refused": "stop", "failed": "unload"}


def is_thinking_model(model):
    return model.startswith(("qwen3", "gpt-oss", "deepseek-r1"))


def build_show_response(model, context_window):
    """Return the response body of /api/show."""
    return {
        "capabilities": ["completion", *(["thinking"] if is_thinking_model(model) else [])],
        "model_info": {"general.architecture": "llama", "llama.context_length": context_window or 131_072},
        "template": "{{ .Prompt }}",
    }


class Ollama(ApiFormat):
    route = "/api/chat"
    content_type = "application/x-ndjson"

    def parse_request(self):
        call, body, options = self.call, self.call.body, self.call.body.get("options", {})
        parse_chat_messages(call)
        call.max_tokens, call.temperature = options.get("num_predict"), options.get("temperature")
        call.schema = body["format"] if isinstance(body.get("format"), dict) else None
        require_condition(
            not body.get("think") or is_thinking_model(call.model), f'"{call.model}" does not support thinking'
        )
        max_characters = 4 * options.get("num_ctx", DEFAULT_CONTEXT)
        if len(call.system) + sum(len(text) for _, text in call.messages) > max_characters:
            require_condition(body.get("truncate", True), ERRORS["overflow"][1])
            call.messages = [("user", call.last[-max_characters:])]  # Ollama truncates without an error.

    def build_error_response(self, fault, message="", retry_after=None):
        status, default_message = ERRORS[fault]
        return HttpResponse(status, {"error": message or default_message})

    def _format_line(self, message, **fields):
        start = {"model": self.call.model, "created_at": "2027-01-01T00:00:00Z"}
        return json.dumps({**start, "message": {"role": "assistant", "content": "", **message}, **fields}) + "\n"

    def format_chunk(self, thought, text):
        return self._format_line({"thinking" if thought else "content": text}, done=False)

    def format_stream_end(self, reply):
        usage = {"prompt_eval_count": reply.usage.input, "eval_count": reply.usage.output} if reply.usage else {}
        return self._format_line({}, done=True, done_reason=FINISH_REASONS.get(reply.finish, reply.finish), **usage)

    def format_error_event(self):
        return json.dumps(self.build_error_response("server_error").body) + "\n"
