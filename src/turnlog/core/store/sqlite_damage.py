"""Detects damage to SQLite's files that SQLite itself does not report.

SQLite would treat an emptied file as a new database, keep writing to a deleted one, and take damage in the write-ahead
log for its end, which drops every later commit. The log's layout is in "The Write-Ahead Log" in SQLite's description of
its file format.

Only SQLite may open the database file: closing any other descriptor of it drops the process's locks.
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
LOW_SPACE_BYTES = MIB
CHECK_INTERVAL_S = 1.0
RESTORE_ADVICE = "Keep a copy of the data folder, and put a backup in its place with: turnlog restore FILE"

HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
DEFAULT_PAGE_BYTES = 4096
_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}
Checksum = tuple[int, ...]


def is_damage(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or code == sqlite3.SQLITE_IOERR_SHORT_READ


def damaged(path: Path, cause: object) -> ConfigError:
    return ConfigError(str(path), f"is damaged: {cause}. {RESTORE_ADVICE}")


def holds_database(path: Path) -> bool:
    """Whether the file exists.

    Raises ConfigError if it is damaged. Call it before SQLite opens the file, which would destroy the evidence.
    """
    try:
        size, log_size = _size_of(path), _size_of(log := _wal_path(path))
        if size is None:
            if log_size:
                raise damaged(path, f"it is missing, and {log.name} is still there")
            return False
        if size < SMALLEST_PAGE_BYTES or (size % SMALLEST_PAGE_BYTES and not log_size):
            raise damaged(path, f"it has {size} bytes, so it was cut short or is no database")
        with suppress(FileNotFoundError):
            # A running server's log grows while it is read. That can look like damage, but not twice at one offset.
            if (offset := find_wal_damage(log)) is not None and offset == find_wal_damage(log):
                lost = "Deleting that file instead loses the commits that are in it"
                raise ConfigError(str(log), f"is damaged at byte {offset}. {RESTORE_ADVICE}. {lost}")
    except OSError as error:
        raise ConfigError(str(path), f"cannot be opened: {error.strerror}") from None
    return True


def connect_to_read(path: Path, timeout_s: float) -> sqlite3.Connection:
    """A read-only connection, which never creates the file and never checkpoints on close."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, timeout_s, isolation_level=None, check_same_thread=False, uri=True)
    connection.execute("PRAGMA temp_store=MEMORY")
    return connection


class OpenFiles:
    """Monitors the files of an open database. Once damage is seen, writes are refused until a restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened = {file: _identity_of(file) for file in (path, _wal_path(path))}
        self._next_check_at = 0.0
        self.damage: str | None = None

    def cause_of(self, error: sqlite3.DatabaseError) -> str:
        """The message for an error. Records the error if it means damage."""
        if not is_damage(error):
            return str(error)
        if self.damage is None:
            self.damage = (
                f"the database is damaged ({error}), and takes no more writes. Stop the server. {RESTORE_ADVICE}"
            )
            logger.error("%s", self.damage)
        return self.damage

    def require_in_place(self) -> None:
        """Raise sqlite3.DatabaseError if a file was moved, replaced or emptied."""
        for file, identity in self._opened.items():
            if _identity_of(file) != identity:
                raise sqlite3.OperationalError(f"{file.name} was moved, deleted or replaced while it was in use")
        if (_size_of(self._path) or 0) < SMALLEST_PAGE_BYTES:
            emptied = sqlite3.DatabaseError("its file was emptied")
            emptied.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise emptied

    def require_undamaged(self) -> None:
        """Check the files before a write, because an acknowledged write must be there at the next start."""
        if self.damage:
            raise sqlite3.DatabaseError(self.damage)
        if time.monotonic() >= self._next_check_at:
            self.require_in_place()
            self._read_header()
            self._next_check_at = time.monotonic() + CHECK_INTERVAL_S

    def force_check(self) -> None:
        self._next_check_at = 0.0

    def is_space_low(self) -> bool:
        try:
            return shutil.disk_usage(self._path).free < LOW_SPACE_BYTES
        except OSError:
            return True

    def _read_header(self) -> None:
        """Read the header on a new connection, since the open ones have it cached."""
        try:
            with closing(connect_to_read(self._path, timeout_s=0)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise


def _wal_path(path: Path) -> Path:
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


class _Frame(NamedTuple):
    offset: int
    salt: bytes
    is_commit: bool
    #: Whether its checksum continues that of the frame before it.
    follows: bool


def find_wal_damage(path: Path) -> int | None:
    """The offset of a bad frame in the write-ahead log that has commits after it.

    A crash can tear only the last transaction, since each is synced before the next begins. Damage within the last one
    looks the same as a crash, so it is not reported.
    """
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES:
            return None
        order = _BYTE_ORDERS.get(header[:4], "<")
        if header[:4] not in _BYTE_ORDERS or _checksum(header[:24], (0, 0), order) != _stored_checksum(header):
            return 0 if any(frame.follows for frame in _frames(file, DEFAULT_PAGE_BYTES, (0, 0), order)) else None
        broken_at, after_commit, salt = None, False, header[16:24]
        for frame in _frames(file, int.from_bytes(header[8:12]), _stored_checksum(header), order, salt):
            if broken_at is not None and after_commit and frame.follows:
                return broken_at
            if broken_at is None and not frame.follows:
                broken_at = frame.offset
            after_commit = frame.is_commit and frame.salt == salt
    return None


def _frames(file: BinaryIO, page_bytes: int, before: Checksum, order: str, salt: bytes = b"") -> Iterator[_Frame]:
    """The log's frames. SQLite reuses the file from its start, so leftover frames have a different salt."""
    size = FRAME_HEADER_BYTES + page_bytes
    while len(data := file.read(size)) == size:
        own_salt, stored = data[8:16], _stored_checksum(data[:FRAME_HEADER_BYTES])
        follows = salt in (b"", own_salt) and _checksum(data[:8] + data[FRAME_HEADER_BYTES:], before, order) == stored
        yield _Frame(file.tell() - size, own_salt, any(data[4:8]), follows and any(stored))
        before = stored


def _stored_checksum(header: bytes) -> Checksum:
    return struct.unpack(">II", header[-8:])


def _checksum(data: bytes, before: Checksum, order: str) -> Checksum:
    first, second = before
    for even, odd in struct.iter_unpack(f"{order}II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second
