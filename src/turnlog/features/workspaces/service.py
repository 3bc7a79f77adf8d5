"""Creates and deletes each thread's workspace on the host. The server opens nothing there that a command can write."""

import asyncio
import fcntl
import logging
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sqlalchemy import select

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.errors import Problem
from turnlog.core.store import tables, turn_commits
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.store import Store
from turnlog.features.workspaces.settings import WorkspacesConfig

logger = logging.getLogger(__name__)

#: The user id that commands run as when the server is root.
NOBODY = 65534
LOCK_POLL_S = 0.01
# A process that holds the lock for longer has probably frozen, and must not block the thread's commands forever.
LOCK_WAIT_S = 20

_NAME = re.compile(r"([0-9]{1,18})-[0-9]+")


_CREATED = select(tables.threads.c.created_ms).where(matching(tables.threads, "thread_key"))


@dataclass(frozen=True, slots=True)
class Workspace:
    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def inputs(self) -> Path:
        """Copies of what the store holds, which commands can only read."""
        return self.folder / "inputs"

    @property
    def home(self) -> Path:
        """The home folder of a coding CLI, which keeps its own record of the conversation there."""
        return self.folder / "home"

    def create(self) -> None:
        for folder in (self.folder, self.inputs):
            make_readable_folder(folder)
        self.files.mkdir(exist_ok=True)
        if os.geteuid() == 0:
            os.chown(self.files, NOBODY, NOBODY)
        # A command may have locked the next one out.
        self.files.chmod(0o700)

    @asynccontextmanager
    async def inputs_locked(self) -> AsyncIterator[None]:
        """Lock the input files against other calls, in any process. No command can reach the lock file."""
        with await asyncio.to_thread((self.folder / "lock").open, "ab") as file:
            give_up_at = time.monotonic() + LOCK_WAIT_S
            while not await asyncio.to_thread(_try_lock, file) and time.monotonic() < give_up_at:  # noqa: ASYNC110
                await asyncio.sleep(LOCK_POLL_S)
            yield

    def remove_inputs(self) -> None:
        # Rename first, so that no command sees a partly deleted folder. An earlier attempt may have left files.
        _remove_tree(going := self.folder / "erased-inputs")
        with suppress(FileNotFoundError):
            self.inputs.rename(going)
        _remove_tree(going)
        _remove_tree(self.home)


class WorkspaceService:
    """Manages all workspaces. Deletion needs no bubblewrap, and still works after the sandbox is disabled."""

    def __init__(self, config: Config, data: DataFolder) -> None:
        named = WorkspacesConfig.of(config).sandbox.folder
        self.folder = config.resolve(named) if named else data.path / "workspaces"

    async def open(self, store: Store, thread_key: int) -> Workspace:
        home = await self._store_folder(store)
        if not (found := await store.read(_folder_names, [thread_key])):
            raise FileNotFoundError("the thread has been deleted")
        # This folder's mode keeps the host's other users out.
        await asyncio.to_thread(home.mkdir, 0o700, parents=True, exist_ok=True)
        await asyncio.to_thread((workspace := Workspace(home / found[0])).create)
        return workspace

    async def remove(self, store: Store, thread_keys: Sequence[int]) -> None:
        """Delete workspaces. Call it while the threads still have rows, so that an interrupted deletion is retried."""
        for workspace in await self._of(store, thread_keys):
            await asyncio.to_thread(_remove_tree, workspace.folder)

    async def remove_inputs(self, store: Store, thread_keys: Sequence[int]) -> None:
        """Delete the input files after an erasure. The next command copies what remains."""
        for workspace in await self._of(store, thread_keys):
            await asyncio.to_thread(workspace.remove_inputs)

    async def remove_orphans(self, store: Store) -> None:
        """Delete workspaces whose thread was deleted by a process without this folder, or lost in a restore."""
        home = await self._store_folder(store)
        listed = await asyncio.to_thread(lambda: [path.name for path in home.glob("*")])
        keys = {name: int(match[1]) for name in listed if (match := _NAME.fullmatch(name))}
        for name in keys.keys() - await store.read_in_thread(_folder_names, list(keys.values())) if keys else ():
            await asyncio.to_thread(_remove_tree, home / name)

    async def _of(self, store: Store, thread_keys: Sequence[int]) -> list[Workspace]:
        if not await asyncio.to_thread(self.folder.exists):
            return []
        home = await self._store_folder(store)
        return [Workspace(home / name) for name in await store.read(_folder_names, thread_keys)]

    async def _store_folder(self, store: Store) -> Path:
        return self.folder / f"{await store.read(turn_commits.store_id):x}"


def make_readable_folder(folder: Path) -> None:
    """Create a world-readable folder whatever the umask is, because a command may run as another user."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove_tree(folder: Path) -> None:
    # Unlike shutil.rmtree, these cope with any depth. Neither follows a link that it comes across.
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        try:
            folder.lstat()
        except FileNotFoundError:
            return
        except OSError:
            pass
        done = subprocess.run([*command, "--", folder], env={"PATH": os.defpath}, capture_output=True, check=False)
    if done.returncode:
        logger.error("%s cannot be deleted: %r", folder, done.stderr[-300:])
        raise Problem(503, "workspace_not_deleted", "The sandbox's files could not be deleted. Repeat the request.")


def _folder_names(tx: Tx, thread_keys: Sequence[int]) -> list[str]:
    """The folder names of the threads that exist. They include the creation time, as a restored store reuses keys."""
    created = ((thread_key, tx.value(_CREATED, thread_key=thread_key)) for thread_key in thread_keys)
    return [f"{thread_key}-{created_ms}" for thread_key, created_ms in created if created_ms is not None]
