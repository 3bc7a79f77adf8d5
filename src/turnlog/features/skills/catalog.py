"""The skill catalog: a snapshot of an organisation's folder skills and installed skills, and access to their files."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from turnlog.core.schemas.tools import SetupProblem
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.features.skills import store
from turnlog.features.skills import store as skills
from turnlog.features.skills.discovery import MAIN_FILES, SkillDiscovery
from turnlog.features.skills.file_tree import read_file, sizes_in
from turnlog.features.skills.required_tools import ToolInventory
from turnlog.features.skills.schemas import Skill, SkillInfo


class CatalogEntry(NamedTuple):
    """A skill in the catalog. It has either a folder or a revision."""

    skill: Skill
    enabled: bool
    folder: Path | None = None
    revision: int | None = None

    def describe(self, inventory: ToolInventory) -> SkillInfo:
        skill, missing = self.skill, inventory.required_by(self.skill).missing
        return SkillInfo(
            name=skill.name,
            description=skill.description,
            origin="folder" if self.folder else "installed",
            package=skill.package.name if skill.package else None,
            enabled=self.enabled,
            usable=self.enabled and not missing,
            revision=self.revision,
            tools=list(skill.tools),
            missing_tools=list(missing),
            warnings=[*map(inventory.why_missing, missing), *skill.warnings, *inventory.warnings_for(skill)],
        )


@dataclass(frozen=True, slots=True, eq=False)
class SkillCatalog:
    """An organisation's skills at one version."""

    version: store.CatalogVersion
    #: Sorted by name.
    entries: Mapping[str, CatalogEntry]
    problems: list[SetupProblem]


def read_catalog(tx: Tx, org_id: str, folders: SkillDiscovery) -> SkillCatalog:
    version, problems = store.catalog_version(tx, org_id), list(folders.problems)
    installed = store.installed(tx, org_id)
    for skill, _, _ in installed:
        if found := folders.found.get(skill.name):
            message = f"takes the place of the installed skill {skill.name!r}. Rename this one, or remove that"
            problems.append(SetupProblem(where=str(found.main_file), message=message))
    return SkillCatalog(version, catalog_entries(installed, folders, store.disabled_in_folders(tx, org_id)), problems)


def catalog_entries(
    installed: Iterable[tuple[Skill, int, bool]], folders: SkillDiscovery, disabled: Collection[str]
) -> dict[str, CatalogEntry]:
    entries = {skill.name: CatalogEntry(skill, enabled, revision=revision) for skill, revision, enabled in installed}
    for name, found in folders.found.items():
        entries[name] = CatalogEntry(found.skill, name not in disabled, folder=Path(found.main_file.parent))
    return dict(sorted(entries.items()))


@dataclass(frozen=True, slots=True)
class SkillFiles:
    """A skill's files other than SKILL.md, on disk or in the store. Only a listed file can be read."""

    sizes: Mapping[str, int]
    _fetch: Callable[[str], Awaitable[bytes]]

    async def read(self, path: str) -> bytes:
        if path not in self.sizes:
            raise KeyError(path)
        return await self._fetch(path)


async def files_of(store: Store, org_id: str, entry: CatalogEntry) -> SkillFiles:
    if folder := entry.folder:
        on_disk = await asyncio.to_thread(sizes_in, folder)
        sizes = {path: size for path, size in on_disk.items() if path not in MAIN_FILES}
        return SkillFiles(sizes, lambda path: asyncio.to_thread(read_file, folder / path))
    name = entry.skill.name
    stored = (await store.read(skills.revision, org_id, name, entry.revision or 0)).files
    sizes = {path: file.size for path, file in stored.items()}
    return SkillFiles(sizes, lambda path: store.read_in_thread(skills.content, org_id, name, stored[path]))
