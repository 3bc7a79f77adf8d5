"""What a handler raises on purpose. The model is told the message, and the turn goes on.

So it does after a LookupError or ValueError in a read. Any other exception is a fault, and fails the turn.
"""

from typing import ClassVar


class ToolError(Exception):
    """Raise one of its subclasses."""

    code: ClassVar[str] = "unavailable"


class NotFound(ToolError):
    code = "not_found"


class InvalidInput(ToolError):
    code = "invalid_input"


class Conflict(ToolError):
    code = "conflict"


class Denied(ToolError):
    code = "denied"


class Unavailable(ToolError):
    """What was asked for cannot be had from this service, and asking again will not help."""

    code = "unavailable"


class Retryable(ToolError):
    """Nothing happened, for certain. With `after_s`, the call is tried again then, if its timeout leaves room."""

    code = "retryable_upstream"

    def __init__(self, message: str = "", *, after_s: float | None = None) -> None:
        super().__init__(message)
        self.after_s = after_s


class OutcomeUnknown(ToolError):
    """The request went out and no answer came back. It is handled like a timeout, and does not fail the turn."""

    code = "outcome_unknown"


class CredentialExpired(ToolError):
    """The provider refused `ctx.credential`, and nothing happened. Its owner must sign in again."""

    code = "connection_expired"


class CredentialRevoked(ToolError):
    """The provider says that the grant behind `ctx.credential` was withdrawn, and nothing happened."""

    code = "connection_revoked"
