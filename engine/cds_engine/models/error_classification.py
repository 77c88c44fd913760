"""Classify a failed call as transient, permanent or a context overflow, and build its error message."""

import html
import json
import math
import re
import textwrap
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Literal

from cds_engine.models.base import ModelError

MAX_ERROR_BODY_LENGTH = 20_000
"""The maximum number of characters of an error body that are examined."""
MAX_DETAIL_LENGTH = 240
MAX_NESTING_DEPTH = 8
MIN_SECRET_LENGTH = 4
"""A shorter API key is a placeholder, and redacting it would corrupt the message."""


def _compile_alternatives(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_INVALID_API_KEY = _compile_alternatives(
    r"authentication_error", r"(invalid|incorrect)[ _](x-)?api[ _-]key", r"api[ _]key[ _](not v|inv|exp)"
)
# "Quota" alone is ambiguous: Gemini also uses it for per-minute rate limits.
_INSUFFICIENT_CREDIT = _compile_alternatives(
    r"insufficient[ _](quota|balance|credits|funds)",
    r"credit[ _]balance",
    r"(spend|usage|billing_hard)_limit_(exceeded|reached)",
    r"reached your specified [\w ]{0,30}usage limits",
    r"billing_error",
    r"credits are depleted",
)
_DAILY_QUOTA_EXCEEDED = _compile_alternatives(r"(?-i:PerDay)", r"per[ -]day", r"\blimit: 0\b(?!\.\d)")
_CONTEXT_OVERFLOW = _compile_alternatives(
    r"context_length_exceeded|exceed_context_size|request_too_large",
    r"(exceed|maximum|(greater|larger|longer) than|overflow|reached)[^.]{0,80}context[ _](length|window|size|limit)",
    r"context[ _](length|window|size)[^.]{0,60}(exceed|overflow|not enough|too small)",
    r"(prompt|input) (is )?too long",
    r"input token count[^.]{0,40}exceeds",
    r"input tokens exceed",
    r"longer than the maximum model length",
    r"request too large for",  # The request exceeds OpenAI's per-minute token limit, so a retry cannot succeed.
)
_OUT_OF_MEMORY = _compile_alternatives(r"requires more system memory")
_TLS_FAILURE = _compile_alternatives(r"certificate[ _]verify[ _]failed", r"wrong_version_number")
_API_KEY_PATTERN = re.compile(r"\b(sk-[\w*-]{8,}|AIza[\w-]{20,})|(?<=Bearer )[\w.~+/=-]{12,}|(?<=[?&]key=)[^&\s]+")
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}

ErrorKind = Literal["passing", "overflow", "lasting"]


def classify_error(
    status: int | None,
    body: str,
    *,
    server_label: str,
    headers: Mapping[str, str] | None = None,
    secrets: Iterable[str] = (),
) -> ModelError:
    """Build the `ModelError` for a failure at `server_label`, a provider name or a URL.

    `status` is None for a connection error, and 200 for an error inside a successful response.
    """
    parsed = _parse_error_body(body[:MAX_ERROR_BODY_LENGTH])
    if status is not None and status < 300:
        status = _extract_status(parsed) or status
    kind, cause, advice = _diagnose_error(status, body[:MAX_ERROR_BODY_LENGTH])
    detail = _truncate_to_line(_redact_secrets(_extract_message(parsed), secrets))
    code = f" (HTTP {status})" if status and status >= 300 else ""
    line = f"{cause.format(server_label)}{code}{': ' if detail else ''}{detail.rstrip('.')}. {advice}"
    return ModelError(
        line, kind, _parse_retry_after(headers or {}, body[:MAX_ERROR_BODY_LENGTH]) if kind == "passing" else None
    )


def _diagnose_error(status: int | None, body: str) -> tuple[ErrorKind, str, str]:
    if status is None:
        if _TLS_FAILURE.search(body):
            return "lasting", "The TLS connection to {} failed", "Check the URL and its certificate."
        return "passing", "The connection to {} failed", "Check that the server is running and reachable."
    if status == 401 or _INVALID_API_KEY.search(body):
        return "lasting", "{} rejected the API key", "Set a valid API key and try again."
    if status == 402 or _INSUFFICIENT_CREDIT.search(body):
        return "lasting", "The account at {} is out of credit", "Add credit, raise its limit or change model."
    if status == 413 or _CONTEXT_OVERFLOW.search(body):
        return "overflow", "The request is too long for {}", "Shorten it or choose a model with a larger context."
    if status == 429 and _DAILY_QUOTA_EXCEEDED.search(body):
        return "lasting", "The daily quota at {} is exhausted", "Raise the quota, retry tomorrow or change model."
    if _OUT_OF_MEMORY.search(body):
        return "lasting", "{} has insufficient memory for the model", "Lower context_window or choose a smaller model."
    if status == 429:
        return "passing", "{} reported a rate limit", "Try again later."
    if status == 403:
        return "lasting", "{} denied access", "Check that the API key has access to this model."
    if status == 404:
        return "lasting", "{} has no such model or path", "Check the model name and the base URL."
    if 300 <= status < 400:
        return "lasting", "{} redirects to another URL", "Set api_base to the redirect target."
    if status in (408, 409, 425, 499) or status < 300 or (status >= 500 and status not in (501, 505)):
        return "passing", "{} failed to answer", "Try again, or change model."
    return "lasting", "{} rejected the request", "Check the model's name and settings."


def _parse_error_body(text: str) -> Any:
    try:
        return json.loads(text.strip().removeprefix("data:"))
    except ValueError, RecursionError:
        return text


def _extract_status(parsed: Any) -> int | None:
    error = parsed.get("error", parsed) if isinstance(parsed, dict) else None
    if not isinstance(error, dict):
        return None
    code = str(error.get("code"))
    return int(code) if re.fullmatch(r"[45][0-9]{2}", code) else _STATUS_BY_ERROR_TYPE.get(str(error.get("type")))


def _extract_message(value: Any) -> str:
    """Extract the human-readable message from the nested error objects of providers and gateways."""
    for _ in range(MAX_NESTING_DEPTH):
        if isinstance(value, list):
            value = value[0] if value else None
        elif isinstance(value, dict):
            # OpenRouter's message is generic; the upstream provider's message is in metadata.raw.
            raw = value["metadata"].get("raw") if isinstance(value.get("metadata"), dict) else None
            fields = [raw, *(value.get(name) for name in ("message", "error", "detail", "msg"))]
            value = next(filter(None, fields), None)
        elif not isinstance(value, str):
            break
        elif isinstance(inner := _parse_error_body(value), dict | list):
            value = inner
        else:
            return _clean_error_text(value.strip())
    return ""


def _clean_error_text(text: str) -> str:
    if re.match(r"<(!doctype|html|head|body|\?xml)", text, re.IGNORECASE):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        return html.unescape(title[1]) if title else "the response was an HTML page"
    if re.match(r"""\[?\s*\{\s*["']""", text):  # Truncated JSON, or the repr of a dict.
        message = re.search(r"""["']message["']:\s*(["'])(.*?)(?<!\\)(\1|$)""", text)
        return message[2] if message else ""
    before, traceback, after = text.partition("Traceback (most recent call last)")
    if traceback:
        text = before.strip() or after.splitlines()[-1] if after else before
    return re.sub(r"^(\[Errno -?\d+\] |[\w.]+(Error|Exception)(: | - ))+", "", text)


def _redact_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted((secret.strip() for secret in secrets), key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, "[key]")
    return _API_KEY_PATTERN.sub("[key]", text)


def _truncate_to_line(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.shorten(printable, MAX_DETAIL_LENGTH, placeholder="…")


def _parse_retry_after(headers: Mapping[str, str], body: str) -> float | None:
    lowercase_headers = {name.lower(): value for name, value in headers.items()}
    delay_match = re.search(r'retryDelay\\?":\s*\\?"([0-9.]+)s', body)
    for text, unit in (
        (lowercase_headers.get("retry-after-ms"), 0.001),
        (lowercase_headers.get("retry-after"), 1),
        (delay_match and delay_match[1], 1),
    ):
        with suppress(ValueError):
            if text and math.isfinite(seconds := float(text) * unit):
                return max(seconds, 0.0)
    if (retry_timestamp := _parse_http_date(lowercase_headers.get("retry-after", ""))) is None:
        return None
    # Compare with the server's Date header to cancel out clock skew.
    return max(retry_timestamp - (_parse_http_date(lowercase_headers.get("date", "")) or time.time()), 0.0)


def _parse_http_date(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
    return None
