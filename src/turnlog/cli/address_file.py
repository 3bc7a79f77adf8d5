"""Publishes and finds the address of the server that runs on a data folder.

The address file is locked while its server runs, so one that a killed server left behind is never used.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from turnlog.core.config.data_folder import DataFolder
from turnlog.util.errors import ConfigError


@contextmanager
def published(folder: DataFolder, url: str) -> Iterator[None]:
    """Publish the address until the block ends. The caller must hold the folder's lock."""
    temporary = folder.address.with_suffix(f".{os.getpid()}")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(temporary.open("wb", buffering=0))
            file.write(f"{url}\n".encode())
            fcntl.flock(file, fcntl.LOCK_EX)
            temporary.replace(folder.address)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            raise ConfigError(str(folder.address), f"cannot be written: {error.strerror}") from None
        try:
            yield
        finally:
            # On PostgreSQL, another server may have replaced the file since.
            with suppress(OSError):
                if os.path.samestat(os.fstat(file.fileno()), folder.address.stat()):
                    folder.address.unlink()


def running_at(folder: DataFolder) -> str | None:
    # The folder's lock is not enough: its holder may be a host application, which publishes no address.
    url = _read_if_locked(folder.address, fcntl.LOCK_SH)
    return url.strip() if url and _read_if_locked(folder.lock, fcntl.LOCK_EX) is not None else None


def _read_if_locked(path: Path, probe: int) -> str | None:
    with suppress(OSError), path.open() as file:
        try:
            fcntl.flock(file, probe | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None
