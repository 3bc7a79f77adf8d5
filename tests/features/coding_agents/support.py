import json
import sys
from pathlib import Path

from tests.support.rig import until

FAKE = str(Path(__file__).with_name("fake_cli.py"))


def do(*actions):
    return f"@do {json.dumps(actions)}"


def tool_call(call_id, kind="execute", status="in_progress", **fields):
    return ["update", "tool_call", {"toolCallId": call_id, "title": call_id, "kind": kind, "status": status, **fields}]


def ended(call_id, status="completed", **fields):
    return ["update", "tool_call_update", {"toolCallId": call_id, "status": status, **fields}]


def asks(call_id, command="ls", **fields):
    return ["permission", {"toolCallId": call_id, "kind": "execute", "rawInput": {"command": command}, **fields}]


def how(events):
    return [(prompt["process"], prompt["history"]) for prompt in events.of("cli_prompted")]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class FakeCli:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *flags):
        return [sys.executable, "-S", FAKE, str(self.folder / "heard"), *flags]

    def config(self, *flags, cli=None, policy=(), **agent):
        agents = {"default": {"command": self.command(*flags), **agent}, "plain": {}}
        return {"agents": agents, "cli": cli or {}, "policy": list(policy)}

    def heard(self, method):
        lines = (self.folder / "heard").read_text().splitlines() if (self.folder / "heard").exists() else []
        return [message for message in map(json.loads, lines) if message.get("method") == method]

    @property
    def prompts(self):
        return [
            " ".join(block.get("text", "") for block in one["params"]["prompt"]) for one in self.heard("session/prompt")
        ]

    @property
    def pids(self):
        return [message["pid"] for message in self.heard("initialize")]

    def release(self, name):
        (self.folder / name).touch()

    async def gone(self, number=-1):
        await until(lambda: not is_running(self.pids[number]))
