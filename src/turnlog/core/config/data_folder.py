"""The data folder: the SQLite store, secrets, the lock, and the address of the server that runs there.

Secrets are written atomically. The lock allows one server for each SQLite store. The kernel releases it when the
process ends, so a kill leaves nothing to clean up.
"""

import asyncio
import fcntl
import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from turnlog.util.errors import ConfigError
from turnlog.util.text_files import read_text

DEFAULT_NAME = ".turnlog"
# A command that looks for a running server holds the lock briefly, so taking it is retried.
LOCK_ATTEMPTS = 10
LOCK_RETRY_S = 0.05


@dataclass(frozen=True, slots=True)
class DataFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "turnlog.db"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def address(self) -> Path:
        """The file in which a running server writes its URL, for other commands."""
        return self.path / "address"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(str(self.path), f"cannot be used as the data folder: {error.strerror}") from None

    def read_secret(self, name: str) -> str | None:
        path = self.path / name
        if not path.exists():
            return None
        if secret := read_text(path).strip():
            return secret
        raise ConfigError(str(path), "is empty. Restore it, or delete it to have a new one made")

    def ensure_secret(self, name: str) -> str:
        """The secret in that file, created on first use and readable only by its owner."""
        while (secret := self.read_secret(name)) is None:
            self.create()
            try:
                self._create_secret(name, secrets.token_urlsafe(32))
            except OSError as error:
                raise ConfigError(str(self.path / name), f"cannot be written: {error.strerror}") from None
        return secret

    def replace_secret(self, name: str, secret: str) -> None:
        """Replace the file atomically, and sync it to disk."""
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as file:
            _write_and_sync(file, secret)
        Path(file.name).replace(self.path / name)
        sync_folder(self.path)

    def _create_secret(self, name: str, secret: str) -> None:
        # Linked into place when complete, so that neither a crash nor a second process leaves half a secret.
        with tempfile.NamedTemporaryFile("w", dir=self.path) as file, suppress(FileExistsError):
            _write_and_sync(file, secret)
            os.link(file.name, self.path / name)
        sync_folder(self.path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_and_sync(file: IO[str], secret: str) -> None:
    file.write(secret + "\n")
    file.flush()
    os.fsync(file.fileno())


@asynccontextmanager
async def lock_folder(folder: DataFolder, *, shared: bool = False) -> AsyncIterator[None]:
    """Hold the folder's lock, or raise ConfigError if another process has it."""
    folder.create()
    try:
        file = folder.lock.open("a")
    except OSError as error:
        raise ConfigError(str(folder.path), f"cannot be used as the data folder: {error.strerror}") from None
    with file:
        for _ in range(LOCK_ATTEMPTS):
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(LOCK_RETRY_S)
        else:
            message = "another turnlog server is using this data folder. Stop it, or choose another with --data"
            raise ConfigError(str(folder.path), message)
        yield
