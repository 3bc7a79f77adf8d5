import csv
import json
from datetime import UTC, datetime, timedelta

from tests.server.auth.people import add_user, change, status_of
from turnlog import Caller
from turnlog.client import Client
from turnlog.server import audit_log

FORMULA = "=1+1;=2+2"


async def test_the_log_is_filtered_and_exported(start, monkeypatch):
    monkeypatch.setattr(audit_log, "EXPORT_BATCH_SIZE", 2)
    owner = await start(authenticate=lambda _: Caller(FORMULA))
    await change(owner, (await add_user(owner, "Ann")).user_id, role="viewer", active=False)
    await owner.signed_in_as("host").get("/v1/threads")
    soon = datetime.now(UTC) + timedelta(seconds=1)

    async with Client(owner.url, owner.token) as client:

        async def actions(**wanted):
            return [entry.action for entry in (await client.audit(**wanted)).entries]

        async def exported(form, **wanted):
            return b"".join([piece async for piece in client.export_audit(form, **wanted)]).decode().splitlines()

        everything = ["user.created", "user.role_changed", "user.offboarded", "token.created", "user.created"]
        assert await actions(until=soon) == everything
        assert await actions(action="user.", user_id="@owner") == everything[1:3] + everything[4:]
        assert await actions(since=soon) == await actions(action="%") == []
        assert [json.loads(line)["action"] for line in await exported("jsonl")] == [*everything[::-1], "audit.exported"]
        (row,) = csv.DictReader(await exported("csv", user_id=FORMULA))
    assert row["user_id"] == "'=1+1;'=2+2"
    assert ";=" not in row["detail"]
    for query in ("since=yesterday", "action=%00", "user_id=%00"):
        assert await status_of(owner, "GET", f"/v1/audit?{query}") == 422
