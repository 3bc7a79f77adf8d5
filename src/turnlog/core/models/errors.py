"""Sorts whatever goes wrong in one try into a stable code, with a next step, and says whether to try again."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.util.network import retry_after_s

MAX_REPLY_BYTES = 64 * 1024 * 1024

_MAX_SEARCHED_CHARS = 8192
_MAX_CAUSES = 10


@dataclass(frozen=True, slots=True)
class Fault:
    """In `advice`, `{table}` stands for the model's table in the settings."""

    code: str
    happened: str
    advice: str
    retry: bool = False


_LATER = "Send the message again later."

BAD_KEY = Fault("model_auth", "refused the key", "Check the key, and that it may use this model.")
NOT_FOUND = Fault("model_not_found", "was not found", "Check {table}.name, and the address if one is set.")
REJECTED = Fault("model_rejected", "refused the request", "Check the [{table}] settings and the tools' schemas.")
TOO_LONG = Fault(
    "context_too_long", "cannot take a conversation this long", "Start a new thread, or use a model with more room."
)
NO_QUOTA = Fault("model_rate_limited", "has no quota or credit left", "Check the account's plan and billing.")
RATE_LIMITED = Fault("model_rate_limited", "is over its rate limit", _LATER, retry=True)
SERVER_ERROR = Fault("model_unavailable", "failed", _LATER, retry=True)
CUT = Fault("model_unavailable", "broke off before its reply was finished", _LATER, retry=True)
GARBLED = Fault("model_unavailable", "sent a reply that cannot be read", _LATER, retry=True)
STALLED = Fault("model_unavailable", "went silent", "If it is only slow, raise {table}.stall_timeout_s.", retry=True)
DISCONNECTED = Fault(
    "model_unavailable", "could not be reached, or hung up", "Check its server, the address and any proxy.", retry=True
)
UNTRUSTED = Fault(
    "model_unavailable", "has a certificate that is not trusted", "If a private CA signed it, set network.ca_file."
)
WRONG_ADDRESS = Fault(
    "model_not_found", "did not answer as a model does", "Check the address: a base_url usually ends in /v1."
)
TOO_LARGE = Fault(
    "model_unavailable", f"sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB", "Set {table}.max_output_tokens."
)
NOT_LOADED = Fault("model_unavailable", "could not be set up", "Check the [{table}] settings and the installation.")

# Providers agree on neither a status nor a code for these, so their words are matched.
_SAYS_NO_QUOTA = re.compile(r"insufficient.(quota|balance|credits)|billing_hard_limit|credit balance|requestsperday")
_SAYS_TOO_LONG = re.compile(r"context.(length|window|size)|(prompt|input) is too long|input token count|maximum prompt")
_SAYS_BAD_KEY = re.compile(r"api.key.(not valid|invalid)|(invalid|incorrect).api.key|authentication_error")


class TryFailed(Exception):
    """One try gave no reply. `detail` is in the other side's words: unbounded, and not yet masked.

    Unless it is known to have been `refused`, or never to have arrived, the provider may bill it.
    """

    def __init__(
        self, fault: Fault, detail: str = "", retry_after_s: float | None = None, *, refused: bool = False
    ) -> None:
        super().__init__(fault.happened)
        self.fault, self.detail, self.retry_after_s, self.refused = fault, detail, retry_after_s, refused


def refusal(status: int, body: Any, headers: Mapping[str, str]) -> TryFailed:
    """For an answer whose status is not success. `body` is its JSON, or else its text."""
    detail = f"HTTP {status}: {_message_in(body)}".removesuffix(": ")
    return TryFailed(_fault_for(status, _searchable(body)), detail, retry_after_s(headers), refused=True)


def error_in_reply(body: Any) -> TryFailed:
    """For an error that came inside a successful answer."""
    words = _searchable(body)
    return TryFailed(_fault_for(_status_in(body) or _status_meant(words), words), _message_in(body))


def connection_failure(
    error: BaseException, connect_timeout: type[Exception], not_connected: tuple[type[Exception], ...]
) -> TryFailed:
    """For an HTTP client's error. What it wraps decides, since SDKs hide the cause behind errors of their own."""
    causes = [error]
    while len(causes) < _MAX_CAUSES and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, TryFailed):
            return cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            return TryFailed(UNTRUSTED, str(cause), refused=True)
        if isinstance(cause, connect_timeout):
            return TryFailed(DISCONNECTED, "connecting timed out", refused=True)
        if isinstance(cause, TimeoutError):
            return TryFailed(STALLED)
    detail = next(filter(None, map(str, reversed(causes))), "")
    return TryFailed(DISCONNECTED, detail, refused=any(isinstance(cause, not_connected) for cause in causes))


def _fault_for(status: int, words: str) -> Fault:
    if status == 402 or _SAYS_NO_QUOTA.search(words):
        return NO_QUOTA
    if status == 429:
        return RATE_LIMITED
    if status in (401, 403) or _SAYS_BAD_KEY.search(words):
        return BAD_KEY
    if status == 413 or _SAYS_TOO_LONG.search(words):
        return TOO_LONG
    if status == 404 or "model_not_found" in words:
        return NOT_FOUND
    if status in (408, 409) or status >= 500:
        return SERVER_ERROR
    if status == 407:
        return DISCONNECTED
    return WRONG_ADDRESS if status < 400 or status == 405 else REJECTED


def _searchable(body: Any) -> str:
    return str(body)[:_MAX_SEARCHED_CHARS].lower()


def _error_in(body: Any) -> Any:
    if isinstance(body, list) and body:
        body = body[0]
    return (body.get("error") or body) if isinstance(body, dict) else body


def _message_in(body: Any) -> str:
    error = _error_in(body)
    if isinstance(error, dict):
        error = error.get("message") or error.get("detail") or error
    return str(error or "")


def _status_in(body: Any) -> int | None:
    error = _error_in(body)
    if not isinstance(error, dict):
        return None
    codes = (str(error.get(key)) for key in ("status_code", "status", "code"))
    return next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)


def _status_meant(words: str) -> int:
    if "rate_limit" in words:
        return 429
    return 400 if "invalid_request" in words else 500
