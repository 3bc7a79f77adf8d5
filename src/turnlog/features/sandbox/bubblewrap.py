"""Starts a sandbox process under bubblewrap. No other code starts a process for a model's command.

A command has its own namespaces, no capabilities, a fixed environment and a system call filter. It sees `/usr`, `/bin`,
`/sbin`, `/lib*`, the `read_only` folders and a few files of `/etc`. The project, the data folder and other workspaces
are always hidden. Under root, commands run as `nobody`. Files are read inside the sandbox, so a link cannot lead the
server outside it.
"""

import asyncio
import os
import platform
import shutil
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from importlib.resources import files
from pathlib import Path

from turnlog.core.config.settings import Config
from turnlog.features.sandbox import inside, seccomp
from turnlog.features.sandbox.inside.layout import IN_MEMORY, INPUTS, WORKSPACE
from turnlog.features.sandbox.settings import SandboxConfig, SandboxSettings
from turnlog.features.workspaces.service import NOBODY, Workspace

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Programs need these, and they reveal nothing about the host.
FROM_ETC = ("alternatives", "fonts", "ld.so.cache", "matplotlibrc", "mime.types")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
USER_ID = 1000
CODE = "/run/sandbox"
START = f"import sys; sys.path.append({CODE!r}); from {inside.__name__}.main import main; main()"
# If the server is root, it mounts the workspace here, in a private mount namespace, for the user `nobody`.
HANDOVER = Path("/dev/shm")

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", str(USER_ID), "--gid", str(USER_ID), "--hostname", "sandbox"),
    *("--as-pid-1", "--die-with-parent", "--new-session"),
)
ENVIRONMENT = {
    "PATH": SYSTEM_PATH,
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "PYTHONPATH": WORKSPACE,
    "PYTHONDONTWRITEBYTECODE": "1",
    "MPLBACKEND": "Agg",
    # With a thread and a buffer for each core, importing NumPy would pass the limits on a large machine.
    "OMP_NUM_THREADS": "2",
}
ETC = {
    "/etc/passwd": f"sandbox:x:{USER_ID}:{USER_ID}::/tmp:/bin/bash\n",
    "/etc/group": f"sandbox:x:{USER_ID}:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n",
}


class SandboxStartError(Exception):
    """The sandbox did not start, so nothing ran."""


class Mounts:
    """What a command sees of the host: its programs, read-only, with any of the server's own files hidden."""

    def __init__(self, config: Config, *own_folders: Path) -> None:
        self.extra = [config.resolve(folder) for folder in SandboxConfig.of(config).sandbox.read_only]
        self._private = [*own_folders, *_named_in(config), Path("/usr/local/etc"), Path("/usr/etc")]

    @property
    def path(self) -> str:
        return ":".join([*(f"{folder}/bin" for folder in self.extra), SYSTEM_PATH])

    def arguments(self) -> list[str]:
        """The mount arguments for bubblewrap. They are rebuilt for each command, because folders can change."""
        system = [*map(Path, SYSTEM), *(Path("/etc", name) for name in FROM_ETC)]
        links = [path for path in system[: len(SYSTEM)] if path.is_symlink()]
        shown = [path for path in system if path.exists() and path not in links] + self.extra
        private = {path.resolve() for path in self._private if path.exists()}
        hidden = {place: real.is_dir() for real in private for place in _places_of(real, shown)}
        steps = [(path, ["--symlink", str(path.readlink()), str(path)]) for path in links]
        steps += [(path, ["--ro-bind", str(path), str(path)]) for path in shown]
        steps += [
            (place, ["--tmpfs", str(place)] if is_folder else ["--ro-bind", "/dev/null", str(place)])
            for place, is_folder in hidden.items()
        ]
        # Outermost first, so that a folder that was named inside a hidden one is shown.
        steps.sort(key=lambda step: len(step[0].parts))
        steps += [(place, ["--remount-ro", str(place)]) for place, is_folder in hidden.items() if is_folder]
        return [argument for _, arguments in steps for argument in arguments]


async def start(settings: SandboxSettings, mounts: Mounts, workspace: Workspace, line_bytes: int) -> Process:
    if platform.system() != "Linux" or platform.machine() not in seccomp.MACHINES:
        raise SandboxStartError(f"it runs only on Linux, on {' or '.join(seccomp.MACHINES)}")
    bwrap, launcher = _program("bwrap"), []
    if os.geteuid() == 0:
        launcher, workspace = _as_nobody(workspace), Workspace(HANDOVER)
    descriptors: list[int] = []
    with ExitStack() as stack:

        def passed(content: bytes) -> str:
            # Not `os.memfd_create`, which portable builds of Python lack.
            descriptors.append(descriptor := stack.enter_context(tempfile.TemporaryFile()).fileno())
            os.pwrite(descriptor, content, 0)
            return str(descriptor)

        try:
            command = [*launcher, bwrap, *ISOLATION, "--seccomp", passed(seccomp.program(platform.machine()))]
            command += _own_folders(settings, workspace) + mounts.arguments()
            for path, content in _own_files().items():
                command += ["--file", passed(content), path]
            command += ["--remount-ro", "/dev", "--remount-ro", "/", "--", "python3", "-I", "-S", "-c", START]
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd="/",
                env=ENVIRONMENT,
                pass_fds=descriptors,
                start_new_session=True,
                limit=line_bytes,
            )
        except OSError as error:
            raise SandboxStartError(str(error)) from None


def _own_folders(settings: SandboxSettings, workspace: Workspace) -> list[str]:
    return [
        *("--proc", "/proc", "--dev", "/dev"),
        *(argument for folder in IN_MEMORY for argument in ("--size", str(settings.memory_bytes), "--tmpfs", folder)),
        *("--bind", str(workspace.files), WORKSPACE, "--chdir", WORKSPACE),
        *("--ro-bind", str(workspace.inputs), INPUTS),
    ]


@cache
def _own_files() -> dict[str, bytes]:
    """The files that are copied into the sandbox, because the server's installation is not mounted."""
    folder = f"{CODE}/{inside.__name__.replace('.', '/')}"
    code = {f"{folder}/{one.name}": one.read_bytes() for one in files(inside).iterdir() if one.name.endswith(".py")}
    return code | {path: text.encode() for path, text in ETC.items()}


def _as_nobody(workspace: Workspace) -> list[str]:
    """A launcher that drops root. Even with no capabilities, root has no process limit and can open files in /proc."""
    hand_over = f'"$0" -n --bind "$1" {HANDOVER} && shift && exec "$@"'
    return [
        *(_program("unshare"), "--mount", "/bin/sh", "-c", hand_over, _program("mount"), str(workspace.folder)),
        *(_program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    ]


def _program(name: str) -> str:
    if found := shutil.which(name):
        return str(Path(found).absolute())
    raise SandboxStartError(f"{name} is not on the PATH")


def _named_in(config: Config) -> Iterator[Path]:
    # By name, since other features add two of these keys.
    tools = config.settings.tools.model_dump()
    named = [".", config.settings.cluster.key_file, tools.get("mcp"), *tools["python"], *tools.get("skills", ())]
    yield from map(config.resolve, filter(None, named))
    if config.path:
        # It may be a link to somewhere else.
        yield config.path.absolute()


def _places_of(real: Path, shown: list[Path]) -> Iterator[Path]:
    for path in shown:
        if real.is_relative_to(source := path.resolve()):
            yield path / real.relative_to(source)
