"""Runs the `turnlog` command in a process that is forked from one that has already imported the server.

Imports take most of a command's time. The process is real: it has its own folder, environment and signals.
"""

import asyncio
import io
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from scripts.services import ROOT
from turnlog import cli
from turnlog.core.store import schema

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])


class ForkedCommand:
    """A running command, with the methods of `subprocess.Popen` that tests use. Streams are paths or descriptors."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr, stdin=os.devnull, main=cli.main):
        # A connection takes its descriptor to the process, and closes this one's copy when it is freed.
        streams = [Connection(os.dup(one)) if isinstance(one, int) else one for one in (stdin, stdout, stderr)]
        # The process creates a new store in the way that the test does, which is usually `copy_store`.
        self._process = _context.Process(target=_main, args=(main, arguments, cwd, env, *streams, schema._create))
        # The first start launches the fork server, which finds `preloaded` only from this folder.
        with chdir(ROOT):
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("turnlog", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self._process.kill()


def run(arguments, *, cwd, env, stdin="", timeout=None):
    """Like `subprocess.run` with captured text."""
    code, stdout, stderr = _communicate(arguments, stdin.encode(), timeout, cwd=cwd, env=env)
    return subprocess.CompletedProcess(arguments, code, _as_text(stdout), _as_text(stderr))


async def run_python(function, arguments, content, timeout_s):
    """Stands in for `turnlog.util.subprocesses.run_python`, in a test that would start many processes."""
    main = partial(function, *arguments)
    code, stdout, _ = await asyncio.to_thread(_communicate, (), content, timeout_s, cwd=ROOT, env={}, main=main)
    return code, stdout


def _communicate(arguments, stdin, timeout, **options):
    with tempfile.TemporaryDirectory() as folder:
        streams = {name: Path(folder, name) for name in ("stdin", "stdout", "stderr")}
        streams["stdin"].write_bytes(stdin)
        command = ForkedCommand(arguments, **streams, **options)
        try:
            code = command.wait(timeout)
        finally:
            command.kill()
        return code, streams["stdout"].read_bytes(), streams["stderr"].read_bytes()


def _as_text(output):
    return io.TextIOWrapper(io.BytesIO(output)).read()


def copy_store(template, path):
    """Stands in for the migrations of a new SQLite store. As with them, the file appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, suppress(FileExistsError):
        os.link(shutil.copy(template, folder), path)


def _main(main, arguments, cwd, env, stdin, stdout, stderr, create_store):
    schema._create = create_store
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in env.items()})
    append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for descriptor, (stream, flags) in enumerate([(stdin, os.O_RDONLY), (stdout, append), (stderr, append)]):
        os.dup2(stream.fileno() if isinstance(stream, Connection) else os.open(stream, flags), descriptor)
    if os.isatty(0):
        # Makes it the controlling terminal, so that a typed Ctrl-C becomes a signal.
        os.login_tty(os.dup(0))
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.argv = ["turnlog", *map(os.fspath, arguments)]
    main()
