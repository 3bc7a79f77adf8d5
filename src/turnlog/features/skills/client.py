"""The Python client for skills: `client.skills`. A request that is unsafe to repeat is sent only once."""

from turnlog.client.resources import ResourceClient
from turnlog.client.transport import read_as, route
from turnlog.features.skills.schemas import SkillDetail, SkillList


class SkillsClient(ResourceClient):
    """Read and manage the organisation's skills. Changes need an admin."""

    async def list(self) -> SkillList:
        """List the skills. An admin also gets the problems found in the configured folders."""
        return await self._transport.get(SkillList, route("skills"))

    async def get(self, name: str, *, revision: int | None = None) -> SkillDetail:
        """Get a skill's SKILL.md, file list and history. The default is the newest revision."""
        return await self._transport.get(SkillDetail, route("skills", name), revision=revision)

    async def install(self, archive: bytes) -> SkillList:
        """Install a zip or tar.gz of one or more skills, or of a package. A new skill starts disabled."""
        return read_as(SkillList, await self._transport.request_once("POST", route("skills"), body=archive))

    async def write(self, name: str, text: str, *, base_revision: int | None = None) -> SkillDetail:
        """Add a revision with this SKILL.md. `base_revision`, if given, must be the newest, or 0 for a new skill."""
        body = {"text": text, "base_revision": base_revision}
        return read_as(SkillDetail, await self._transport.request_once("PUT", route("skills", name), body=body))

    async def switch(self, name: str, *, enabled: bool) -> SkillDetail:
        """Enable or disable a skill for the organisation."""
        switched = await self._transport.request("PATCH", route("skills", name), body={"enabled": enabled})
        return read_as(SkillDetail, switched)

    async def roll_back(self, name: str, revision: int) -> SkillDetail:
        """Add a new revision that is a copy of `revision`."""
        path = route("skills", name, "rollback")
        return read_as(SkillDetail, await self._transport.request_once("POST", path, body={"revision": revision}))

    async def export(self, name: str) -> bytes:
        """Download the skill's folder as a zip."""
        return await self._transport.request("GET", route("skills", name, "export"))

    async def remove(self, name: str) -> None:
        """Remove an installed skill and all its revisions."""
        await self._transport.request("DELETE", route("skills", name))
