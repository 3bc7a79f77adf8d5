"""The exceptions that a tool raises to report an expected failure."""

from typing import ClassVar


class ToolError(Exception):
    """The base class of a tool's expected failures. The model reads the message, and the turn continues.

    Raise a subclass. Except for `OutcomeUnknown`, raise one only if you are certain that the call changed nothing.
    After `NotFound`, `InvalidInput`, `Conflict`, `Denied` or `Unavailable`, a repeat of the write or send in that turn
    gets the same failure and does not run.

    In a read, a `LookupError` counts as `NotFound` and a `ValueError` as `InvalidInput`. Any other exception is a
    fault: it fails the turn, and its traceback goes to the server's log, never to the model.
    """

    #: The error code with which the call ends.
    code: ClassVar[str] = "unavailable"


class NotFound(ToolError):
    """The thing that the call names does not exist. The call ends with `not_found`."""

    code = "not_found"


class InvalidInput(ToolError):
    """The arguments are not acceptable. The call ends with `invalid_input`."""

    code = "invalid_input"


class Conflict(ToolError):
    """The call conflicts with the current state of its target. The call ends with `conflict`."""

    code = "conflict"


class Denied(ToolError):
    """The tool, or the service behind it, does not permit the call. The call ends with `denied`."""

    code = "denied"


class Unavailable(ToolError):
    """The service cannot do this, and a retry will not help. The call ends with `unavailable`."""

    code = "unavailable"


class Retryable(ToolError):
    """A temporary failure in which certainly nothing happened, so the model may make the call again.

    With `after_s`, the server waits that many seconds and retries, if the delay fits in the tool's timeout. Otherwise
    the call ends with `retryable_upstream`.
    """

    code = "retryable_upstream"

    def __init__(self, message: str = "", *, after_s: float | None = None) -> None:
        super().__init__(message)
        self.after_s = after_s


class OutcomeUnknown(ToolError):
    """The request was sent and no response came, so it may have taken effect. The turn continues.

    A write or send ends with `outcome_unknown`, as after a timeout, and a repeat needs a person's approval. A read ends
    with `unavailable`.
    """

    code = "outcome_unknown"


class CredentialExpired(ToolError):
    """The provider refused `ctx.credential`, and nothing happened. The call ends with `connection_expired`.

    The credential is destroyed, and the connection's state is `needs_sign_in` until it gets a new one.
    """

    code = "connection_expired"


class CredentialRevoked(ToolError):
    """The provider says that access was revoked, and nothing happened. The call ends with `connection_revoked`.

    The credential is destroyed, and the connection's state becomes `revoked`.
    """

    code = "connection_revoked"
