"""The client's exceptions. No aiohttp exception reaches the caller."""

from turnlog.core.schemas.threads import Turn


class ClientError(Exception):
    """The base class of the client's errors. It has a stable `code` and a `message`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class ApiError(ClientError):
    """The server refused the request.

    `status` is the HTTP status, and `code` is the problem's code. For a rate limit, `retry_after_s` is the time to
    wait.
    """

    def __init__(self, status: int, code: str, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(code, message)
        self.status, self.retry_after_s = status, retry_after_s


class Unreachable(ClientError):
    """No response came within `retry_s`. The server may still have carried out the request."""

    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class TurnFailed(ClientError):
    """The `turn` ended with no answer. `code` is the code of its error, or "cancelled"."""

    def __init__(self, turn: Turn) -> None:
        if turn.error:
            super().__init__(turn.error.code, turn.error.message)
        else:
            super().__init__("cancelled", "The turn was cancelled.")
        self.turn = turn
