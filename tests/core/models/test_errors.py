import time
from email.utils import formatdate

import pytest

from tests.core.models.server import Answer, plain
from tests.core.models.talk import KEY, failure_of
from turnlog.core.models.errors import http_failure


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "Fri, 01 Jan 99999999999 00:00:00 GMT"}, None),
        ({}, None),
    ],
)
def test_forms_of_retry_after(headers, wait_s):
    assert http_failure(429, "", headers).retry_after_s == wait_s


def test_retry_after_as_a_date():
    headers = {"retry-after": formatdate(time.time() + 7200, usegmt=True)}
    assert http_failure(429, "", headers).retry_after_s == pytest.approx(7200, abs=600)


@pytest.mark.parametrize(
    ("status", "body", "code", "retry"),
    [
        (403, "", "model_auth", False),
        (400, [{"error": {"message": "API key not valid."}}], "model_auth", False),
        (402, {"error": "Pay up"}, "model_rate_limited", False),
        (429, {"error": {"code": "insufficient_quota"}}, "model_rate_limited", False),
        (400, {"error": {"message": "Your credit balance is too low"}}, "model_rate_limited", False),
        (429, {"error": {"message": "Quota exceeded for this minute; see billing"}}, "model_rate_limited", True),
        (400, {"error": {"code": "context_length_exceeded"}}, "context_too_long", False),
        (500, {"error": {"message": "the request exceeds the available context size"}}, "context_too_long", False),
        (413, "", "context_too_long", False),
        (400, {"error": {"code": "model_not_found"}}, "model_not_found", False),
        (422, {"detail": [{"msg": "bad field"}]}, "model_rejected", False),
        (408, None, "model_unavailable", True),
        (529, "<html>", "model_unavailable", True),
    ],
)
def test_http_errors_are_classified(status, body, code, retry):
    fault = http_failure(status, body, {}).kind
    assert (fault.code, fault.retry) == (code, retry)


async def test_a_message_is_short_printable_and_holds_no_secret(server, open_model):
    quoted = f"{KEY} gateway-token query-token \0\x1b\ud800\n"
    server.will(plain({"error": quoted * 500}, 400), Answer(quoted.encode(errors="replace") * 50_000, 400))
    headers, environ = {"X-Auth": "Bearer ${TOKEN}"}, {"TOKEN": "gateway-token"}
    model = open_model(url=f"{server.url}?key=query-token", headers=headers, environ=environ)
    for _ in range(2):
        message = (await failure_of(model)).message
        assert len(message) < 800
        assert message.isprintable()
        assert not any(secret in message for secret in (KEY[:6], "gateway-", "query-"))
