"""Classifies a failed model request: a stable error code, advice for the user, and whether to retry."""

import re
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.core.models.messages import Finish, Repairs
from turnlog.util.errors import causes_of
from turnlog.util.json_text import as_object
from turnlog.util.network import retry_after_s
from turnlog.util.patterns import lazy_pattern

MAX_REPLY_BYTES = 64 * 1024 * 1024

_MAX_SEARCHED_CHARS = 8192
_MIN_WINDOW = 512


class FailureKind(NamedTuple):
    """A kind of failure. In `advice`, `{table}` stands for the model's table in the settings."""

    code: str
    summary: str
    advice: str
    retry: bool = False


_LATER = "Send the message again later."

BAD_KEY = FailureKind("model_auth", "refused the key", "Check the key, and that it may use this model.")
NOT_FOUND = FailureKind("model_not_found", "was not found", "Check {table}.name, and the address if one is set.")
REJECTED = FailureKind("model_rejected", "refused the request", "Check the [{table}] settings and the tools' schemas.")
TOO_LONG = FailureKind(
    "context_too_long", "cannot take a conversation this long", "Start a new thread, or use a model with more room."
)
NO_QUOTA = FailureKind("model_rate_limited", "has no quota or credit left", "Check the account's plan and billing.")
RATE_LIMITED = FailureKind("model_rate_limited", "is over its rate limit", _LATER, retry=True)
SERVER_ERROR = FailureKind("model_unavailable", "failed", _LATER, retry=True)
INCOMPLETE = FailureKind("model_unavailable", "broke off before its reply was finished", _LATER, retry=True)
MALFORMED = FailureKind("model_unavailable", "sent a reply that cannot be read", _LATER, retry=True)
BAD_GENERATION = FailureKind(
    "model_unavailable", "wrote a call or an answer that its server refused", "Send the message again.", retry=True
)
#: The model turns this into a reply that ends as `content_filter`.
CONTENT_FILTER = FailureKind("model_rejected", "refused the content", "Put the message another way.")
STALLED = FailureKind(
    "model_unavailable", "went silent", "If it is only slow, raise {table}.stall_timeout_s.", retry=True
)
DISCONNECTED = FailureKind(
    "model_unavailable", "could not be reached, or hung up", "Check its server, the address and any proxy.", retry=True
)
UNTRUSTED = FailureKind(
    "model_unavailable", "has a certificate that is not trusted", "If a private CA signed it, set network.ca_file."
)
WRONG_ADDRESS = FailureKind(
    "model_not_found", "did not answer as a model does", "Check the address: {table}.base_url usually ends in /v1."
)
TOO_LARGE = FailureKind(
    "model_unavailable", f"sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB", "Set {table}.max_output_tokens."
)
NOT_LOADED = FailureKind(
    "model_unavailable", "could not be set up", "Check the [{table}] settings and the installation."
)

# Providers have no common status or code for these errors, so the message text is matched.
_NO_QUOTA_TEXT = lazy_pattern(r"insufficient.(quota|balance|credits)|billing_hard_limit|credit balance|requestsperday")
_TOO_LONG_TEXT = lazy_pattern(
    r"context.(length|window|size|limit)|(prompt|input)( is)? too long|input token count|maximum (prompt|model length)"
    r"|max_model_len\D{1,20}\d|model token limit|range of input length|`inputs` (tokens \+|must have less)"
    r"|reduce the length of the messages"
)
_FILTER_TEXT = lazy_pattern(
    r"content.filter|content.?policy.?violation|content management policy|(cyber|bio)_policy|data_?inspection_?failed"
    r"|flagged as potentially violating|content exists risk|flagged_input|your input was flagged"
)
_BAD_GENERATION_TEXT = lazy_pattern(r"tool_use_failed|json_validate_failed|output_parse_failed|error parsing tool call")
# Local servers give these the status 500 or 404, though the same request will never succeed.
_UNSUITABLE_TEXT = lazy_pattern(r"jinja|(chat|prompt) template|template ?error|must alternate|input is not supported")
_WINDOW_TEXT = lazy_pattern(
    r"(?:maximum (?:context|model) length (?:is|of)|context length (?:is|of) only|available context size|n_ctx\b"
    r"|max_model_len(?:=max_total_tokens)?|model's context length|model token limit)[ =:('\"]*(\d{3,9})\b"
)
# What follows is the request or the reply, which may hold any words.
_ECHO = lazy_pattern(r"""['"](input|failed_generation)\\?['"]:""")
_BAD_KEY_TEXT = lazy_pattern(r"api.key.(not valid|invalid)|(invalid|incorrect).api.key|authentication_error")

_LENGTH_REASON = lazy_pattern(r"length|max_tokens|context_window")
_FILTER_REASON = lazy_pattern(r"content_filter|refusal|sensitive|safety|prohibited|blocklist|recitation|spii|guardrail")
_ERROR_REASON = lazy_pattern(r"error|abort|insufficient_system_resource|malformed|unexpected_tool_call")


class AttemptFailed(Exception):
    """An attempt gave no reply. `detail` is the server's text: unbounded, and not yet masked.

    The provider may bill the attempt unless `refused` is set, which means that it was rejected or never arrived.
    `repairs` are the changes with which the server should accept the request.
    """

    def __init__(
        self, kind: FailureKind, detail: str = "", retry_after_s: float | None = None, *, refused: bool = False
    ) -> None:
        super().__init__(kind.summary)
        self.kind, self.detail, self.retry_after_s, self.refused = kind, detail, retry_after_s, refused
        self.repairs: Repairs = {}
        self.status: int | None = None
        #: What the server said, in lower case, to search for the cause.
        self.text = _searchable(detail)

    @property
    def may_be_about_shape(self) -> bool:
        """Whether a repair could help. Gateways and local servers refuse a request's shape under any of these kinds."""
        return self.refused and self.kind in (REJECTED, SERVER_ERROR, NOT_FOUND)

    @property
    def window(self) -> int | None:
        """The context window that the server states."""
        found = _WINDOW_TEXT.search(without_separators(self.text)) if self.kind is TOO_LONG else None
        return int(found[1]) if found and int(found[1]) >= _MIN_WINDOW else None


def http_failure(status: int, body: Any, headers: Mapping[str, str]) -> AttemptFailed:
    """The failure for an HTTP error status. `body` is the response's JSON, or else its text."""
    detail = f"HTTP {status}: {_message_in(body)}".removesuffix(": ")
    text = _searchable(body)
    kind = _classify(status, text)
    failed = AttemptFailed(kind, detail, retry_after_s(headers), refused=kind is not BAD_GENERATION)
    failed.text, failed.status = text, status
    return failed


def error_in_reply(body: Any) -> AttemptFailed:
    """The failure for an error inside a response whose status was 200."""
    text = _searchable(body)
    failed = AttemptFailed(_classify(_status_in(body) or _implied_status(text), text), _message_in(body))
    failed.text = text
    return failed


def finish_for(reason: str) -> Finish:
    """How a reply ended, from any provider's finish reason. Raises AttemptFailed for one that means an error."""
    reason = reason.lower()
    if _ERROR_REASON.search(reason):
        raise AttemptFailed(INCOMPLETE, f"its finish_reason was {reason}")
    if _LENGTH_REASON.search(reason):
        return "length"
    return "content_filter" if _FILTER_REASON.search(reason) else "stop"


def without_separators(text: str) -> str:
    """Removes the commas inside numbers such as 8,192."""
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def connection_failure(
    error: BaseException, connect_timeout: type[Exception], not_connected: tuple[type[Exception], ...]
) -> AttemptFailed:
    """The failure for an HTTP client's error. Its causes decide, since SDKs wrap them in their own errors."""
    causes = causes_of(error)
    for cause in causes:
        if isinstance(cause, AttemptFailed):
            return cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AttemptFailed(UNTRUSTED, str(cause), refused=True)
        if isinstance(cause, connect_timeout):
            return AttemptFailed(DISCONNECTED, "connecting timed out", refused=True)
        if isinstance(cause, TimeoutError):
            return AttemptFailed(STALLED)
    detail = next(filter(None, map(str, reversed(causes))), "")
    return AttemptFailed(DISCONNECTED, detail, refused=any(isinstance(cause, not_connected) for cause in causes))


def _classify(status: int, text: str) -> FailureKind:
    if status == 402 or _NO_QUOTA_TEXT.search(text):
        return NO_QUOTA
    if status == 429:
        return RATE_LIMITED
    if _BAD_GENERATION_TEXT.search(text):
        return BAD_GENERATION
    if status < 500 and _FILTER_TEXT.search(text):
        return CONTENT_FILTER
    if status in (401, 403) or _BAD_KEY_TEXT.search(text):
        return BAD_KEY
    if status == 413 or _TOO_LONG_TEXT.search(text):
        return TOO_LONG
    if status in (404, 500) and _UNSUITABLE_TEXT.search(text):
        return REJECTED
    if status == 404 or "model_not_found" in text:
        return NOT_FOUND
    if status in (408, 409) or status >= 500:
        return SERVER_ERROR
    if status == 407:
        return DISCONNECTED
    return WRONG_ADDRESS if status < 400 or status == 405 else REJECTED


def _searchable(body: Any) -> str:
    text = str(body)[:_MAX_SEARCHED_CHARS].lower()
    if echo := _ECHO.search(text):
        return f"{text[: echo.start()]} {as_object(_error_in(body)).get('code', '')}"
    return text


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


def _implied_status(text: str) -> int:
    if "rate_limit" in text:
        return 429
    return 400 if "invalid_request" in text or _FILTER_TEXT.search(text) else 500
