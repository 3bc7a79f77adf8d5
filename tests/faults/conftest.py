import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.process import ServerProcess


class PrefixedServer(ServerProcess):
    """Runs under a `prefix`, such as a command that sets a limit."""

    prefix, log_path = (), None

    @property
    def output(self):
        return (self.log_path or self.folder / "server.log").read_text(errors="replace")

    def _run(self, *command):
        with (self.log_path or self.folder / "server.log").open("ab") as log:
            command = [*self.prefix, sys.executable, *command]
            return subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)


@pytest.fixture
def prefixed_server(tmp_path, model):
    with ExitStack() as stack:
        yield lambda toml="", tools="": stack.enter_context(PrefixedServer(tmp_path, model, None, None, toml, tools))
