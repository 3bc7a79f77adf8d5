"""The backup file format: a ZIP archive with a manifest that lists the size and hash of each other file.

The archive has `turnlog.db`, and `manifest.json` with the schema revision and SHA-256 hashes. Making it needs room for
an uncompressed copy. If the command is killed, that copy stays in `.turnlog-draft-…` until the next backup or restore.
"""

import os
import zipfile
import zlib
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from turnlog.core.store import schema
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import one_line, parse
from turnlog.util.units import MIB

VERSION = 1
MANIFEST, DATABASE, KEYS = "manifest.json", "turnlog.db", "keys"
MAX_MANIFEST_BYTES = MIB

# What `zipfile` raises for a file that was changed or cut short.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError, RuntimeError)


class Checksum(BaseModel, frozen=True):
    size: int
    sha256: str


class Manifest(BaseModel, frozen=True):
    format: Literal["turnlog-backup"] = "turnlog-backup"
    version: int = VERSION
    schema_revision: int
    made_at: str
    made_from: str
    files: dict[Literal["turnlog.db", "keys"], Checksum] = {}


def write(path: Path, manifest: Manifest, files: Sequence[Path]) -> None:
    """Write an archive that only its owner can read, and sync it to disk."""
    with open(path, "xb", opener=_open_private) as output:
        with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            checksums = {}
            for file in files:
                with file.open("rb") as source, archive.open(file.name, "w", force_zip64=True) as entry:
                    checksums[file.name] = _copy(source, entry)
            archive.writestr(MANIFEST, manifest.model_copy(update={"files": checksums}).model_dump_json(indent=2))
        _sync(output)


def extract(path: Path, into: Path) -> Manifest:
    """Extract an archive. Raises ConfigError unless every file matches the manifest."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest_of(archive, path)
            for name in {DATABASE, *manifest.files}:
                expected = manifest.files[name]  # type: ignore[index]
                if archive.getinfo(name).file_size != expected.size:
                    raise ValueError(f"{name} has another size than the manifest says")
                with archive.open(name) as entry, open(into / name, "xb", opener=_open_private) as output:
                    if _copy(entry, output) != expected:
                        raise ValueError(f"{name} does not match its checksum")
                    _sync(output)
    except _DAMAGE as error:
        cause = "its manifest is not one" if isinstance(error, ValidationError) else one_line(str(error), 200)
        raise ConfigError(str(path), f"is damaged, cut short or no backup ({cause}). Nothing was restored") from None
    return manifest


def _manifest_of(archive: zipfile.ZipFile, path: Path) -> Manifest:
    with archive.open(MANIFEST) as entry:
        fields = parse(entry.read(MAX_MANIFEST_BYTES))
    # Check these two first, because a later version may have other fields.
    for name, known in (("version", VERSION), ("schema_revision", schema.REVISION)):
        if isinstance(fields, dict) and isinstance(found := fields.get(name), int) and found > known:
            cause = f"its {name} is {found}, and this one knows {known}"
            raise ConfigError(str(path), f"was made by a newer turnlog ({cause}). Nothing was restored")
    return Manifest.model_validate(fields)


def _copy(source: IO[bytes], target: IO[bytes]) -> Checksum:
    digest, size = sha256(), 0
    while piece := source.read(MIB):
        digest.update(piece)
        size += target.write(piece)
    return Checksum(size=size, sha256=digest.hexdigest())


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
