import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine.core.model_spec import Prices
from cds_engine.core.usage import Usage
from cds_engine.models.error_classification import classify_error


def build_error_body(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


def build_gemini_quota_body(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "31.5s"}]
    return build_error_body(
        "You exceeded your current quota, please check your plan and billing details.", details=details
    )


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (None, "[Errno 111] Connection refused", "passing"),
        (None, "[SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate", "lasting"),
        *[(status, "", "passing") for status in (200, 408, 429, 500, 502, 503, 504, 529)],
        *[(status, "", "lasting") for status in (301, 400, 401, 402, 403, 404, 422, 501)],
        (413, "", "overflow"),
        (429, build_error_body("You exceeded your current quota", type="insufficient_quota"), "lasting"),
        (429, build_error_body("No", code="credit_balance_exhausted"), "lasting"),
        (429, build_error_body("No", code="project_spend_limit_exceeded"), "lasting"),
        (429, build_error_body("No", code="organization_usage_limit_exceeded"), "lasting"),
        (429, build_error_body("No", details={"error_code": "enforced_spend_limit_reached"}), "lasting"),
        (429, build_gemini_quota_body("GenerateRequestsPerDayPerProjectPerModel"), "lasting"),
        (429, build_gemini_quota_body("GenerateRequestsPerMinutePerProjectPerModel"), "passing"),
        (
            429,
            build_error_body("Rate limit reached for gpt on tokens per min (TPM): Limit 30000, Used 29000"),
            "passing",
        ),
        (
            429,
            build_error_body("Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 40000"),
            "overflow",
        ),
        (500, build_error_body("Incorrect API key provided"), "lasting"),
        (500, '{"error": "model requires more system memory (9 GiB) than is available"}', "lasting"),
        (400, build_error_body("This model's maximum context length is 8192 tokens."), "overflow"),
        (400, build_error_body("Your input exceeds the context window of this model."), "overflow"),
        (400, build_error_body("prompt is too long: 250000 tokens > 200000 maximum"), "overflow"),
        (
            400,
            build_error_body("The input token count (9) exceeds the maximum number of tokens allowed (8)."),
            "overflow",
        ),
        (400, build_error_body("the request exceeds the available context size, try increasing it"), "overflow"),
        (500, build_error_body("Context size has been exceeded."), "overflow"),
        (
            200,
            '{"error": "The model is loaded with context length of only 4096 tokens, which is not enough"}',
            "overflow",
        ),
        (200, build_error_body("Overloaded", type="overloaded_error"), "passing"),
        (200, build_error_body("Bad", type="invalid_request_error"), "lasting"),
        (200, build_error_body("Pay", code=402), "lasting"),
    ],
)
def test_classifies_error_kind(status, body, kind):
    assert classify_error(status, body, server_label="Acme").kind == kind


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": "Fri, 01 Jan 2027 10:00:09 GMT", "Date": "Fri, 01 Jan 2027 10:00:00 GMT"}, "", 9),
        ({"Retry-After": "Thu, 01 Jan 2015 10:00:00 GMT"}, "", 0),
        ({}, build_gemini_quota_body("PerMinute"), 31.5),
        *[({"Retry-After": nonsense}, "", None) for nonsense in ("soon", "nan", "inf", "")],
    ],
)
def test_parses_retry_after(headers, body, seconds):
    assert classify_error(429, body, server_label="Acme", headers=headers).retry_after == seconds


@pytest.mark.parametrize(
    "body",
    [
        build_error_body("Too busy."),
        f"[{build_error_body('Too busy')}]",
        build_error_body("Provider returned error", metadata={"raw": build_error_body("Too busy")}),
        '{"detail": [{"msg": "Too busy"}]}',
        "{'error': {'message': 'Too busy', 'code': 1}}",
        '{"error": {"message": "Too busy", "co',
        "<!DOCTYPE html><html><head><title>Too busy</title></head><body>Much more</body></html>",
        'Traceback (most recent call last):\n  File "a.py", line 1\nRuntimeError: Too busy',
        "litellm.APIError: AcmeException - Too\nbusy",
    ],
)
def test_provider_message_is_extracted_from_error_body(body):
    assert (
        str(classify_error(503, body, server_label="Acme"))
        == "Acme failed to answer (HTTP 503): Too busy. Try again, or change model."
    )


def test_api_keys_are_redacted():
    line = str(
        classify_error(
            401,
            build_error_body("Neither hunter2/x nor sk-proj-abcdef123456 fits"),
            server_label="A",
            secrets=["hunter2/x", ""],
        )
    )
    assert "Neither [key] nor [key] fits" in line


FIELDS = st.sampled_from(["error", "message", "code", "type", "metadata", "raw", "detail"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner) | st.dictionaries(FIELDS, inner), max_leaves=8
)


@given(st.none() | st.integers(200, 599), st.text() | JSON.map(json.dumps), st.text())
def test_any_failure_produces_one_short_line(status, body, retry_after):
    model_error = classify_error(status, body, server_label="Acme", headers={"Retry-After": retry_after})
    assert str(model_error).isprintable() and "Acme" in str(model_error) and len(str(model_error)) < 400
    assert model_error.retry_after is None or model_error.retry_after >= 0


def test_computes_cost_from_prices():
    usage = Usage(fresh_input=1_000_000, cached_input=2_000_000, output=500_000, thinking=100_000)
    assert Prices(input=2, output=10, cached_input=0.5).compute_cost(usage) == 8
    assert Prices(input=2, output=10, cached_input=0).compute_cost(usage) == 7
    assert Prices(input=2, output=10).compute_cost(usage) == 11
