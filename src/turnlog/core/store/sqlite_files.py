"""What SQLite does not notice about its own files. Left to itself, it would begin anew, or write into the void.

Only SQLite may open the database file: closing any other descriptor of it drops the process's locks.

MERGED: Finds damage in a write-ahead log. SQLite takes it for the log's end, and drops every later commit without a word.

The layout is that of "The Write-Ahead Log" in SQLite's description of its file format.
"""

import logging
import shutil
import sqlite3
import struct
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from turnlog.util.errors import ConfigError
from turnlog.util.units import MIB

logger = logging.getLogger(__name__)

SMALLEST_PAGE_BYTES = 512
LITTLE_ROOM_BYTES = MIB
LOOK_EVERY_S = 1.0
RESTORE = "Keep a copy of the data folder, and put a backup in its place with: turnlog restore FILE"


def is_damage(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or code == sqlite3.SQLITE_IOERR_SHORT_READ


def damaged(path: Path, cause: object) -> ConfigError:
    return ConfigError(str(path), f"is damaged: {cause}. {RESTORE}")


def holds_database(path: Path) -> bool:
    """Ask before SQLite opens it, which would destroy the evidence. Raises ConfigError for the remains of one."""
    try:
        size, log_size = _size_of(path), _size_of(log := _log_of(path))
        if size is None:
            if log_size:
                raise damaged(path, f"it is missing, and {log.name} is still there")
            return False
        if size < SMALLEST_PAGE_BYTES or (size % SMALLEST_PAGE_BYTES and not log_size):
            raise damaged(path, f"it has {size} bytes, so it was cut short or is no database")
        with suppress(FileNotFoundError):
            # Beside a running server the log grows as it is read, which looks like a break, but not twice in one place.
            if (offset := damage_in(log)) is not None and offset == damage_in(log):
                lost = "Deleting that file instead loses the commits that are in it"
                raise ConfigError(str(log), f"is damaged at byte {offset}. {RESTORE}. {lost}")
    except OSError as error:
        raise ConfigError(str(path), f"cannot be opened: {error.strerror}") from None
    return True


def connect_to_read(path: Path, timeout_s: float) -> sqlite3.Connection:
    """It neither creates the file nor, as the last to close, copies the log into it."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, timeout_s, isolation_level=None, check_same_thread=False, uri=True)
    connection.execute("PRAGMA temp_store=MEMORY")
    return connection


class OpenFiles:
    """The files of a database that is in use. Damage that has been seen once stands until a restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened = {file: _identity_of(file) for file in (path, _log_of(path))}
        self._look_at = 0.0
        self.damage: str | None = None

    def cause_of(self, error: sqlite3.DatabaseError) -> str:
        """For a person. Takes note if it is damage."""
        if not is_damage(error):
            return str(error)
        if self.damage is None:
            self.damage = f"the database is damaged ({error}), and takes no more writes. Stop the server. {RESTORE}"
            logger.error("%s", self.damage)
        return self.damage

    def require_in_place(self) -> None:
        """Raises sqlite3.DatabaseError."""
        for file, identity in self._opened.items():
            if _identity_of(file) != identity:
                raise sqlite3.OperationalError(f"{file.name} was moved, deleted or replaced while it was in use")
        if (_size_of(self._path) or 0) < SMALLEST_PAGE_BYTES:
            emptied = sqlite3.DatabaseError("its file was emptied")
            emptied.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise emptied

    def require_sound(self) -> None:
        """The same, before a write: what is acknowledged must be there at the next start."""
        if self.damage:
            raise sqlite3.DatabaseError(self.damage)
        if time.monotonic() >= self._look_at:
            self.require_in_place()
            self._read_header()
            self._look_at = time.monotonic() + LOOK_EVERY_S

    def look_again(self) -> None:
        self._look_at = 0.0

    def have_little_room(self) -> bool:
        try:
            return shutil.disk_usage(self._path).free < LITTLE_ROOM_BYTES
        except OSError:
            return True

    def _read_header(self) -> None:
        """The open connections have it in their caches, and would never look."""
        try:
            with closing(connect_to_read(self._path, timeout_s=0)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise


def _log_of(path: Path) -> Path:
    """SQLite follows a link, and keeps the log beside its target."""
    return Path(f"{path.resolve()}-wal")


def _size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


def _identity_of(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
USUAL_PAGE_BYTES = 4096

_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}

Checksum = tuple[int, ...]


class _Frame(NamedTuple):
    offset: int
    salt: bytes
    is_commit: bool
    #: Whether its checksum continues that of the frame before it.
    follows: bool


def damage_in(path: Path) -> int | None:
    """The offset of a break that has commits after it.

    A crash can tear only the last transaction, since each is synced before the next begins. So damage within the
    last cannot be told from a crash, and is not reported.
    """
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES:
            return None
        order = _BYTE_ORDERS.get(header[:4], "<")
        if header[:4] not in _BYTE_ORDERS or _checksum(header[:24], (0, 0), order) != _stored_in(header):
            return 0 if any(frame.follows for frame in _frames(file, USUAL_PAGE_BYTES, (0, 0), order)) else None
        broken_at, after_commit, salt = None, False, header[16:24]
        for frame in _frames(file, int.from_bytes(header[8:12]), _stored_in(header), order, salt):
            if broken_at is not None and after_commit and frame.follows:
                return broken_at
            if broken_at is None and not frame.follows:
                broken_at = frame.offset
            after_commit = frame.is_commit and frame.salt == salt
    return None


def _frames(file: BinaryIO, page_bytes: int, before: Checksum, order: str, salt: bytes = b"") -> Iterator[_Frame]:
    """The file is reused from its start, and what is left of earlier rounds has another salt."""
    size = FRAME_HEADER_BYTES + page_bytes
    while len(data := file.read(size)) == size:
        own_salt, stored = data[8:16], _stored_in(data[:FRAME_HEADER_BYTES])
        follows = salt in (b"", own_salt) and _checksum(data[:8] + data[FRAME_HEADER_BYTES:], before, order) == stored
        yield _Frame(file.tell() - size, own_salt, any(data[4:8]), follows and any(stored))
        before = stored


def _stored_in(header: bytes) -> Checksum:
    return struct.unpack(">II", header[-8:])


def _checksum(data: bytes, before: Checksum, order: str) -> Checksum:
    first, second = before
    for even, odd in struct.iter_unpack(f"{order}II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second
