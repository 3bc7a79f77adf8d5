"""Packs and unpacks skill archives. Unpacking is in memory, within fixed limits, and accepts only regular files."""

import gzip
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO

from turnlog.features.skills.file_tree import is_ignored
from turnlog.features.skills.schemas import MAX_FILES, MAX_UNPACKED_BYTES, InvalidSkill

MAX_PATH_CHARS = 400
# This includes folders and ignored files.
MAX_ENTRIES = 10 * MAX_FILES

_TOO_LARGE = f"it unpacks to more than {MAX_UNPACKED_BYTES} bytes"
_TOO_MANY = f"it holds more than {MAX_ENTRIES} entries"
_DIRECTORY_ENTRY = b"PK\x01\x02"
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError, ValueError, RuntimeError, OverflowError)

Member = tuple[PurePosixPath, IO[bytes]]


def unpack(archive: bytes) -> dict[PurePosixPath, bytes]:
    """The files of a zip or tar.gz, by path. Raises InvalidSkill."""
    files: dict[PurePosixPath, bytes] = {}
    remaining = MAX_UNPACKED_BYTES
    try:
        for path, stream in _members(archive):
            if path in files:
                raise InvalidSkill(f"it holds {path} twice")
            if len(files) == MAX_FILES:
                raise InvalidSkill(f"it holds more than {MAX_FILES} files")
            files[path] = _read_at_most(stream, remaining)
            remaining -= len(files[path])
    except _DAMAGE as error:
        raise InvalidSkill(f"it is damaged or encrypted ({type(error).__name__})") from None
    return files


def pack(folder_name: str, files: Mapping[str, bytes]) -> bytes:
    """A zip of one folder. The same files give the same bytes."""
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, data in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{folder_name}/{path}")
            entry.external_attr = (stat.S_IFREG | (0o755 if data.startswith(b"#!") else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _members(archive: bytes) -> Iterator[Member]:
    if archive.startswith(b"PK"):
        return _zip_members(archive)
    if archive.startswith(b"\x1f\x8b"):
        # Decompress first, because tarfile would read a header of any size.
        return _tar_members(_read_at_most(gzip.GzipFile(fileobj=BytesIO(archive)), MAX_UNPACKED_BYTES))
    raise InvalidSkill("it is neither a zip nor a tar.gz")


def _zip_members(data: bytes) -> Iterator[Member]:
    # zipfile reads the whole directory first. The margin is for the directories of zips that are stored inside.
    if data.count(_DIRECTORY_ENTRY) > 2 * MAX_ENTRIES:
        raise InvalidSkill(_TOO_MANY)
    with zipfile.ZipFile(BytesIO(data)) as archive:
        for count, entry in enumerate(archive.infolist()):
            path = _checked_path(entry.filename, count)
            if entry.filename.endswith(("/", "\\")) or is_ignored(path):
                continue
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _not_plain(path)
            # Other methods decompress a whole block at once, whatever the read size.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InvalidSkill(f"{path} is compressed by another method than deflate")
            with archive.open(entry) as stream:
                yield path, stream


def _tar_members(data: bytes) -> Iterator[Member]:
    with tarfile.open(fileobj=BytesIO(data), mode="r:") as archive:
        for count, entry in enumerate(archive):
            path = _checked_path(entry.name, count)
            if entry.isdir() or is_ignored(path):
                continue
            if not entry.isfile() or (stream := archive.extractfile(entry)) is None:
                raise _not_plain(path)
            yield path, stream


def _checked_path(name: str, entries_before: int) -> PurePosixPath:
    if entries_before >= MAX_ENTRIES:
        raise InvalidSkill(_TOO_MANY)
    if len(name) > MAX_PATH_CHARS or not name.isprintable():
        raise InvalidSkill(f"the path {name[:100]!r} is not printable, or longer than {MAX_PATH_CHARS} characters")
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(name).drive:
        raise InvalidSkill(f"the path {name!r} leads out of it")
    return path


def _read_at_most(stream: IO[bytes] | gzip.GzipFile, max_bytes: int) -> bytes:
    data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InvalidSkill(_TOO_LARGE)
    return data


def _not_plain(path: PurePosixPath) -> InvalidSkill:
    return InvalidSkill(f"{path} is a link or a device. Put the file itself in its place")
