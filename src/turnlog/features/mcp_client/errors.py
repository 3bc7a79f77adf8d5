"""The tool errors that are specific to calls to an MCP server."""

from turnlog.core.tools.errors import CredentialExpired, Retryable, ToolError
from turnlog.util.json_text import JsonObject

MAX_ERROR_CHARS = 400


class SignInRequired(CredentialExpired):
    """The server requires a user's OAuth grant, and there is none that it accepts."""


class SessionLost(Retryable):
    """The server does not know the session. It may still have acted on the request."""


class UrlElicitationRequired(ToolError):
    """A legacy server refuses the call until the user has visited these URLs."""

    def __init__(self, elicitations: list[JsonObject]) -> None:
        super().__init__("The server wants the user to visit a page first.")
        self.elicitations = elicitations


class ToolChanged(ToolError):
    code = "tool_changed"


class ToolRemoved(ToolError):
    code = "tool_unavailable"


class UnusableResult(ToolError):
    code = "invalid_output"


class ElicitationDeclined(ToolError):
    code = "rejected"


class ElicitationExpired(ToolError):
    code = "expired"
