"""Reads, writes and lists files. Inside the sandbox, a link can lead only to what a command may see anyway."""

from __future__ import annotations

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from turnlog.features.sandbox.inside import usage
from turnlog.features.sandbox.inside.layout import OUTPUTS, WORKSPACE

MAX_FILES = 10
MAX_LISTED = 200
MAX_OUTPUTS = 10_000


class ReturnedFiles:
    """The files that go back to the server."""

    def __init__(self, remaining: int) -> None:
        self.files: list[tuple[str, bytes]] = []
        self.left_out = 0
        self._remaining = remaining

    def add(self, path: Path) -> None:
        with _open(path, "rb") as file:
            content = file.read(self._remaining + 1)
        if len(content) > self._remaining or len(self.files) == MAX_FILES:
            raise OSError(errno.EFBIG, "It is too large. Read a part of it with a command")
        self.files.append((_shown(path.name), content))
        self._remaining -= len(content)

    def offer(self, path: Path) -> None:
        try:
            self.add(path)
        except OSError:
            self.left_out += 1


def read(request: dict[str, Any], returned: ReturnedFiles) -> Any:
    returned.add(Path(request["path"]))


def write(request: dict[str, Any], returned: ReturnedFiles) -> Any:
    path, content = Path(os.path.realpath(request["path"])), request["content"].encode(errors="replace")
    if not path.is_relative_to(WORKSPACE):
        raise OSError(errno.EROFS, f"Only files in {WORKSPACE} can be written")
    freed = path.stat().st_size if path.is_file() else 0
    if usage.on_disk() - freed + len(content) > request["limits"]["disk_bytes"]:
        raise OSError(errno.ENOSPC, "The workspace is full. Delete something first")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _open(path, "wb") as file:
        file.write(content)
    if path.is_relative_to(OUTPUTS):
        returned.offer(path)
    return {"path": _shown(str(path)), "bytes": len(content)}


def list_folder(request: dict[str, Any], returned: ReturnedFiles) -> Any:
    folder = Path(request["path"])
    # Raise here if the folder cannot be opened, because the walk would skip it.
    os.scandir(folder).close()
    found = list(islice(_walk(folder), MAX_LISTED + 1))
    lines = sorted(_shown(str(path.relative_to(folder))) + _remark(status) for path, status in found[:MAX_LISTED])
    return "\n".join(lines + ["[There is more. List a folder further down.]"] * (len(found) > MAX_LISTED))


def outputs() -> dict[Path, tuple[int, ...]]:
    """Each file for the user, with a fingerprint that changes when the file is written."""
    found = () if Path(OUTPUTS).is_symlink() else islice(_walk(Path(OUTPUTS)), MAX_OUTPUTS)
    return {path: (one.st_ino, one.st_size, one.st_ctime_ns) for path, one in found if stat.S_ISREG(one.st_mode)}


def _walk(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Walk breadth first, without entering hidden folders."""
    folders = deque([top])
    while folders:
        with suppress(OSError):
            for path in sorted(folders.popleft().iterdir()):
                with suppress(OSError):
                    yield path, (status := path.lstat())
                    if stat.S_ISDIR(status.st_mode) and not path.name.startswith("."):
                        folders.append(path)


def _open(path: Path, mode: str) -> IO[bytes]:
    # Opening a named pipe would otherwise wait for its other end.
    file = open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o644))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "It is not a regular file")
    return file


def _remark(status: os.stat_result) -> str:
    if stat.S_ISREG(status.st_mode):
        return f" ({status.st_size} bytes)"
    return "/" if stat.S_ISDIR(status.st_mode) else " (link)" if stat.S_ISLNK(status.st_mode) else " (special)"


def _shown(name: str) -> str:
    """Make a file name printable. On disk it need not be UTF-8."""
    return os.fsencode(name).decode(errors="replace")
