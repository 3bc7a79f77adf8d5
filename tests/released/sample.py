"""Builds a small store with every kind of record, and unfinished turns. `make sample-store` saves one."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from tests.core.jobs.vendor import SECRET, Vendor
from tests.core.plans.support import plan, step
from tests.features.privacy.support import new_user, uploaded
from tests.features.skills.samples import install
from tests.support.rig import running, until
from tests.support.world import World, rules
from turnlog import ToolContext, Turnlog, tool
from turnlog.core.store import schema
from turnlog.features.retention import cold_storage
from turnlog.testing import ScriptedModel, call, script

STORES = Path(__file__).with_name("stores")
TOKEN = "the-owner-of-a-sample-store"
ENVIRON = {"ACME_SECRET": SECRET}
CONFIG = rules(
    ("put", "allow"),
    ("enrich", "allow"),
    ("mail", "defer", "args.to == 'later'"),
    webhooks={"acme": {"secret_env": "ACME_SECRET"}},
    tools={"memory": True},
    server={"drain_s": 0},
)
SKILL = {
    "notes/SKILL.md": "---\nname: notes\ndescription: Take notes.\n---\nWrite it down.",
    "notes/style.md": "Short.",
}
LISTS = "threads inputs?status=approved memories connections users/me/tokens schedules shared"
OWNER_LISTS = "users audit profiles skills skills/notes tools"
GREETING = "Grüße, 世界 \0"


@tool(effect="read", connection="chat")
def whoami(ctx: ToolContext) -> str:
    return ctx.credential[::-1]


class Sample:
    def __init__(self):
        self.world, self.vendor = World(), Vendor()
        self.tools = [*self.world.tools(), *self.vendor.tools(), whoami]

    async def fill(self, owner):
        """Returns Ann, who owns the threads."""
        _, ann = await new_user(owner, "Ann")
        bob_id, _ = await new_user(owner, "Bob", "viewer")
        await install(owner, SKILL)
        await request_ok(owner, "PUT", "profiles/deep", {"description": "For hard questions."})
        await request_ok(ann, "POST", "connections", {"provider": "chat", "credential": "the-credential"})

        first = await ann.say(GREETING, "chat", key="first", attachments=[await uploaded(ann, "a.txt", b"notes")])
        await ann.finish(first)
        await ann.run(Random(0).randbytes(3000).hex(), "chat")
        await ann.run("long " * 14_000, "chat")
        await ann.run(script(call("remember", text="Prefers metric units."), call("load_skill", name="notes")), "chat")
        erased = await ann.run("regretted", "chat")
        await request_ok(ann, "POST", f"threads/chat/events/{erased[0]['seq']}/erase")
        await request_ok(ann, "PUT", f"turns/{first}/rating", {"rating": "up"})
        await request_ok(ann, "POST", f"turns/{first}/fork", {"thread_id": "fork"})
        await request_ok(ann, "PUT", "threads/chat/shares", {"user_ids": [bob_id]})
        await ann.run(plan(step("a", call("put", value="a"), "ok"), step("b", needs=["a"])), "plan")
        approved = await ann.say(script(call("mail", to="approved", password="private")), "acts")
        await ann.answer_next()
        await ann.finish(approved)
        await ann.run(script(call("mail", to="later")), "acts")
        schedule = await request_ok(ann, "POST", "schedules", {"text": "Report.", "cron": "0 0 29 2 *"})
        await ann.finish((await request_ok(ann, "POST", f"schedules/{schedule['schedule_id']}/run"))["turn_id"])
        spans, _ = await owner.store.read(cold_storage.due, 0, 2**62)
        await owner.store.write(cold_storage.move_batch, spans)
        return ann

    async def leave_unfinished(self, ann):
        turns = {
            "asking": await ann.say(script(call("mail", to="asked"), "sent"), "asking"),
            "queued": await ann.say(script(call("put", value="queued"), "put"), "asking"),
            "job": await ann.say(script(call("enrich"), {"echo": True}), "job"),
        }
        await ann.reaches(turns["asking"], "waiting")
        await ann.reaches(turns["job"], "waiting")
        self.world.then = [asyncio.Event()]
        turns["cut off"] = await ann.say(script(call("put", value="cut off"), "told"), "cut")
        await until(lambda: "cut off" in self.world.done)
        return turns


async def request_ok(rig, method, path, body=None):
    status, answer = await rig.http(method, f"/v1/{path}", body)
    assert status < 300, (path, answer)
    return answer


async def collect_responses(owner, ann):
    paths = [*LISTS.split(), "threads/chat/shares", "threads/acts/effects"]
    for thread in ("chat", "fork", "plan", "acts"):
        paths.append(f"threads/{thread}/events?after=0")
        for event in await ann.log(thread):
            data = event["data"]
            paths += [f"turns/{event['turn_id']}"] if event["type"] == "turn_completed" else []
            paths += [f"threads/{thread}/artifacts/{data['artifact_id']}"] if "artifact_id" in data else []
            paths += [f"threads/{data['step_thread_id']}/events?after=0"] if "step_thread_id" in data else []
            paths += [f"attachments/{file['attachment_id']}" for file in data.get("attachments", ())]
    return {
        "ann": {path: await request_ok(ann, "GET", path) for path in paths},
        "owner": {path: await request_ok(owner, "GET", path) for path in OWNER_LISTS.split()},
    }


async def create_sample(file):
    os.environ.update(ENVIRON)
    sample = Sample()
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        data = Path(scratch, "data")
        async with running(Turnlog(CONFIG, data=data, model=model.settings, tools=sample.tools, token=TOKEN)) as owner:
            ann = await sample.fill(owner)
            served = await collect_responses(owner, ann)
            async with ann.open("GET", "/v1/threads/chat/export?format=jsonl") as response:
                exported = await response.read()
            turns = await sample.leave_unfinished(ann)
        facts = {"made_at": time.time(), "ann": ann.token, "turns": turns, "served": served}
        write(file, data, facts | {"callback": urlsplit(sample.vendor.urls[0]).path}, exported)


def write(file, data, facts, exported):
    backup = data.with_name("backup.zip")
    subprocess.run([sys.executable, "-m", "turnlog", "backup", backup, "--data", data, "--with-key"], check=True)
    with zipfile.ZipFile(file, "x", zipfile.ZIP_DEFLATED) as archive:
        for path in (data / "turnlog.db", data / "keys", backup):
            archive.write(path, path.relative_to(data.parent))
        archive.writestr("thread.jsonl", exported)
        archive.writestr("facts.json", json.dumps(facts, indent=1))


if __name__ == "__main__":
    asyncio.run(create_sample(STORES / f"{schema.REVISION:04d}.zip"))
