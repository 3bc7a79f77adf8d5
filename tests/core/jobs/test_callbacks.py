import asyncio
import json

import pytest

from tests.core.jobs.vendor import CONFIG, completed, post
from turnlog import Delivery, JobReport, ToolContext, tool
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.budget import ledger
from turnlog.testing import call, script
from turnlog.util import webhook_signatures


@pytest.fixture
async def waiting(start, vendor):
    """A server, and a turn that waits on two jobs."""
    rig = await start(CONFIG | {"rate_limits": {"callbacks_per_minute": 20}}, tools=vendor.tools())
    turn = await rig.say(script([call("enrich", domain="a"), call("enrich", domain="b")]))
    await rig.reaches(turn, "waiting")
    return rig, turn


def test_the_specifications_example_verifies(monkeypatch):
    monkeypatch.setattr(webhook_signatures.time, "time", lambda: 1614265330)
    keys, body = webhook_signatures.parse_keys("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"), b'{"test": 2432232314}'
    headers = webhook_signatures.signature_headers(keys, "msg_p5jXN8AQM9LWM0D4loKWxJek", body)
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    assert (
        webhook_signatures.is_signed(keys, headers, body),
        webhook_signatures.is_signed(keys, headers, body + b" "),
    ) == (True, False)


async def test_a_refused_or_ignored_callback_changes_nothing(waiting, vendor):
    (rig, turn), (url, other) = waiting, vendor.urls
    before, nowhere = await rig.log(), url.replace(vendor.job_id(), "job_none")
    assert await post(other, {"status": "running"}, delivery="taken") == (200, "recorded")
    for sending, expected in [
        (post(url, completed(), key=b"x" * 32), (401, "bad_signature")),
        (post(nowhere, completed(), key=b"x" * 32), (401, "bad_signature")),
        (post(url, completed(), age_s=400), (401, "bad_signature")),
        (post(url.replace("/acme/", "/other/"), completed()), (404, "not_found")),
        (post(nowhere, completed()), (200, "ignored")),
        (post(url + "%00", completed()), (200, "ignored")),
        (post(url, completed(job_id=vendor.job_id(1))), (200, "ignored")),
        (post(url, completed(), delivery="taken"), (200, "ignored")),
        (post(url, b"[" * 100), (400, "invalid_json")),
        (post(url, []), (422, "invalid_report")),
        (post(url, {"status": ["done"]}), (422, "invalid_report")),
        (post(url, completed(cost_usd=-1)), (422, "invalid_report")),
        (post(url, completed("x" * 2**21)), (413, "request_too_large")),
    ]:
        assert await sending == expected
    assert (await rig.log(), await rig.status(turn)) == (before, "waiting")
    assert (429, "rate_limited") in await asyncio.gather(*(post(nowhere, completed()) for _ in range(10)))


async def test_a_large_result_is_kept_whole_without_its_secrets_until_it_is_erased(waiting, vendor):
    (rig, turn), rows = waiting, [f"日本 {number}" for number in range(60_000)]
    await post(vendor.urls[0], completed({"rows": rows, "api_key": "sk-CANARY"}, job_id=vendor.job_id()))
    await post(vendor.urls[1], completed("é" * 16_384))
    events = await rig.finish(turn)
    large, fitting = events.of("tool_call_completed")
    assert (large["truncated"], "truncated" in fitting) == (True, False)
    for event in (large, events.of("job_reported")[0]):
        whole = await rig.get(f"/v1/threads/t/artifacts/{event['artifact_id']}")
        assert (whole["result"]["rows"], "CANARY" in str(whole)) == (rows, False)
    await rig.run(script(call("job_result", job_id=vendor.job_id())))
    _, bob = await rig.http("POST", "/v1/users", {"name": "Bob", "role": "member"})
    theirs = await rig.signed_in_as(bob["token"]).run(script(call("job_result", job_id=vendor.job_id())))
    assert theirs.outcomes == ["not_found"]
    seq = next(event["seq"] for event in events if event["type"] == "tool_call_completed")
    assert (await rig.http("POST", f"/v1/threads/t/events/{seq}/erase")).status == 200
    assert "日本" not in str(await rig.log())


async def test_nothing_is_acknowledged_before_all_of_it_is_stored(waiting, vendor, monkeypatch):
    def fail(*arguments, **about):
        raise StoreUnavailable("the disk is full")

    (rig, turn), report = waiting, completed(cost_usd=1)
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "record", fail)
        assert await post(vendor.urls[0], report, delivery="d") == (503, "store_unavailable")
    assert (await rig.log()).of("job_reported") == []
    assert await post(vendor.urls[0], report, delivery="d") == (200, "recorded")
    assert (await rig.get(f"/v1/turns/{turn}"))["usage"]["cost_usd"] == 1


async def test_a_custom_adapters_callback_must_match_the_vendor_id(start, vendor):
    class Own:
        def verify(self, body, headers):
            return json.loads(body)["proof"] == "open sesame"

        def identify(self, payload, headers):
            return Delivery(payload["id"], vendor_id=payload["id"])

        def read(self, payload, arguments):
            return JobReport("completed", f"{arguments['domain']}: {payload['size']}")

    @tool(waits_for="own")
    def enrich(domain: str, ctx: ToolContext) -> str:
        vendor.urls.append(ctx.callback_url)
        return "theirs-1"

    rig = await start({"policy": CONFIG["policy"]}, tools=[enrich], job_providers={"own": Own()})
    await rig.reaches(turn := await rig.say(script(call("enrich", domain="a.test"))), "waiting")
    for misshapen, expected in [(b"<", 401), ({"proof": "open sesame"}, 422), ([], 401)]:
        assert (await post(vendor.urls[0], misshapen)).status == expected
    reports = [{"proof": "open sesame", "id": f"theirs-{number}", "size": number} for number in (2, 1)]
    assert [(await post(vendor.urls[0], report)).body for report in reports] == ["ignored", "recorded"]
    assert (await rig.finish(turn)).outcomes == ["a.test: 1"]


async def test_a_credential_that_the_vendor_echoes_is_stored_nowhere(start, vendor, tmp_path):
    @tool(waits_for="acme", connection="crm")
    def enrich(ctx: ToolContext) -> str:
        vendor.urls.append(ctx.callback_url)
        return f"Accepted for {ctx.credential}"

    rig, credential = await start(CONFIG, tools=[enrich]), "CANARY-0123456789"
    await rig.http("POST", "/v1/connections", {"provider": "crm", "credential": credential})
    await rig.reaches(turn := await rig.say(script(call("enrich"))), "waiting")
    await post(vendor.urls[0], completed(f"Done for {credential}"))
    assert (await rig.finish(turn)).of("job_reported")[0]["result"] == "Done for [redacted]"
    assert not any(credential.encode() in path.read_bytes() for path in (tmp_path / "data").iterdir())
