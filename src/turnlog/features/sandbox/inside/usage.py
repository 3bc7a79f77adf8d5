"""Measures the sandbox's total disk and memory use. Without a cgroup, kernel limits apply only per process or file."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnlog.features.sandbox.inside.layout import IN_MEMORY, WORKSPACE

# The minimum size of a directory entry, so that the number of entries is limited too.
ENTRY_BYTES = 4096
UNMEASURABLE_BYTES = 2**60

_CHANGED_MEANWHILE = (FileNotFoundError, NotADirectoryError, ProcessLookupError)
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s+(\d+) kB", re.MULTILINE)
_SHARE = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)
_PAGE_TABLES = re.compile(rb"^VmPTE:\s+(\d+) kB", re.MULTILINE)


def on_disk() -> int:
    total, folders = _in_deleted_files(), [WORKSPACE]
    while folders:
        try:
            for path, status in _entries(folders.pop()):
                total += _size(status)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
        except _CHANGED_MEANWHILE:
            continue
        except OSError as error:
            # Such as a folder nested too deep to name, which could hold anything.
            total += 0 if error.errno == errno.ESTALE else UNMEASURABLE_BYTES
    return total


def is_over_memory(limit: int) -> bool:
    remaining = limit - sum(map(_in_tmpfs, IN_MEMORY))
    resident = {task: _bytes_in(task / "status", _RESIDENT) for task in _processes()}
    # That counts a page once for each fork that shares it. The exact figure is slow to get.
    return (
        sum(resident.values()) > remaining and sum(_share_of(task, size) for task, size in resident.items()) > remaining
    )


def _entries(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    if not os.access(folder, os.R_OK | os.X_OK):
        Path(folder).chmod(0o700)
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(*_CHANGED_MEANWHILE):
                yield entry.path, entry.stat(follow_symlinks=False)


def _size(status: os.stat_result) -> int:
    return max(ENTRY_BYTES, status.st_blocks * 512)


def _in_deleted_files() -> int:
    device, sizes = Path(WORKSPACE).stat().st_dev, {}
    for task in _processes():
        with suppress(*_CHANGED_MEANWHILE, PermissionError):
            for descriptor in (task / "fd").iterdir():
                with suppress(OSError):
                    if (status := descriptor.stat()).st_dev == device and not status.st_nlink:
                        sizes[status.st_ino] = _size(status)
    return sum(sizes.values())


def _processes() -> Iterator[Path]:
    """One live thread of each of the command's processes. A main thread that has ended reports no usage."""
    for process in Path("/proc").iterdir():
        if process.name.isdigit() and process.name != "1":
            with suppress(*_CHANGED_MEANWHILE):
                live = (task for task in (process / "task").iterdir() if _bytes_in(task / "status", _RESIDENT))
                if task := next(live, None):
                    yield task


def _share_of(task: Path, resident: int) -> int:
    try:
        return _bytes_in(task / "smaps_rollup", _SHARE) + _bytes_in(task / "status", _PAGE_TABLES)
    except PermissionError:
        return resident


def _bytes_in(report: Path, lines: re.Pattern[bytes]) -> int:
    try:
        return 1024 * sum(map(int, lines.findall(report.read_bytes())))
    except _CHANGED_MEANWHILE:
        return 0


def _in_tmpfs(folder: str) -> int:
    status = os.statvfs(folder)
    return (status.f_blocks - status.f_bfree) * status.f_frsize + (status.f_files - status.f_ffree) * ENTRY_BYTES
