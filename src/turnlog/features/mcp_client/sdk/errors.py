"""Says what an exception of the SDK means for a call. Only what shows that nothing was run becomes `Retryable`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
import mcp_types as types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from pydantic import ValidationError

from turnlog.core.tools.errors import InvalidInput, OutcomeUnknown, Retryable, ToolError, Unavailable
from turnlog.core.tools.redaction import redact
from turnlog.features.mcp_client.errors import PagesFirst, SessionLost, SignInNeeded, UnusableResult
from turnlog.util.json_text import encode

_ABOUT_THE_RESULT = re.compile(r"invalid tools/call result|output validation|structured ?content", re.IGNORECASE)
_BROKE_OFF = re.compile(r"timed out|connection closed", re.IGNORECASE)


class RequestFailed(OAuthError):
    """Carries our verdict on an HTTP request through the SDK.

    Of this base class alone, the SDK fails just the one request, and never takes it for a sign of an older server.
    """

    def __init__(self, verdict: ToolError) -> None:
        super().__init__(str(verdict))
        self.verdict = verdict


@contextmanager
def as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise verdict_on(error) from None


def root_of(error: BaseException) -> BaseException:
    return root_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def verdict_on(raised: BaseException) -> ToolError:
    match error := root_of(raised):
        case ToolError():
            return error
        case RequestFailed():
            return error.verdict
        case AuthorizationRequiredError():
            return SignInNeeded(f"The user must sign in to this server again. {error}.")
        case OAuthUnavailableError():
            return Retryable(f"No token could be had. {error}.", after_s=error.retry_after)
        case OAuthError():
            return Retryable(f"Authorisation failed. {error}.")
        case SessionNotFoundError():
            return SessionLost("The server has forgotten the session.")
        case ConnectionClosedError() | httpx2.TransportError():
            return OutcomeUnknown("The connection ended before the server answered.")
        case RequestTimeoutError() | TimeoutError():
            return OutcomeUnknown("The server did not answer in time.")
        case MCPError():
            return _verdict_on_answer(error)
        case httpx2.HTTPStatusError():
            return OutcomeUnknown(f"The server answered HTTP {error.response.status_code}.")
        case ValidationError():
            return OutcomeUnknown("The server's answer does not follow the protocol.")
    # The text of an unknown exception may hold an address or a header.
    return OutcomeUnknown(str(error) if type(error) is RuntimeError else f"It failed with {type(error).__name__}.")


def _verdict_on_answer(error: MCPError) -> ToolError:
    match error.code, error.data:
        case types.URL_ELICITATION_REQUIRED, {"elicitations": [_, *_] as prompts}:
            return PagesFirst(list(prompts))
        # The official servers give these the code for bad arguments, though their handler has run.
        case types.INVALID_PARAMS, _ if _ABOUT_THE_RESULT.search(error.message):
            return UnusableResult(f"The call ran, so do not repeat it, but its result was not valid: {error.message}")
        case types.INVALID_PARAMS, _:
            return InvalidInput(error.message)
    # The SDK makes these up when what came back was no answer at all.
    if error.code in (types.PARSE_ERROR, types.INVALID_REQUEST) or error.message.startswith("SSE stream"):
        return OutcomeUnknown(f"The server's answer could not be read: {error.message.partition(chr(10))[0]}")
    said = error.message + (f" {encode(redact(error.data)).decode()}" if error.data else "")
    broke_off = error.code == types.INTERNAL_ERROR or _BROKE_OFF.search(error.message)
    return OutcomeUnknown(said) if broke_off else Unavailable(said)
