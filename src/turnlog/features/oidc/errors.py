"""Why someone was not let in. The web app explains each `code`."""

from turnlog.core.errors import Problem


class ProviderUnavailable(Problem):
    """Never a 401: a client would throw away a token that may be good."""

    def __init__(self) -> None:
        super().__init__(503, "provider_unavailable", "The identity provider cannot be used now. See the server's log.")


class InvalidToken(Problem):
    def __init__(self, cause: str) -> None:
        super().__init__(401, "invalid_token", f"The token was refused: {cause}.")


class NotAdmitted(Problem):
    """The provider vouches for them, and the settings give them no place."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(403, code, detail)


class FlowFailed(Problem):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(400, code, detail)
