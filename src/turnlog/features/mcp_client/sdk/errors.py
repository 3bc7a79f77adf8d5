"""Converts the SDK's exceptions to ToolErrors. Only an error that proves that nothing ran becomes `Retryable`."""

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
from turnlog.features.mcp_client.errors import SessionLost, SignInRequired, UnusableResult, UrlElicitationRequired
from turnlog.util.json_text import encode

_INVALID_RESULT = re.compile(r"invalid tools/call result|output validation|structured ?content", re.IGNORECASE)
_INTERRUPTED = re.compile(r"timed out|connection closed", re.IGNORECASE)


class HttpRequestFailed(OAuthError):
    """Carries the ToolError for a failed HTTP request through the SDK.

    OAuthError is the only base class for which the SDK fails just that request, and does not fall back to a legacy
    protocol.
    """

    def __init__(self, tool_error: ToolError) -> None:
        super().__init__(str(tool_error))
        self.tool_error = tool_error


@contextmanager
def as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise to_tool_error(error) from None


def root_cause(error: BaseException) -> BaseException:
    return root_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def to_tool_error(raised: BaseException) -> ToolError:
    match error := root_cause(raised):
        case ToolError():
            return error
        case HttpRequestFailed():
            return error.tool_error
        case AuthorizationRequiredError():
            return SignInRequired(f"The user must sign in to this server again. {error}.")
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
            return _from_error_response(error)
        case httpx2.HTTPStatusError():
            return OutcomeUnknown(f"The server answered HTTP {error.response.status_code}.")
        case ValidationError():
            return OutcomeUnknown("The server's answer does not follow the protocol.")
    # The text of an unknown exception may hold an address or a header.
    return OutcomeUnknown(str(error) if type(error) is RuntimeError else f"It failed with {type(error).__name__}.")


def _from_error_response(error: MCPError) -> ToolError:
    match error.code, error.data:
        case types.URL_ELICITATION_REQUIRED, {"elicitations": [_, *_] as elicitations}:
            return UrlElicitationRequired(list(elicitations))
        # The official servers report these as invalid parameters, although the tool has run.
        case types.INVALID_PARAMS, _ if _INVALID_RESULT.search(error.message):
            return UnusableResult(f"The call ran, so do not repeat it, but its result was not valid: {error.message}")
        case types.INVALID_PARAMS, _:
            return InvalidInput(error.message)
    # The SDK generates these errors itself when it receives something that is not a response.
    if error.code in (types.PARSE_ERROR, types.INVALID_REQUEST) or error.message.startswith("SSE stream"):
        return OutcomeUnknown(f"The server's answer could not be read: {error.message.partition(chr(10))[0]}")
    message = error.message + (f" {encode(redact(error.data)).decode()}" if error.data else "")
    was_interrupted = error.code == types.INTERNAL_ERROR or _INTERRUPTED.search(error.message)
    return OutcomeUnknown(message) if was_interrupted else Unavailable(message)
