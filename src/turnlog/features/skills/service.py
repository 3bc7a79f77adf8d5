"""The skill service: reads and changes an organisation's skills. Changes need an admin, and never touch a folder."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import PurePosixPath

from turnlog.core.config.loader import suggest
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Caller, require
from turnlog.core.schemas.tools import SetupProblem
from turnlog.core.store import create_keys
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.tools.resolver import ToolResolver
from turnlog.features.skills import store as skills
from turnlog.features.skills.catalog import CatalogEntry, files_of
from turnlog.features.skills.discovery import MAIN_FILES, SkillDiscovery
from turnlog.features.skills.file_tree import ArchiveTree
from turnlog.features.skills.parsing import parse_skill
from turnlog.features.skills.schemas import (
    MAIN_FILE,
    MAX_FILES,
    MAX_UNPACKED_BYTES,
    SKILL_NAME,
    InvalidSkill,
    Skill,
    SkillDetail,
    SkillFile,
    SkillList,
)
from turnlog.features.skills.source import SkillCatalogView, SkillSource

MAX_CAUSES_NAMED = 5

Bundles = list[tuple[Skill, dict[str, bytes]]]


class SkillService:
    def __init__(self, store: Store, source: SkillSource, resolver: ToolResolver) -> None:
        self._store, self._source, self._resolver = store, source, resolver

    async def usable(self, caller: Caller) -> Sequence[Skill]:
        """The enabled skills whose tools the caller has."""
        return [usable.entry.skill for usable in (await self._view_for(caller)).usable.values()]

    async def list(self, caller: Caller) -> SkillList:
        view = await self._view_for(caller)
        # On a thread, because finding similar names among many tools is slow.
        listed = await asyncio.to_thread(
            lambda: [one.describe(view.inventory) for one in view.catalog.entries.values()]
        )
        # Problems are for admins only, because they contain the server's paths.
        return SkillList(skills=listed, problems=view.catalog.problems if "admin" in caller.rights else [])

    async def get(self, caller: Caller, name: str, revision: int | None = None) -> SkillDetail:
        view = await self._view_for(caller)
        entry = await self._at_revision(caller, _entry_in(view, name), revision)
        with _as_problem(f"The skill {name!r} cannot be read"):
            files = await files_of(self._store, caller.org_id, entry)
        return SkillDetail(
            **dict(await asyncio.to_thread(entry.describe, view.inventory)),
            text=entry.skill.text,
            files=[SkillFile(path=path, size=size) for path, size in files.sizes.items()],
            revisions=[] if entry.folder else await self._store.read(skills.history, caller.org_id, name),
        )

    async def export(self, caller: Caller, name: str) -> bytes:
        """A zip of the skill's folder."""
        from turnlog.features.skills.archives import pack

        entry = _entry_in(await self._view_for(caller), name)
        with _as_problem(f"The skill {name!r} cannot be exported"):
            files = await files_of(self._store, caller.org_id, entry)
            if len(files.sizes) >= MAX_FILES or sum(files.sizes.values()) > MAX_UNPACKED_BYTES:
                raise InvalidSkill(f"it holds more than {MAX_FILES} files or {MAX_UNPACKED_BYTES} bytes")
            contents = {path: await files.read(path) for path in files.sizes}
        return await asyncio.to_thread(pack, name, contents | {MAIN_FILE: entry.skill.text.encode()})

    async def install(self, caller: Caller, archive: bytes, key: str | None) -> SkillList:
        """Returns the archive's skills as installed, and the reason for each that was skipped."""
        require(caller, "admin")
        self._store.quota.require()
        with _as_problem("The archive cannot be installed"):
            bundles, problems = await asyncio.to_thread(_open_archive, archive)
        names = {skill.name for skill, _ in bundles}
        for name in names:
            self._refuse_if_in_folder(name)
        request = ["skills", await asyncio.to_thread(lambda: sha256(archive).hexdigest())]
        await self._write_once(caller, key, request, lambda tx: skills.install(tx, caller, bundles))
        listed = (await self.list(caller)).skills
        packages = {skill.package.name for skill, _ in bundles if skill.package}
        problems += [
            SetupProblem(where=info.name, message=f"is no longer in {info.package!r}. It stays until you remove it")
            for info in listed
            if info.package in packages and info.origin == "installed" and info.name not in names
        ]
        return SkillList(skills=[info for info in listed if info.name in names], problems=problems)

    async def write(
        self, caller: Caller, name: str, text: str, base_revision: int | None, key: str | None
    ) -> SkillDetail:
        require(caller, "admin")
        self._refuse_if_in_folder(name)
        with _as_problem(f"This {MAIN_FILE} cannot be saved"):
            if not SKILL_NAME.fullmatch(name):
                raise InvalidSkill("a skill's name is at most 64 letters, digits and hyphens")
            skill = await asyncio.to_thread(parse_skill, text.encode(), name)
            if skill.name != name:
                raise InvalidSkill(f"its front matter names it {skill.name!r}, and it is being saved as {name!r}")
        request = ["skill", name, text, base_revision]
        await self._write_once(caller, key, request, lambda tx: skills.edit(tx, caller, skill, base_revision))
        return await self.get(caller, name)

    async def switch(self, caller: Caller, name: str, enabled: bool) -> SkillDetail:
        require(caller, "admin")
        entry = _entry_in(await self._view_for(caller), name)
        await self._store.write(skills.set_enabled, caller, name, enabled, in_folder=entry.folder is not None)
        return await self.get(caller, name)

    async def roll_back(self, caller: Caller, name: str, revision: int, key: str | None) -> SkillDetail:
        """Add a new revision that is a copy of `revision`."""
        require(caller, "admin")
        self._refuse_if_in_folder(name)
        _entry_in(await self._view_for(caller), name)
        request = ["rollback", name, revision]
        await self._write_once(caller, key, request, lambda tx: skills.roll_back(tx, caller, name, revision))
        return await self.get(caller, name)

    async def remove(self, caller: Caller, name: str) -> None:
        """Remove an installed skill and its revisions, even if a folder's skill of the same name hides it."""
        require(caller, "admin")
        if not SKILL_NAME.fullmatch(name) or not await self._store.write_in_thread(skills.remove, caller, name):
            self._refuse_if_in_folder(name)
            raise ResourceNotFound("skill", name)

    async def _write_once(
        self, caller: Caller, key: str | None, request: Sequence[object], add_revisions: Callable[[Tx], None]
    ) -> None:
        def write(tx: Tx) -> None:
            if not create_keys.claim(tx, caller, key, request):
                add_revisions(tx)

        await self._store.write_in_thread(write)

    async def _view_for(self, caller: Caller) -> SkillCatalogView:
        return await self._source.view_for(caller, (await self._resolver.of(caller)).specs)

    async def _at_revision(self, caller: Caller, entry: CatalogEntry, number: int | None) -> CatalogEntry:
        if number is None:
            return entry
        if entry.folder:
            raise Problem(404, "not_found", f"The skill {entry.skill.name!r} is a folder's, and has no revisions.")
        stored = await self._store.read(skills.revision, caller.org_id, entry.skill.name, number)
        return entry._replace(skill=stored.skill, revision=number)

    def _refuse_if_in_folder(self, name: str) -> None:
        if found := self._source.folders.found.get(name):
            detail = f"The skill {name!r} is read from {found.main_file.parent}. Change it there, and restart."
            raise Problem(409, "skill_in_folder", detail)


def _entry_in(view: SkillCatalogView, name: str) -> CatalogEntry:
    entries = view.catalog.entries
    if name not in entries:
        raise Problem(404, "not_found", f"There is no skill {name[:200]!r}. {suggest(name[:200], entries)}")
    return entries[name]


def _open_archive(archive: bytes) -> tuple[Bundles, list[SetupProblem]]:
    from turnlog.features.skills.archives import unpack

    tree = ArchiveTree(unpack(archive))
    discovery = SkillDiscovery(tree)
    discovery.search(PurePosixPath())
    if not discovery.found:
        causes = [f"{problem.where}: {problem.message}" for problem in discovery.problems[:MAX_CAUSES_NAMED]]
        raise InvalidSkill("; ".join(causes) or f"it holds no {MAIN_FILE}")
    bundles = []
    for found in discovery.found.values():
        files = tree.files_under(found.main_file.parent)
        bundles.append((found.skill, {path: data for path, data in files.items() if path not in MAIN_FILES}))
    return bundles, discovery.problems


@contextmanager
def _as_problem(what: str) -> Iterator[None]:
    try:
        yield
    except InvalidSkill as error:
        raise Problem(422, "invalid_skill", f"{what}: {error}.") from None
