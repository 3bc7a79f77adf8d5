"""Real processes: `doctor`, configuration errors, kills and a cluster."""

import asyncio
from contextlib import suppress

import aiohttp
import pytest
import tomli_w

from tests.features.channels.slack.stand_in import BOT_TOKEN
from tests.features.channels.slack.support import both_transports
from tests.support.rig import until
from turnlog import ConfigError
from turnlog.features.channels import feature
from turnlog.testing import call, script

APP = """
import os, signal
from turnlog import Turnlog, tool
from turnlog.core.store import outbox_sender
from turnlog.features.channels.inbox import Inbox
from turnlog.features.channels.slack.channel import SlackChannel

outbox_sender.LEASE_S, outbox_sender.POLL_INTERVAL_S = 1, 0.05

def die_at(point):
    try:
        os.remove(point)
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)

def dying(owner, name):
    method = getattr(owner, name)
    async def wrapper(*arguments):
        result = await method(*arguments)
        die_at(f"after_{name}")
        die_at(f"after_{getattr(arguments[-1], 'kind', '')}")
        return result
    setattr(owner, name, wrapper)

dying(Inbox, "receive")
dying(SlackChannel, "post")
dying(SlackChannel, "edit")

@tool(effect="read")
def look() -> str:
    die_at("in_turn")
    return "seen"

agents = Turnlog("turnlog.toml", tools=[look])
"""


def toml_for(slack, **options):
    return tomli_w.dumps({"channels": {"slack": slack.settings(**options)}})


async def serve(server):
    return await server.start("-m", "turnlog", "serve", "--app", "app:agents", "--port", str(server.port), worker=False)


async def turn_count(server):
    (thread,) = (await server.get("/v1/threads"))["threads"]
    return len((await server.log(thread["thread_id"])).of("user_message"))


def is_answered(slack, text):
    return any(post["text"] == text and len(post["blocks"]) == 1 for post in slack.posts())


@both_transports
async def test_a_kill_anywhere_leaves_one_turn_and_one_answer(spawn, slack, model, tmp_path, transport):
    (tmp_path / "app.py").write_text(APP)
    server = await serve(spawn(toml_for(slack, socket=transport == "socket")))
    points = ["after_receive"]
    if transport == "http":  # once a message is stored, the transports do not differ
        slack.rig, points = server, [*points, "in_turn", "after_post", "after_answer"]
    first = slack.write("a thread")
    for point in points:
        (tmp_path / point).touch()
        text = script(call("look"), {"text": point, "hold": point})
        event = slack.write(f"<@UBOT> {text}", thread=first) | {"type": "app_mention"}
        is_acknowledged = False
        with suppress(aiohttp.ClientError):
            await slack.send_event(event)
            is_acknowledged = True
        assert not (is_acknowledged and point.endswith("receive"))
        if point == "after_answer":
            model.release(point)
        await server.exited()
        model.release(point)
        await serve(server)
        await slack.send_event(event, retry=1)
        await until(lambda point=point: is_answered(slack, point))
    assert (slack.texts(), await turn_count(server)) == (points, len(points))


class TestCluster:
    @pytest.fixture
    def database_url(self, postgres_store):
        return postgres_store

    @pytest.fixture
    def temporal_address(self, temporal):
        return temporal.address

    async def test_two_servers_on_postgres_and_temporal_give_one_answer(self, spawn, slack, tmp_path):
        (tmp_path / "app.py").write_text(APP)
        servers = [await serve(spawn(toml_for(slack, socket=True))) for _ in range(2)]
        await until(lambda: len(slack.sockets) == 2)
        first, points = slack.write("a thread"), ["in_turn", "after_post"]
        for point in points:
            (tmp_path / point).touch()
            servers[0].add_worker("--app", "app:agents")
            event = slack.write("<@UBOT> " + script(call("look"), point), thread=first) | {"type": "app_mention"}
            await asyncio.gather(*(slack.send_event(event, retry) for retry in range(2)), return_exceptions=True)
            await until(lambda point=point: not (tmp_path / point).exists())
            if point == "in_turn":
                servers[0].add_worker("--app", "app:agents")
            await until(lambda point=point: is_answered(slack, point))
        survivor = next(server for server in servers if server.process.poll() is None)
        assert (slack.texts(), await turn_count(survivor)) == (points, len(points))


async def test_doctor_checks_the_tokens_the_manifests_scopes_and_the_members(spawn, slack):
    server = spawn(toml_for(slack, socket=True, users={"U1": "@owner", "U9": "@owner"}))

    async def findings():
        output = (await asyncio.to_thread(server.command, "doctor")).stdout
        return [" ".join(line.split()) for line in output.splitlines() if "  slack  " in line]

    assert await findings() == [
        "ok slack @turnlog is installed in Example, with every scope",
        "warn slack users.U9 is no person of this workspace",
    ]
    server.env["SLACK_APP"] = BOT_TOKEN
    assert await findings() == ["FAIL slack Slack answered apps.connections.open with not_allowed_token_type"]
    slack.scopes -= {"files:read", "im:write"}
    assert "lacks files:read, im:write." in (await findings())[0]
    server.env["SLACK_BOT"] = "xoxb-revoked"
    assert await findings() == ["FAIL slack Slack answered auth.test with invalid_auth"]


async def test_a_missing_transport_secret_or_extra_is_named(build, slack, monkeypatch):
    with pytest.raises(ConfigError, match="needs app_token_env"):
        build({"channels": {"slack": {"bot_token_env": "SLACK_BOT"}}})
    config = {"channels": {"slack": slack.settings()}}
    monkeypatch.delenv("SLACK_SECRET")
    with pytest.raises(ConfigError, match="signing_secret_env: SLACK_SECRET is not set"):
        build(config)
    monkeypatch.setattr(feature, "find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"pip install '/path/to/turnlog\[slack\]'"):
        build(config)
