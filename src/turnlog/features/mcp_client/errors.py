"""The ways in which a call to another server fails, beside those of any tool."""

from turnlog.core.tools.errors import CredentialExpired, Retryable, ToolError
from turnlog.util.json_text import JsonObject


class SignInNeeded(CredentialExpired):
    """The server wants a user's grant, and has not been shown one that it takes."""


class SessionLost(Retryable):
    """The server says that it does not know the session. It may have acted on the request before it said so."""


class PagesFirst(ToolError):
    """An older server refuses the call until the user has been to these pages."""

    def __init__(self, prompts: list[JsonObject]) -> None:
        super().__init__("The server wants the user to visit a page first.")
        self.prompts = prompts


class ToolChanged(ToolError):
    code = "tool_changed"


class ToolGone(ToolError):
    code = "tool_unavailable"


class UnusableResult(ToolError):
    code = "invalid_output"


class Declined(ToolError):
    code = "rejected"


class Unanswered(ToolError):
    code = "expired"
