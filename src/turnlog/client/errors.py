"""The client's exceptions. No aiohttp exception reaches the caller."""

from collections.abc import Sequence
from typing import Any

from turnlog.core.schemas.threads import Turn
from turnlog.core.schemas.tools import Input


class ClientError(Exception):
    """The base class of the client's errors. It has a stable `code` and a `message`.

    Besides the server's codes, `code` may be `http_error`, `unreachable`, `invalid_input`, `pending`, `wrong_kind`,
    `bad_response` or `tls_failed`.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues pickle exceptions. The default would pass `args` to a constructor that takes other values.
        return type(self).__new__, (type(self), *self.args), vars(self)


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


class InvalidAnswer(ClientError):
    """The `turn` completed, but its answer's `text` is not valid as the type in `output=`.

    The server enforces the type's JSON Schema, which cannot express a validator. Pydantic's error is the `__cause__`.
    """

    def __init__(self, message: str, text: str, turn: Turn) -> None:
        super().__init__("invalid_output", message)
        self.text, self.turn = text, turn


class CallFailed(ClientError):
    """The call in `turn` ended with no result. `code` is the code of its error, such as `denied` or `rejected`."""

    def __init__(self, code: str, message: str, turn: Turn) -> None:
        super().__init__(code, message)
        self.turn = turn


class CallOutcomeUnknown(CallFailed):
    """The call started, and may or may not have taken effect. Its `code` is `outcome_unknown`.

    Do not undo it, or repeat it under another key. Once the outcome is known, a repeat with the same key reports it.
    """


class Pending(ClientError):
    """`timeout_s` passed before the `turn` ended. The work goes on, and a repeat with the same `key` joins it.

    `inputs` are the approvals and questions that it waits for. There are none if it waits for no person.
    """

    def __init__(self, turn: Turn, inputs: Sequence[Input], key: str | None) -> None:
        needs = ", ".join(f"{asked.kind} {asked.input_id} for {asked.tool}" for asked in inputs)
        state = f"waits for a person: {needs}" if inputs else "has not ended yet"
        super().__init__("pending", f"The turn {turn.turn_id} {state}. The work goes on.")
        self.turn, self.inputs, self.key = turn, inputs, key
