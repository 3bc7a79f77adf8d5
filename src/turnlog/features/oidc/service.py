"""The OIDC service, which the authenticator and the sign-in routes share. It loads the provider only if configured."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from turnlog.core.config.settings import Config
from turnlog.core.identity.caller import Access, Caller
from turnlog.features.oidc.claims import OidcIdentity
from turnlog.features.oidc.settings import OidcConfig
from turnlog.server.services import Services

if TYPE_CHECKING:
    from turnlog.features.oidc.provider import OidcProvider


class OidcService:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self.settings = OidcConfig.of(config).oidc
        self.provider: OidcProvider | None = None
        if self.settings.issuer:
            # Most servers have no provider, and start faster without the JWT library.
            from turnlog.features.oidc import provider

            self.provider = provider.OidcProvider(config, environ)

    async def authenticate(self, services: Services, token: str) -> Access | None:
        """The access that a bearer token gives. None unless it names the provider as issuer and us as audience."""
        found = await self.provider.identify_bearer(token) if self.provider else None
        if found is None:
            return None
        identity, expires_ms = found
        return await services.users.access_of(await user_of(services, identity), expires_ms)

    async def aclose(self) -> None:
        if self.provider:
            await self.provider.aclose()


async def user_of(services: Services, identity: OidcIdentity) -> Caller:
    return await services.users.from_identity(**identity._asdict())
