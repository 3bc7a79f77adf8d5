"""The errors of OIDC sign-in and token checks. The web app explains each `code`."""

from turnlog.core.errors import Problem


class ProviderUnavailable(Problem):
    """The provider cannot be reached. This is not a 401, or a client would discard a valid token."""

    def __init__(self) -> None:
        super().__init__(503, "provider_unavailable", "The identity provider cannot be used now. See the server's log.")


class InvalidToken(Problem):
    def __init__(self, cause: str) -> None:
        super().__init__(401, "invalid_token", f"The token was refused: {cause}.")


class NotAdmitted(Problem):
    """The provider authenticated the user, but the settings give them no role or organisation."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(403, code, detail)


class FlowFailed(Problem):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(400, code, detail)
