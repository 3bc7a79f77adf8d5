"""A temporary PostgreSQL, Temporal and Dovecot on loopback. Each keeps its data across `stop` and `start`."""

import grp
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parent.parent
START_TIMEOUT_S = 60


class NotInstalled(Exception):
    pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class Postgres:
    def __init__(self, *, syncs: bool = True) -> None:
        found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
        if found is None:
            raise NotInstalled("PostgreSQL is not installed. On Debian: apt-get install postgresql")
        self._programs, self._port, self._syncs = Path(found).parent, free_port(), syncs
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self) -> Self:
        self._folder = tempfile.mkdtemp(prefix="turnlog-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=turnlog", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if Path(self._folder, "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    @property
    def pid(self) -> int:
        return int(Path(self._folder, "postmaster.pid").read_text().partition("\n")[0])

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder} -c fsync={'on' if self._syncs else 'off'}"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def stop(self, mode: str = "fast") -> None:
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def new_database(self, copy_of: str | None = None) -> str:
        """The URL of a new database: an empty one, or a copy of the one at that URL."""
        import psycopg

        template = copy_of.rpartition("/")[2] if copy_of else "template1"
        server, name = f"postgresql://turnlog@127.0.0.1:{self._port}", f"turnlog_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            # Since version 15, the default is to copy through the write-ahead log, which takes twice as long.
            strategy = "STRATEGY FILE_COPY" if connection.info.server_version >= 150_000 else ""
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")
        return f"{server}/{name}"

    def drop_databases(self, keep: str) -> None:
        """Drop those that `new_database` made, except the one at that URL."""
        import psycopg

        server, _, kept = keep.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            for (name,) in connection.execute("SELECT datname FROM pg_database WHERE datname ~ '^turnlog_'").fetchall():
                if name != kept:
                    connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), "-D", self._folder, *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)


class Temporal:
    def __init__(self) -> None:
        found = shutil.which("temporal") or shutil.which("temporal", path=ROOT / ".tools/temporal/bin")
        if found is None:
            raise NotInstalled("Temporal is not installed. With micromamba: make temporal")
        self._program, self._port = found, free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="turnlog-temporal-"))
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        options = f"--headless --ip 127.0.0.1 --port {self._port} --db-filename temporal.db --log-level error"
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [self._program, "server", "start-dev", *options.split(), "--sqlite-pragma", "journal_mode=WAL"],
                cwd=self._folder,
                env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdout=log,
                stderr=log,
                # A Ctrl-C must not stop it before the workers have stopped.
                start_new_session=True,
            )
        deadline = time.monotonic() + START_TIMEOUT_S
        while not is_listening(self._port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Temporal did not start:\n{(self._folder / 'log').read_text()}")
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Dovecot:
    """An IMAP server that takes any user name with `PASSWORD`. `port` offers STARTTLS, and `tls_port` is for TLS."""

    PASSWORD = "a-password-for-mail"

    def __init__(self, key_and_certificate: bytes) -> None:
        if not Path("/usr/lib/dovecot/imap").exists():
            raise NotInstalled("Dovecot is not installed. On Debian: apt-get install dovecot-imapd")
        self._pem, self.port, self.tls_port = key_and_certificate, free_port(), free_port()
        # Dovecot refuses to run its logins as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())

    def __enter__(self) -> Self:
        folder = self._folder = Path(tempfile.mkdtemp(prefix="turnlog-dovecot-"))
        user, group = self._user.pw_name, grp.getgrgid(self._user.pw_gid).gr_name
        shutil.chown(folder, user)
        (folder / "tls.pem").write_bytes(self._pem)
        (folder / "dovecot.conf").write_text(f"""
            base_dir = {folder}/run
            state_dir = {folder}/state
            log_path = {folder}/log
            protocols = imap
            listen = 127.0.0.1
            default_login_user = {user}
            default_internal_user = {user}
            default_internal_group = {group}
            first_valid_uid = 1
            auth_failure_delay = 0
            mail_location = maildir:~/mail
            mail_fsync = never
            ssl_cert = <{folder}/tls.pem
            ssl_key = <{folder}/tls.pem
            passdb {{
              driver = static
              args = password={self.PASSWORD}
            }}
            userdb {{
              driver = static
              args = home={folder}/%u
            }}
            service anvil {{
              chroot =
              unix_listener anvil-auth-penalty {{
                mode = 0
              }}
            }}
            service imap-login {{
              chroot =
              inet_listener imap {{
                port = {self.port}
              }}
              inet_listener imaps {{
                port = {self.tls_port}
              }}
            }}
            """)
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self) -> None:
        command = ["/usr/sbin/dovecot", "-F", "-c", str(self._folder / "dovecot.conf")]
        self.process = subprocess.Popen(command, user=self._user.pw_uid, group=self._user.pw_gid, cwd=self._folder)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not is_listening(self.port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError("Dovecot did not start.")
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
