"""Gemini's streamGenerateContent."""

import re

from tests.fake_servers.api_format import (
    ApiFormat,
    extract_text,
    format_sse_event,
    reject_unknown_fields,
    require_condition,
)
from tests.fake_servers.script import HttpResponse

FIELDS = "contents systemInstruction generationConfig safetySettings cachedContent tools toolConfig"
GENERATION_CONFIG_FIELDS = """maxOutputTokens temperature topP topK seed stopSequences candidateCount thinkingConfig
    responseMimeType responseJsonSchema responseSchema"""
QUOTA_MESSAGE = "You exceeded your current quota, please check your plan and billing details."
ERRORS = {
    "rate_limit": (429, "RESOURCE_EXHAUSTED", QUOTA_MESSAGE),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "server_error": (500, "INTERNAL", "An internal error has occurred."),
    "quota": (429, "RESOURCE_EXHAUSTED", QUOTA_MESSAGE),
    "overflow": (
        400,
        "INVALID_ARGUMENT",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ),
    "wrong_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "not_found": (404, "NOT_FOUND", "The model is not found for API version v1beta."),
    "invalid": (400, "INVALID_ARGUMENT", ""),
}
FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "refused": "SAFETY", "failed": "MALFORMED_RESPONSE"}


def _convert_to_camel_case(fields):
    """Google accepts either spelling of a field."""
    return {re.sub(r"_(.)", lambda match: match[1].upper(), name): value for name, value in fields.items()}


class Gemini(ApiFormat):
    base = "/v1beta"
    route = r"/v1beta/models/([^:]+):streamGenerateContent\?.*alt=sse.*"

    def get_api_key(self):
        return self.call.headers.get("x-goog-api-key", "")

    def parse_request(self):
        call, body = self.call, _convert_to_camel_case(self.call.body)
        settings = _convert_to_camel_case(body.get("generationConfig", {}))
        call.model = re.match(self.route, call.path)[1]
        call.system = extract_text(body.get("systemInstruction", {}).get("parts"))
        turns = body.get("contents", [])
        call.messages = [(turn["role"].replace("model", "assistant"), extract_text(turn["parts"])) for turn in turns]
        call.max_tokens, call.temperature = settings.get("maxOutputTokens"), settings.get("temperature")
        call.schema = settings.get("responseJsonSchema") or settings.get("responseSchema")
        reject_unknown_fields(body, FIELDS)
        reject_unknown_fields(settings, GENERATION_CONFIG_FIELDS)
        require_condition(settings.get("candidateCount", 1) == 1, "Multiple candidates is not enabled for this model")
        require_condition(
            abs(settings.get("seed", 0)) < 2**31, "Invalid value at 'generation_config.seed' (TYPE_INT32)"
        )
        thinking = _convert_to_camel_case(settings.get("thinkingConfig", {}))
        if call.model.startswith(("gemini-3.8", "gemini-4", "gemini-2.5-pro")):
            require_condition(
                thinking.get("thinkingBudget") != 0, "Budget 0 is invalid. This model only works in thinking mode."
            )
            require_condition(
                thinking.get("thinkingLevel") != "minimal", "Thinking level MINIMAL is not supported for this model."
            )

    def build_error_response(self, fault, message="", retry_after=None):
        code, status, default_message = ERRORS[fault]
        details = []
        if code == 429:
            quota = f"GenerateRequestsPer{'Day' if fault == 'quota' else 'Minute'}PerProjectPerModel"
            details.append({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]})
        if retry_after is not None:
            details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_after:g}s"})
        return HttpResponse(
            code, {"error": {"code": code, "message": message or default_message, "status": status, "details": details}}
        )

    def _format_event(self, part, candidate=(), **fields):
        content = {"content": {"role": "model", "parts": [part]}, "index": 0, **dict(candidate)}
        return format_sse_event(
            {"candidates": [content], "modelVersion": self.call.model, "responseId": "r1", **fields}
        )

    def format_chunk(self, thought, text):
        return self._format_event({"text": text, "thought": True} if thought else {"text": text})

    def format_stream_end(self, reply):
        usage = {}
        if counts := reply.usage:
            usage["usageMetadata"] = {
                "promptTokenCount": counts.input,
                "cachedContentTokenCount": counts.cached,
                "candidatesTokenCount": counts.output - counts.thinking,
                "thoughtsTokenCount": counts.thinking,
                "totalTokenCount": counts.input + counts.output,
            }
        if reply.finish == "refused" and not reply.text:
            return format_sse_event({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, **usage})
        return self._format_event(
            {"text": ""}, {"finishReason": FINISH_REASONS.get(reply.finish, reply.finish)}, **usage
        )

    def format_error_event(self):
        return format_sse_event(self.build_error_response("overloaded").body)
