"""One interface to files on disk and files from an archive. No file is read from outside its skill."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Protocol

from turnlog.features.skills.schemas import MAX_FILES, MAX_UNPACKED_BYTES, InvalidSkill

# Files that development tools create, and files that often hold secrets.
_IGNORED = frozenset({".git", ".venv", "node_modules", "__pycache__", "__MACOSX", ".DS_Store", ".env", ".env.local"})


class FileTree(Protocol):
    def folders_in(self, folder: PurePosixPath) -> list[PurePosixPath]: ...

    def is_file(self, path: PurePosixPath) -> bool: ...

    def read(self, path: PurePosixPath, within: PurePosixPath | None = None) -> bytes:
        """Raises InvalidSkill, also if a link leads out of `within`."""


class ArchiveTree:
    def __init__(self, files: Mapping[PurePosixPath, bytes]) -> None:
        self._files = files
        self._folders: dict[PurePosixPath, set[PurePosixPath]] = {}
        for folder in {folder for path in files for folder in path.parents[:-1]}:
            self._folders.setdefault(folder.parent, set()).add(folder)

    def folders_in(self, folder: PurePosixPath) -> list[PurePosixPath]:
        return sorted(self._folders.get(folder, ()))

    def is_file(self, path: PurePosixPath) -> bool:
        return path in self._files

    def read(self, path: PurePosixPath, within: PurePosixPath | None = None) -> bytes:
        return self._files[path]

    def files_under(self, folder: PurePosixPath) -> dict[str, bytes]:
        prefix = f"{folder}/" if folder.parts else ""
        return {str(path)[len(prefix) :]: data for path, data in self._files.items() if str(path).startswith(prefix)}


class DiskTree:
    """The file system, by absolute paths. An unreadable folder counts as empty."""

    def folders_in(self, folder: PurePosixPath) -> list[PurePosixPath]:
        try:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in islice(entries, MAX_FILES) if os.path.isdir(entry)]  # noqa: PTH112
        except OSError:
            return []
        return [folder / name for name in sorted(names) if name not in _IGNORED and name.isprintable()]

    def is_file(self, path: PurePosixPath) -> bool:
        return os.path.isfile(path)  # noqa: PTH113

    def read(self, path: PurePosixPath, within: PurePosixPath | None = None) -> bytes:
        if within and not _stays_in(Path(within), Path(path)):
            raise InvalidSkill("it is a link that leads out of its package")
        return read_file(Path(path))


def is_ignored(path: PurePosixPath) -> bool:
    return not _IGNORED.isdisjoint(path.parts) or path.name.startswith("._")


def sizes_in(folder: Path) -> dict[str, int]:
    """The size of each file under a folder, by relative path. It stops after MAX_FILES + 1 files."""
    try:
        return {name: path.stat().st_size for name, path in islice(_walk(folder), MAX_FILES + 1)}
    except OSError as error:
        raise InvalidSkill(f"{error.filename} cannot be read: {error.strerror}") from None


def read_folder(folder: Path) -> dict[str, bytes]:
    sizes = sizes_in(folder)
    if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise InvalidSkill(f"it holds more than {MAX_FILES} files or {MAX_UNPACKED_BYTES} bytes")
    return {name: read_file(folder / name) for name in sizes}


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_UNPACKED_BYTES + 1)
    except OSError as error:
        raise InvalidSkill(f"{path.name} cannot be read: {error.strerror}") from None
    if len(data) > MAX_UNPACKED_BYTES:
        raise InvalidSkill(f"{path.name} is larger than {MAX_UNPACKED_BYTES} bytes")
    return data


def _walk(root: Path) -> Iterator[tuple[str, Path]]:
    for folder, folders, names in islice(os.walk(root), MAX_FILES):
        folders[:] = sorted(set(folders) - _IGNORED)
        for path in (Path(folder, name) for name in sorted(names)):
            inside = PurePosixPath(path.relative_to(root).as_posix())
            if str(inside).isprintable() and not is_ignored(inside) and path.is_file() and _stays_in(root, path):
                yield str(inside), path


def _stays_in(folder: Path, path: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
