"""The organisation's skills. What a repeat could undo or misreport is sent only once."""

from turnlog.client.transport import Transport, read_as, route
from turnlog.features.skills.schemas import SkillDetail, SkillList


class Skills:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self) -> SkillList:
        return read_as(SkillList, await self._transport.request("GET", route("skills")))

    async def get(self, name: str, *, revision: int | None = None) -> SkillDetail:
        found = await self._transport.request("GET", route("skills", name), query={"revision": revision})
        return read_as(SkillDetail, found)

    async def install(self, archive: bytes) -> SkillList:
        """From a zip or tar.gz of a skill, several, or a package. A new skill is off until it is switched on."""
        return read_as(SkillList, await self._transport.request_once("POST", route("skills"), body=archive))

    async def write(self, name: str, text: str, *, base_revision: int | None = None) -> SkillDetail:
        """Add a revision with this SKILL.md. It is refused unless `base_revision` is the newest, or 0 for none."""
        body = {"text": text, "base_revision": base_revision}
        return read_as(SkillDetail, await self._transport.request_once("PUT", route("skills", name), body=body))

    async def switch(self, name: str, *, enabled: bool) -> SkillDetail:
        switched = await self._transport.request("PATCH", route("skills", name), body={"enabled": enabled})
        return read_as(SkillDetail, switched)

    async def roll_back(self, name: str, revision: int) -> SkillDetail:
        """Add a revision that is a copy of that one."""
        path = route("skills", name, "rollback")
        return read_as(SkillDetail, await self._transport.request_once("POST", path, body={"revision": revision}))

    async def export(self, name: str) -> bytes:
        """A zip of the skill's folder."""
        return await self._transport.request("GET", route("skills", name, "export"))

    async def remove(self, name: str) -> None:
        await self._transport.request("DELETE", route("skills", name))
