"""The real OpenCode, in a network of its own where it can reach nothing but the scripted model."""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from yarl import URL

from tests.features.coding_agents.port_bridge import bridge
from tests.features.coding_agents.support import how
from turnlog.testing import call, script

HERE = Path(__file__).parent
QUIET = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")


@pytest.fixture
async def agent(model, tmp_path):
    programs = sorted(HERE.glob("node_modules/opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
    if not programs or not shutil.which("bwrap"):
        pytest.skip("needs Linux, bubblewrap, and `npm install` in tests/features/coding_agents")
    port = URL(model.base_url).port
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.base_url}, "models": {"m": {}}}
    # Nothing here tells it to ask before an edit.
    config = {"provider": {"scripted": provider}, "permission": {"bash": "allow"}, "share": "disabled"}
    # It names each conversation with one more request, which would act on the script too.
    config |= {"agent": {"title": {"disable": True}}, "snapshot": False}
    env = {f"OPENCODE_DISABLE_{what}": "true" for what in QUIET} | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model"
        way_out = await asyncio.start_unix_server(bridge(lambda: asyncio.open_connection("127.0.0.1", port)), path)
        noting_pid = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', str(tmp_path / "pid"), str(programs[0]), "acp"]
        inside = [sys.executable, str(HERE / "port_bridge.py"), path, str(port), *noting_pid]
        yield {
            "command": ["bwrap", "--dev-bind", "/", "/", "--unshare-net", *inside],
            "env": env,
            "model": "scripted/m",
        }
        way_out.close()


@pytest.mark.timeout(240)
async def test_an_edit_that_needs_approval_a_cancel_a_kill_and_a_follow_up(start, agent, model, tmp_path):
    rig = await start({"agents": {"default": agent}, "cli": {"start_s": 120, "cancel_s": 30}})
    write, show = call("write", filePath="note.txt", content="hello\n"), call("bash", command="cat note.txt")
    turn = await rig.say(script(write, show, {"text": "Written.", "usage": [100, 5]}))
    (item,) = await rig.pending()
    assert (item["tool"], "+hello" in item["arguments"]["diffs"][0]["diff"]) == ("cli.edit", True)
    assert list(tmp_path.rglob("note.txt")) == []
    await rig.answer_next()
    events = await rig.finish(turn)
    assert (events.answer, "hello" in events.outcomes[1]["output"]) == ("Written.", True)
    assert [start.get("permit") for start in events.of("tool_call_started")] == ["approval", "unasked"]
    assert events.of("cli_prompted")[0]["version"].startswith("OpenCode 1.")

    turn = await rig.say(script({"text": "half", "hold": "cancel"}))
    await rig.first(turn, "text_delta")
    await rig.cancel(turn)
    events = await rig.finish(turn)
    assert (how(events), events.of("cli_stopped")[0]["reason"]) == ([("reused", "kept")], "cancelled")

    turn = await rig.say(script({"text": "again", "hold": "kill"}))
    await rig.first(turn, "text_delta")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert (await rig.finish(turn)).failure == "cli_died"

    events = await rig.run(script("Still here."))
    assert (how(events), [reply["text"] for reply in events.of("assistant_message")]) == (
        [("gone", "loaded")],
        ["Still here."],
    )
    assert "Written." in json.dumps([one for one in model.requests[-1]["messages"] if one["role"] == "assistant"])
