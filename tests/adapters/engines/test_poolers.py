"""Behind a real PgBouncer: session mode works, and a mode that shares sessions is refused."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
from yarl import URL

from scripts.services import free_port
from tests.cli.processes import Folder
from tests.support.rig import running, until
from turnlog import ConfigError
from turnlog.adapters.postgres.database import PostgresDatabase, connect
from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import StoreUnavailable


@pytest.fixture
async def pooler(postgres):
    """Starts a PgBouncer in front of a new database, and gives its URL."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed. On Debian: apt-get install pgbouncer")
    direct = URL(postgres.new_database())
    url = direct.with_port(free_port())

    def is_up():
        try:
            psycopg.connect(str(url)).close()
        except psycopg.OperationalError:
            return False
        return True

    def launch(settings):
        lines = ["[databases]", f"* = host=127.0.0.1 port={direct.port} user=turnlog", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "ini").write_text("\n".join(lines) + "\n")
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        process = stack.enter_context(subprocess.Popen([program, "--quiet", folder / "ini"], user=user))
        stack.callback(process.kill)

    async def start(mode, **settings):
        address = {"listen_addr": "127.0.0.1", "listen_port": url.port, "unix_socket_dir": ""}
        launch(address | {"auth_type": "any", "admin_users": "turnlog", "pool_mode": mode} | settings)
        await until(is_up)
        return str(url)

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("mode", "settings", "idle_backends"),
    [
        ("transaction", {}, 0),
        ("transaction", {}, 4),
        ("transaction", {"default_pool_size": 1}, 0),
        ("transaction", {"server_round_robin": 1}, 2),
        ("transaction", {"server_round_robin": 1}, 3),
        ("statement", {}, 0),
    ],
)
async def test_a_pooler_that_shares_sessions_is_refused(pooler, build, mode, settings, idle_backends):
    url = await pooler(mode, **settings)
    with ExitStack() as transactions:
        for _ in range(idle_backends):
            transactions.enter_context(psycopg.connect(url)).execute("SELECT 1")
    for _ in range(20):
        with pytest.raises(ConfigError, match="pool_mode = session"):
            connect(url)
    with pytest.raises(ConfigError, match="pool_mode = session"):
        async with running(build(database_url=url)):
            pass
    with pytest.raises(ConfigError, match="pool_mode = session"):
        async with build(database_url=url, temporal_address=f"127.0.0.1:{free_port()}").working():
            pass


async def test_doctor_reports_a_pooler_that_shares_sessions(pooler, tmp_path, model):
    folder = Folder(tmp_path)
    folder.configure(model)
    doctor = folder.run("doctor", TURNLOG_DATABASE_URL=await pooler("transaction"))
    (finding,) = [line for line in doctor.stdout.splitlines() if line.split()[1] == "store"]
    assert (doctor.returncode, finding[:4], "pool_mode = session" in finding) == (1, "FAIL", True)


async def test_in_session_mode_one_process_has_the_lock_and_notifications_arrive(pooler, start):
    url = await pooler("session", default_pool_size=30)
    first, second = await start(database_url=url), await start(database_url=url)
    assert [await rig.store.db.has_engine_lock() for rig in (first, second)] == [True, False]
    heard, run = [], first.store.relay.on_wake
    first.store.relay.on_wake = lambda thread_key: heard.append(thread_key) or run(thread_key)
    assert (await second.run("hi")).answer == "ok"
    await until(lambda: heard)


async def test_a_change_of_mode_does_not_give_the_lock_to_a_second_process(pooler):
    url = await pooler("session")
    holder, standby = (PostgresDatabase(url, LimitSettings(), lambda tx: None) for _ in range(2))
    assert [await database.acquire_engine_lock() for database in (holder, standby)] == [True, False]
    with closing(psycopg.connect(str(URL(url).with_path("/pgbouncer")), autocommit=True)) as console:
        console.execute("SET pool_mode = 'transaction'")
    assert not await standby.acquire_engine_lock()
    # From here on the holder's backend is the first that the pool hands out.
    assert await holder.has_engine_lock()
    with pytest.raises(StoreUnavailable, match="pool_mode = session"):
        await standby.acquire_engine_lock()
    for database in (holder, standby):
        await database.close()
