"""Every failure of the client is a ClientError, with a stable `code`. No error of aiohttp's gets out."""

from turnlog.core.schemas.threads import Turn


class ClientError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class ApiError(ClientError):
    """The server refused the request. `code` is its problem's. A rate limit says how long to wait."""

    def __init__(self, status: int, code: str, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(code, message)
        self.status, self.retry_after_s = status, retry_after_s


class Unreachable(ClientError):
    """No answer came in the time allowed. The request may still have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class TurnFailed(ClientError):
    """The turn ended with no answer. `code` is its error's, or "cancelled"."""

    def __init__(self, turn: Turn) -> None:
        if turn.error:
            super().__init__(turn.error.code, turn.error.message)
        else:
            super().__init__("cancelled", "The turn was cancelled.")
        self.turn = turn
