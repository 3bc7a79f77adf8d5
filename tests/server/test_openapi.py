"""The OpenAPI document matches what the server accepts and serves."""

import asyncio
import subprocess
import sys

import pytest
from hypothesis import settings
from jsonschema import Draft202012Validator

from tests.server.auth.people import with_new_token
from tests.support import forked
from tests.support.world import World
from turnlog.core.log.events import EVENT_TYPES
from turnlog.core.store.follow import DraftDelta
from turnlog.features.evals.rules_only import draft
from turnlog.testing import call, script

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
#: Random requests for each operation. `make fuzz` makes the long search.
EXAMPLES = 50 if settings.get_current_profile_name() == "searching" else 3
#: The command, with fewer garbage collections.
SCHEMATHESIS = "import gc; gc.set_threshold(100_000); from schemathesis.cli import schemathesis; schemathesis()"


@pytest.mark.timeout(200 * EXAMPLES)
@pytest.mark.parametrize("either_database", ["postgres"], indirect=True)
async def test_no_request_gets_a_5xx_or_a_response_that_violates_the_document(start, tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "run_python", forked.run_python)
    rig = await start(tools=World().tools())
    ended = await rig.run("long " * 20_000)
    await rig.say(script(call("mail", to="a")), "waiting")
    (item,) = await rig.pending()
    connection = await rig.http("POST", "/v1/connections", {"provider": "chat", "credential": "secret"})
    attachment = await rig.http("POST", "/v1/attachments", b"text")
    real = {
        "thread_id": "t",
        "turn_id": ended[0]["turn_id"],
        "artifact_id": ended[0]["data"]["artifact_id"],
        "input_id": item["input_id"],
        "connection_id": connection.body["connection_id"],
        "attachment_id": attachment.body["attachment_id"],
        "name": "put",
    }
    # Made-up ids mostly end at a 404, so a second run names things that exist. It leaves out the endless
    # stream, which an existing thread has, and deletions, which would take those things away.
    (tmp_path / "real.toml").write_text("[parameters]\n" + "".join(f'"path.{k}" = "{v}"\n' for k, v in real.items()))
    (tmp_path / "made-up.toml").write_text('[phases.coverage]\nunexpected-methods = ["PATCH"]\n')
    for config, phases, *options in (
        ("real.toml", "fuzzing", "--exclude-method", "DELETE"),
        ("made-up.toml", "coverage"),
    ):
        command = [sys.executable, "-c", SCHEMATHESIS, "--config-file", config, "run", f"{rig.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {rig.token}", "--checks", CHECKS, "--phases", phases, *options]
        # It cannot write JSON Lines, so what an import may be sent is left to the tests of imports.
        command += ["--exclude-operation-id", "import_thread"]
        command += ["--exclude-operation-id", "stream_thread", "--max-examples", str(EXAMPLES), "--seed", "1"]
        command += ["--suppress-health-check", "all", "--generation-database", "none", "--request-timeout", "120"]
        # It searches the environment for proxies before each request.
        options = {"cwd": tmp_path, "env": {"LANG": "C.UTF-8"}, "capture_output": True, "text": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr


async def test_served_events_match_their_schemas_and_have_no_undeclared_field(start):
    rig = await start(tools=World().tools())
    await rig.run("long " * 20_000)
    turn = await rig.say(script(call("mail", to="a"), call("no_such_tool"), "Done."))
    await rig.answer_next()
    await rig.finish(turn)
    restricted = await with_new_token(rig, scopes=[])
    events = [*await rig.log(), *await restricted.log()]
    assert {"truncated", "withheld"} <= {name for event in events for name in event["data"]}

    components = (await rig.get("/openapi.json"))["components"]
    schemas = components["schemas"]
    mapping = schemas["TypedEvent"]["discriminator"]["mapping"]
    assert mapping.keys() == EVENT_TYPES.keys()
    for event_type, ref in mapping.items():
        data = schemas[ref.rpartition("/")[2].removesuffix("Event") + "Data"]
        assert not data["properties"].keys() & EVENT_TYPES[event_type].private
        data["additionalProperties"] = False
    validator = Draft202012Validator({"$ref": "#/components/schemas/StreamFrame", "components": components})
    for frame in [*events, DraftDelta("text_delta", "turn", "message", "Hi", 2)._asdict()]:
        validator.validate(frame)
    assert not validator.is_valid(events[0] | {"type": "turn_completed"})
