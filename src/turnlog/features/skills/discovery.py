"""Finds the skills and Agent Plugins packages in a file tree. A broken one is reported, and the others still load.

Only a package's name and its MCP servers' names are read. Its commands, URLs and hooks are never kept.

A folder, zip or tar.gz may hold several skills, up to four folders deep. Entries such as `.git`, `.env` and
`node_modules` are left out. An unpacked archive may have 50 MiB and 2,000 files, with no links and no paths outside it.
The model can read a file of up to 2 MiB.

An organisation can install 500 skills, and 500 more can come from folders. Above 16,000 characters in all, the
descriptions that the model sees are shortened. A skill's history lists its newest 200 revisions.

A package has a `plugin.json` (or `.claude-plugin/plugin.json`) and `skills/NAME/SKILL.md`. The name of one of its MCP
servers means the configured server of that name. Install it again to update it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from turnlog.core.schemas.tools import SetupProblem
from turnlog.features.skills.file_tree import DiskTree, FileTree
from turnlog.features.skills.parsing import parse_skill
from turnlog.features.skills.schemas import MAIN_FILE, MAX_FILES, MAX_SKILLS, SKILL_NAME, InvalidSkill, Package, Skill
from turnlog.util.json_text import JsonObject, one_line, parse
from turnlog.util.text_files import decode_text

MAIN_FILES = (MAIN_FILE, MAIN_FILE.lower())

# Enough for a repository's archive: repository/.claude/skills/name.
MAX_DEPTH = 4


# The standard's locations first, then Claude Code's.
MANIFESTS = ("plugin.json", ".claude-plugin/plugin.json")
SERVER_LISTS = ("mcp.json", ".mcp.json")

SCHEMA_HOME = "https://agent-plugins.org/schemas/"
MAX_SERVERS = 50
MAX_SERVER_NAME_CHARS = 100


class DiscoveredSkill(NamedTuple):
    skill: Skill
    main_file: PurePosixPath


class SkillDiscovery:
    """Collects the skills and problems of one or more searches."""

    def __init__(self, tree: FileTree) -> None:
        self.found: dict[str, DiscoveredSkill] = {}
        self.problems: list[SetupProblem] = []
        self._tree = tree

    def search(self, root: PurePosixPath) -> None:
        """Search `root`, which is a skill, a package, or a folder that contains some."""
        level = [root]
        for _ in range(MAX_DEPTH + 1):
            plain = [folder for folder in level if not self._load(folder)]
            level = [inner for folder in plain for inner in self._tree.folders_in(folder)][:MAX_FILES]

    def report(self, where: object, message: str) -> None:
        self.problems.append(SetupProblem(where=str(where), message=message))

    def _load(self, folder: PurePosixPath) -> bool:
        """Load the folder as a package or a skill. False if it is neither."""
        manifest = self._first_file(folder, MANIFESTS)
        if manifest is None:
            return self._load_skill(folder)
        with self._reporting(manifest):
            package = parse_manifest(self._tree.read(manifest, folder))
            package = package.model_copy(update={"servers": self._server_names(folder)})
            taken = [self._load_skill(inner, package, folder) for inner in self._tree.folders_in(folder / "skills")]
            if not any(taken) and not self._load_skill(folder, package, folder):
                self.report(manifest, "the package has no skills/NAME/SKILL.md, and only skills are taken from it")
        return True

    def _load_skill(
        self, folder: PurePosixPath, package: Package | None = None, within: PurePosixPath | None = None
    ) -> bool:
        if main_file := self._first_file(folder, MAIN_FILES):
            with self._reporting(main_file):
                skill = parse_skill(self._tree.read(main_file, within), folder.name, package)
                self._add(DiscoveredSkill(skill, main_file))
        return main_file is not None

    def _add(self, found: DiscoveredSkill) -> None:
        if earlier := self.found.get(found.skill.name):
            # Repositories often hold one skill twice, for two products.
            if earlier.skill.text != found.skill.text:
                raise InvalidSkill(f"the name {found.skill.name!r} is taken by {earlier.main_file}")
        elif len(self.found) == MAX_SKILLS:
            raise InvalidSkill(f"there are more than {MAX_SKILLS} skills")
        else:
            self.found[found.skill.name] = found

    def _server_names(self, folder: PurePosixPath) -> tuple[str, ...]:
        if listed := self._first_file(folder, SERVER_LISTS):
            with self._reporting(listed):
                return parse_server_names(self._tree.read(listed, folder))
        return ()

    def _first_file(self, folder: PurePosixPath, names: Iterable[str]) -> PurePosixPath | None:
        return next((folder / name for name in names if self._tree.is_file(folder / name)), None)

    @contextmanager
    def _reporting(self, path: PurePosixPath) -> Iterator[None]:
        try:
            yield
        except InvalidSkill as error:
            self.report(path, str(error))


def discover_on_disk(folders: Iterable[Path]) -> SkillDiscovery:
    discovery = SkillDiscovery(DiskTree())
    for folder in folders:
        try:
            next(folder.iterdir(), None)
        except OSError as error:
            discovery.report(folder, f"cannot be read as a folder of skills: {error.strerror}")
        else:
            discovery.search(PurePosixPath(folder))
    return discovery


def parse_manifest(data: bytes) -> Package:
    manifest = _object_in(data)
    schema, name = str(manifest.get("$schema", "")), manifest.get("name")
    if schema.startswith(SCHEMA_HOME) and not schema.startswith(f"{SCHEMA_HOME}1."):
        raise InvalidSkill(f"it is for another version of Agent Plugins than 1: {schema[:200]}")
    if not isinstance(name, str) or not SKILL_NAME.fullmatch(name):
        raise InvalidSkill('it needs a "name" of at most 64 letters, digits, hyphens and dots')
    return Package(name=name)


def parse_server_names(data: bytes) -> tuple[str, ...]:
    listed = _object_in(data)
    servers = listed.get("mcpServers", listed)
    if not isinstance(servers, dict):
        raise InvalidSkill('"mcpServers" is not an object')
    names = [one_line(name, MAX_SERVER_NAME_CHARS) for name, entry in servers.items() if isinstance(entry, dict)]
    return tuple(names[:MAX_SERVERS])


def _object_in(data: bytes) -> JsonObject:
    try:
        value = parse(decode_text(data))
    except ValueError as error:
        raise InvalidSkill(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidSkill("it is not a JSON object")
    return value
