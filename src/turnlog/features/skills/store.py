"""Queries for an organisation's installed skills. Revisions are immutable, and every change is audited."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, func, insert, select, union_all

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Caller
from turnlog.core.store import audit, stored_events
from turnlog.core.store.sql import Tx, given, matching, sql_literal, upsert
from turnlog.core.store.tables import disabled_tools
from turnlog.features.skills.schemas import MAX_SKILLS, Skill, SkillRevision
from turnlog.features.skills.tables import disabled_folder_skills, skill_contents, skill_revisions, skill_stamps, skills
from turnlog.util.ids import new_id
from turnlog.util.json_text import decode, encode
from turnlog.util.timestamps import now_ms, rfc3339

MAX_REVISIONS_LISTED = 200

_VERSION = union_all(
    select(sql_literal("stamp"), skill_stamps.c.stamp).where(matching(skill_stamps, "org_id")),
    select(sql_literal("tool"), disabled_tools.c.tool).where(matching(disabled_tools, "org_id")),
)
_STAMP = upsert(skill_stamps)
_STAMP = _STAMP.on_conflict_do_update(index_elements=["org_id"], set_={"stamp": _STAMP.excluded.stamp})

_IS_NEWEST = and_(*(skills.c[name] == skill_revisions.c[name] for name in ("org_id", "name", "revision")))
_INSTALLED = select(skill_revisions.c.skill, *skills.c["revision", "enabled"]).where(
    matching(skills, "org_id"), _IS_NEWEST
)
_NEWEST = select(skills.c.revision).where(matching(skills, "org_id", "name"))
_COUNT = select(func.count()).where(matching(skills, "org_id"))
_ADVANCE = upsert(skills)
_ADVANCE = _ADVANCE.on_conflict_do_update(
    index_elements=["org_id", "name"], set_={"revision": _ADVANCE.excluded.revision}
)
_SWITCH = (
    skills.update()
    .where(skills.c.org_id == bindparam("org"), skills.c.name == bindparam("skill"))
    .where(skills.c.enabled != bindparam("enabled"))
    .values(given("enabled"))
)

_REVISION = select(*skill_revisions.c["skill", "files"]).where(matching(skill_revisions, "org_id", "name", "revision"))
_HISTORY = (
    select(*skill_revisions.c["revision", "created_ms", "user_id"])
    .where(matching(skill_revisions, "org_id", "name"))
    .order_by(skill_revisions.c.revision.desc())
    .limit(MAX_REVISIONS_LISTED)
)
_ADD_REVISION = insert(skill_revisions).inline()
_CONTENT = select(skill_contents.c.content).where(matching(skill_contents, "org_id", "name", "hash"))
_ADD_CONTENT = upsert(skill_contents).on_conflict_do_nothing()
_REMOVE = [
    delete(table).where(matching(table, "org_id", "name")) for table in (skill_revisions, skill_contents, skills)
]

_DISABLED_IN_FOLDERS = select(disabled_folder_skills.c.name).where(matching(disabled_folder_skills, "org_id"))
_DISABLE_IN_FOLDER = upsert(disabled_folder_skills).on_conflict_do_nothing()
_ENABLE_IN_FOLDER = delete(disabled_folder_skills).where(matching(disabled_folder_skills, "org_id", "name"))


class CatalogVersion(NamedTuple):
    """The cache key of a catalog. It changes whenever stored data changes which skills are usable."""

    stamp: str | None
    disabled_tools: frozenset[str]


class StoredFile(NamedTuple):
    hash: str
    size: int


class StoredRevision(NamedTuple):
    skill: Skill
    files: Mapping[str, StoredFile]


def catalog_version(tx: Tx, org_id: str) -> CatalogVersion:
    """Read the version in one statement, because every turn needs it."""
    rows = tx.all(_VERSION, org_id=org_id)
    stamp = next((value for kind, value in rows if kind == "stamp"), None)
    return CatalogVersion(stamp, frozenset(value for kind, value in rows if kind == "tool"))


def installed(tx: Tx, org_id: str) -> list[tuple[Skill, int, bool]]:
    """Each installed skill, its newest revision, and whether it is enabled."""
    rows = tx.all(_INSTALLED, org_id=org_id)
    return [(Skill.model_validate_json(skill), number, bool(enabled)) for skill, number, enabled in rows]


def disabled_in_folders(tx: Tx, org_id: str) -> frozenset[str]:
    return frozenset(name for (name,) in tx.all(_DISABLED_IN_FOLDERS, org_id=org_id))


def revision(tx: Tx, org_id: str, name: str, number: int) -> StoredRevision:
    row = tx.one(_REVISION, org_id=org_id, name=name, revision=number)
    if row is None:
        raise Problem(404, "not_found", f"The skill {name!r} has no revision {number}.")
    files = {path: StoredFile(*file) for path, file in decode(row[1]).items()}
    return StoredRevision(Skill.model_validate_json(row[0]), files)


def history(tx: Tx, org_id: str, name: str) -> list[SkillRevision]:
    return [
        SkillRevision(revision=number, created_at=rfc3339(created_ms), by=user_id)
        for number, created_ms, user_id in tx.all(_HISTORY, org_id=org_id, name=name)
    ]


def content(tx: Tx, org_id: str, name: str, file: StoredFile) -> bytes:
    found: bytes | None = tx.value(_CONTENT, org_id=org_id, name=name, hash=file.hash)
    if found is None:
        raise ResourceNotFound("skill", name)
    if not isinstance(found, bytes) or sha256(found).hexdigest() != file.hash:
        raise stored_events.damaged(f"a file of the skill {name} in {org_id} does not match its hash")
    return found


def install(tx: Tx, caller: Caller, bundles: Sequence[tuple[Skill, Mapping[str, bytes]]]) -> None:
    """Install each skill with its other files. A package can replace only its own skills."""
    _begin_change(tx, caller)
    for skill, contents in bundles:
        _, newest = _newest(tx, caller, skill.name)
        if newest and skill.package and skill.package.name != (newest.skill.package and newest.skill.package.name):
            detail = f"A skill {skill.name!r} is installed that is not from {skill.package.name!r}. Remove it first."
            raise Problem(409, "skill_exists", detail)
        files = {path: _store_file(tx, caller, skill.name, data) for path, data in sorted(contents.items())}
        _append(tx, caller, StoredRevision(_in_package_of(newest, skill), files), "skill.installed")


def edit(tx: Tx, caller: Caller, skill: Skill, base: int | None) -> None:
    """Replace the SKILL.md and keep the other files. A `base` of 0 means that the skill must be new."""
    _begin_change(tx, caller)
    number, newest = _newest(tx, caller, skill.name)
    if base not in (None, number):
        state = f"is at revision {number}" if newest else "does not exist"
        raise Problem(409, "stale_revision", f"The skill {skill.name!r} {state}, and this edit is based on {base}.")
    _append(tx, caller, StoredRevision(_in_package_of(newest, skill), newest.files if newest else {}), "skill.edited")


def roll_back(tx: Tx, caller: Caller, name: str, number: int) -> None:
    _begin_change(tx, caller)
    _append(tx, caller, revision(tx, caller.org_id, name, number), "skill.rolled_back")


def set_enabled(tx: Tx, caller: Caller, name: str, enabled: bool, *, in_folder: bool) -> None:
    _begin_change(tx, caller)
    if in_folder:
        changed = tx.run(_ENABLE_IN_FOLDER if enabled else _DISABLE_IN_FOLDER, org_id=caller.org_id, name=name)
    else:
        changed = tx.run(_SWITCH, org=caller.org_id, skill=name, enabled=enabled)
    if changed:
        audit.record(tx, caller, "skill.enabled" if enabled else "skill.disabled", skill=name)


def remove(tx: Tx, caller: Caller, name: str) -> bool:
    _begin_change(tx, caller)
    if removed := sum(tx.run(statement, org_id=caller.org_id, name=name) for statement in _REMOVE):
        audit.record(tx, caller, "skill.removed", skill=name)
    return bool(removed)


def _begin_change(tx: Tx, caller: Caller) -> None:
    """Invalidate every process's cached catalog. The row lock also serializes an organisation's changes."""
    tx.run(_STAMP, org_id=caller.org_id, stamp=new_id("stamp"))


def _newest(tx: Tx, caller: Caller, name: str) -> tuple[int, StoredRevision | None]:
    number = tx.value(_NEWEST, org_id=caller.org_id, name=name)
    return (number, revision(tx, caller.org_id, name, number)) if number else (0, None)


def _in_package_of(earlier: StoredRevision | None, skill: Skill) -> Skill:
    return skill.model_copy(update={"package": earlier.skill.package}) if earlier and not skill.package else skill


def _store_file(tx: Tx, caller: Caller, name: str, data: bytes) -> StoredFile:
    file = StoredFile(sha256(data).hexdigest(), len(data))
    tx.run(_ADD_CONTENT, org_id=caller.org_id, name=name, hash=file.hash, content=data)
    return file


def _append(tx: Tx, caller: Caller, new: StoredRevision, action: str) -> None:
    """Add a revision, unless nothing changed. A new skill starts disabled, and an existing one keeps its state."""
    number, newest = _newest(tx, caller, new.skill.name)
    if new == newest:
        return
    if not newest and tx.value(_COUNT, org_id=caller.org_id) >= MAX_SKILLS:
        raise Problem(409, "too_many_skills", f"At most {MAX_SKILLS} skills can be installed. Remove some first.")
    key = {"org_id": caller.org_id, "name": new.skill.name, "revision": number + 1}
    stored = {"skill": encode(new.skill), "files": encode(new.files)}
    tx.run(_ADD_REVISION, **key, **stored, user_id=caller.user_id, created_ms=now_ms())
    tx.run(_ADVANCE, **key, enabled=False)
    audit.record(tx, caller, action, skill=new.skill.name, revision=number + 1)
