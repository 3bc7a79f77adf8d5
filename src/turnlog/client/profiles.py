"""The organisation's model profiles. All but `list` are for admins."""

from turnlog.client.transport import Transport, read_as, route
from turnlog.core.config.models import ProfileSettings
from turnlog.core.schemas.usage import ProfileInfo, ProfileList


class Profiles:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self) -> ProfileList:
        return read_as(ProfileList, await self._transport.request("GET", route("profiles")))

    async def put(self, name: str, settings: ProfileSettings) -> ProfileInfo:
        """Make a profile, or replace it whole. Unless `default` is given, the default profile does not change."""
        body = settings.model_dump(exclude_unset=True)
        return read_as(ProfileInfo, await self._transport.request("PUT", route("profiles", name), body=body))

    async def delete(self, name: str) -> None:
        await self._transport.request("DELETE", route("profiles", name))

    async def export(self) -> str:
        """All of them, as the tables of a `turnlog.toml`."""
        return (await self._transport.request("GET", route("profiles", "export"))).decode()
