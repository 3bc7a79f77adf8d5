"""`make cluster`: PostgreSQL, Temporal, two servers and two workers on this machine. Ctrl-C stops them all."""

import argparse
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.services import START_TIMEOUT_S, NotInstalled, Postgres, Temporal, is_listening
from turnlog.testing import ScriptedModel

STOP_TIMEOUT_S = 30


class Node:
    """A server or a worker. Each listens on its port once it is ready."""

    def __init__(self, name: str, port: int, arguments: Sequence[str], environ: dict[str, str], log: Path) -> None:
        self.name, self.port, self.url, self.log = name, port, f"http://127.0.0.1:{port}", log
        self._command = [sys.executable, "-m", "turnlog", *arguments, "--port", str(port)]
        self._environ = environ

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environ, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (is_listening(self.port) and "turnlog is" in self.log.read_text()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} did not start:\n{self.log.read_text()}")
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            self.process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@dataclass(frozen=True)
class Cluster:
    postgres: Postgres
    temporal: Temporal
    database_url: str
    token: str
    environ: dict[str, str]
    servers: list[Node]
    workers: list[Node]


@contextmanager
def running(folder: Path, options: Sequence[str], ports: Sequence[int]) -> Iterator[Cluster]:
    """`options` go to every node, and their logs to `folder`. Two ports are for servers, and the rest for workers."""
    with ExitStack() as stack:
        postgres, temporal = stack.enter_context(Postgres()), stack.enter_context(Temporal())
        url, token = postgres.new_database(), os.environ.get("TURNLOG_TOKEN") or secrets.token_urlsafe(32)
        environ = {"TURNLOG_SECRET_KEY": secrets.token_hex(32), **os.environ, "TURNLOG_TOKEN": token}
        environ |= {"TURNLOG_DATABASE_URL": url, "TURNLOG_TEMPORAL_ADDRESS": temporal.address}
        names = {"server-1": "serve", "server-2": "serve"} | {f"worker-{n}": "worker" for n in range(1, len(ports) - 1)}
        nodes = [
            Node(name, port, [command, *options], environ, folder / f"{name}.log")
            for (name, command), port in zip(names.items(), ports, strict=True)
        ]
        for node in nodes:
            node.start()
            stack.callback(node.stop)
        for node in nodes:
            node.wait_until_ready()
        yield Cluster(postgres, temporal, url, token, environ, nodes[:2], nodes[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", help="default: turnlog.toml, or if there is none a scripted model")
    source.add_argument("--app", help="as for turnlog serve")
    parser.add_argument("--port", type=int, default=8700, help="the first of four")
    args = parser.parse_args()
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopped.set())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnlog-cluster-")))
        config = args.config or ("turnlog.toml" if Path("turnlog.toml").exists() else None)
        if not (config or args.app):
            model = stack.enter_context(ScriptedModel(lambda _: "A scripted model wrote this, on one of the workers."))
            config = write_config(folder, model)
        options = ["--app", args.app] if args.app else ["--config", str(config), "--data", str(folder)]
        try:
            cluster = stack.enter_context(running(folder, options, range(args.port, args.port + 4)))
        except (NotInstalled, RuntimeError) as error:
            sys.exit(str(error))
        for server in cluster.servers:
            print(f"{server.name}  {server.url}/?token={cluster.token}")
        for worker in cluster.workers:
            print(f"{worker.name}  process {worker.process.pid}, {worker.url}/metrics")
        print("For turnlog's commands, in another shell:")
        print(f"  export TURNLOG_URL={cluster.servers[0].url} TURNLOG_TOKEN={shlex.quote(cluster.token)}")
        print(f"  TURNLOG_DATABASE_URL={cluster.database_url} turnlog verify")
        print(f"Logs are in {folder}. Ctrl-C stops everything, and deletes the data.", flush=True)
        stopped.wait()


def write_config(folder: Path, model: ScriptedModel, extra_toml: str = "") -> Path:
    settings = f"""
        [model]
        name = "scripted"
        base_url = "{model.base_url}"
        context_window = 1_000_000
        input_usd_per_mtok = 1
        output_usd_per_mtok = 1
    """
    path = folder / "turnlog.toml"
    path.write_text(textwrap.dedent(settings) + textwrap.dedent(extra_toml))
    return path


if __name__ == "__main__":
    main()
