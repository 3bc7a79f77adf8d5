"""What a command can see and use. The tests set up everything that a command tries to reach."""

import os
import socket
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.features.sandbox.support import MIB, bash, enabled, outcomes, printed, python, running_with
from tests.support.rig import running, until
from turnlog import Turnlog
from turnlog.testing import call, script
from turnlog.util.errors import ConfigError


@pytest.fixture
def shown():
    """A folder that every user may read, as one under /usr would be. Not in /dev/shm, which the sandbox hides."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


async def test_a_command_sees_nothing_of_the_server_even_in_a_folder_that_is_shown(shown, model, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    for name in ("project/.env", "project/library/open.txt", "data/secret", "bin/greet"):
        (shown / name).parent.mkdir(exist_ok=True)
        (shown / name).write_text("#!/bin/sh\necho hello" if name == "bin/greet" else name)
        (shown / name).chmod(0o755)
    (shown / "real.toml").write_text('[sandbox]\nenabled = true\nread_only = ["library", "' + str(shown) + '"]')
    (shown / "project/turnlog.toml").symlink_to(shown / "real.toml")
    agents = Turnlog(shown / "project/turnlog.toml", shown / "data", model=model.settings)
    async with running(agents) as rig:
        seen = await printed(rig, f"cd {shown}; find . -type f | sort; cat real.toml; greet")
        assert seen.split() == ["./bin/greet", "./project/library/open.txt", "./real.toml", "hello"]
        environment = await printed(rig, "env; cat /proc/*/environ /proc/*/cmdline")
        assert "HOME=/tmp" in environment
        assert "hunter2" not in environment
        writable = f"for d in / /usr /etc /dev /inputs {shown} {shown}/data /tmp .; do touch $d/x && echo $d; done"
        assert (await printed(rig, writable)).split() == ["/tmp", "."]
        status = await printed(rig, "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status; unshare -U echo nested")
        assert status.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connect = f"import socket; print(socket.if_nameindex()); socket.create_connection({listener.getsockname()})"
            refused, filtered = await outcomes(rig, python(connect), python("import os; os.memfd_create('x')"))
        assert "ConnectionRefusedError" in refused["stderr"]
        assert "eth" not in refused["stdout"]
        assert "not implemented" in filtered["stderr"]


async def test_links_and_special_files_cannot_escape_the_sandbox(start, tmp_path):
    (secret := tmp_path / "host/secret").parent.mkdir()
    secret.write_text("hunter2")
    rig = await start(enabled())
    made, *refused = await outcomes(
        rig,
        bash(f"mkdir outputs; ln -s {secret} outputs/link; ln -s {secret.parent} folder; mkfifo outputs/pipe"),
        *(call("read_file", path=path) for path in ("outputs/link", "folder/secret", str(secret), "outputs/pipe")),
        *(call("write_file", path=path, content="x") for path in ("outputs/link", "../x", "outputs/pipe", "a\0b")),
        call("list_files", path="folder"),
    )
    assert made == {"exit_code": 0, "stdout": ""}
    assert refused == ["not_found"] * 3 + ["invalid_input"] * 5 + ["not_found"]
    assert (await rig.http("DELETE", "/v1/threads/t")).status == 204
    assert secret.read_text() == "hunter2"


async def test_each_limit_gives_an_ordinary_result(start):
    rig = await start(enabled(memory_bytes=64 * MIB, processes=16, disk_bytes=4 * MIB, output_bytes=2000))
    hold = "python3 -c 'import time; x = b\"x\" * 30_000_000; time.sleep(60)'"
    forks = (
        "import os, time\nfor n in range(40):\n  try: os.fork() or time.sleep(60)\n  except OSError: break\nprint(n)"
    )
    unnamed = "import tempfile, time\nfs = [tempfile.TemporaryFile(dir='.') for _ in range(3)]\n"
    one, many, in_tmp, forked, loud, hidden, large, filled, stuck, refused, freed = await outcomes(
        rig,
        python("x = bytearray(100_000_000)"),
        bash(f"{hold} & {hold} & {hold} & wait"),
        bash("for n in $(seq 25); do head -c 3M /dev/zero > /tmp/$n; done; sleep 60"),
        python(forks),
        bash("yes"),
        python(unnamed + "for f in fs: f.write(bytes(2_000_000))\ntime.sleep(60)"),
        bash("head -c 9M /dev/zero > big; wc -c < big; rm big"),
        bash("mkdir d; head -c 3M /dev/zero > a; chmod 300 d; cp a d/b; sleep 60"),
        bash("echo more > c"),
        call("write_file", path="c", content="more"),
        bash("rm -r a d"),
    )
    assert "MemoryError" in one["stderr"]
    assert all("64 MiB of memory" in result["notes"][0] for result in (many, in_tmp))
    assert 8 < int(forked["stdout"]) < 16
    assert (len(loud["stdout"]), "printed more than 2000" in loud["notes"][0]) == (2000, True)
    assert all("passed 4 MiB" in result["notes"][0] for result in (hidden, filled))
    assert large["stdout"] in ("", f"{4 * MIB}\n")
    assert (stuck["exit_code"] != 0, refused, freed) == (True, "invalid_input", {"exit_code": 0, "stdout": ""})


@pytest.mark.parametrize("config", [enabled(timeout_s=0.5), enabled() | {"limits": {"turn_s": 4.5}}])
async def test_a_timeout_keeps_the_output_and_comes_before_the_invokers(start, config):
    (result,) = await outcomes(await start(config), bash("echo so far; sleep 60"))
    assert (result["exit_code"], result["stdout"]) == (137, "so far\n")
    assert "timed out" in result["notes"][0]


async def test_no_process_outlives_its_command_a_cancel_or_the_server(spawn):
    server, word = await spawn("[sandbox]\nenabled = true\nrunning_commands = 1").start(), uuid.uuid4().hex
    daemon = f"setsid bash -c 'trap \"\" TERM HUP; touch up; sleep 100; :' {word} &"
    assert await printed(server, f"{daemon} until [ -e up ]; do sleep 0.01; done; echo left") == "left\n"
    assert not running_with(word)

    turn = await server.say(script(bash(f"echo begun; {daemon} wait")))
    await until(lambda: running_with(word))
    waiting = await server.say(script(bash("echo never")), "other")
    await server.first(waiting, "tool_call_started")
    await server.cancel(waiting)
    assert (await server.finish(waiting)).outcomes[0] in ("retryable_upstream", "cancelled")
    await server.cancel(turn)
    (result,) = (await server.finish(turn)).outcomes
    assert (result["stdout"], running_with(word)) == ("begun\n", [])

    turn = await server.say(script(bash(f"echo kept > note; {daemon} wait"), bash("cat note")))
    await until(lambda: running_with(word))
    server.kill()
    await until(lambda: not running_with(word))
    await server.start()
    await server.answer_next()
    assert (await server.finish(turn)).outcomes == ["outcome_unknown", {"exit_code": 0, "stdout": "kept\n"}]
    assert "ok    sandbox  Python 3" in server.command("doctor").stdout


async def test_without_a_working_bubblewrap_the_server_does_not_start(start, shown, monkeypatch, tmp_path):
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(shown))
    with pytest.raises(ConfigError, match=r"bwrap is not on the PATH.*apt install bubblewrap"):
        await start(enabled())
    # A store that had been migrated could no longer be opened by the release that still works on this machine.
    assert not (tmp_path / "data/turnlog.db").exists()
    (shown / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1")
    (shown / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{shown}:{path}")
    with pytest.raises(ConfigError, match=r"No permissions.*user namespaces"):
        await start(enabled())
