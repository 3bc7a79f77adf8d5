"""A server that follows FullEnrich's documentation of its bulk enrichment (v2) and its webhooks."""

import hmac
import json
import uuid

import aiohttp
from aiohttp import web

from tests.support.rig import HttpResponse, until

KEY = "fullenrich-key-CANARY-0123"
FIELDS = {"first_name", "last_name", "domain", "company_name", "linkedin_url", "enrich_fields", "custom"}


def row(ref, email="ann@a.test", status="DELIVERABLE", **more):
    best = {"email": email, "status": status}
    return {"custom": {"ref": ref}, "contact_info": {"most_probable_work_email": best, "work_emails": [best]}, **more}


def signed(body, key=KEY):
    return {"x-signature-sha1": hmac.new(key.encode(), body, "sha1").hexdigest()}


class FullEnrich:
    def __init__(self):
        self.batches = []
        # What the next POSTs get in place of their id: a response, or a function of the request that may give one.
        self.then = []
        self.app = web.Application()
        self.app.router.add_post("/api/v2/contact/enrich/bulk", self._start)

    async def _start(self, request):
        self.batches.append(batch := await request.json() | {"id": str(uuid.uuid4())})
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return web.json_response({"code": "error.unauthorized", "message": "Invalid API key"}, status=401)
        if not (batch["name"] and 1 <= len(batch["data"]) <= 100 and all(map(_is_acceptable, batch["data"]))):
            return web.json_response({"code": "error.bad_request", "message": "Bad contact"}, status=400)
        step = self.then.pop(0) if self.then else None
        response = await step(request) if callable(step) else step
        return web.json_response({"enrichment_id": batch["id"]}) if response is None else response

    async def batch(self, number):
        await until(lambda: len(self.batches) > number)
        return self.batches[number]

    async def report(self, batch, rows=(), status="FINISHED", credits=1, key=KEY, **changes):
        report = {"id": batch["id"], "name": batch["name"], "status": status, "cost": {"credits": credits}}
        body = json.dumps(report | {"data": list(rows)} | changes).encode()
        async with aiohttp.request("POST", batch["webhook_url"], data=body, headers=signed(body, key)) as response:
            answer = await response.json(content_type=None)
            return HttpResponse(response.status, answer.get("outcome") or answer["code"])


def _is_acceptable(contact):
    is_named = {"first_name", "last_name"} <= set(contact) and {"domain", "company_name"} & set(contact)
    echoes = all(isinstance(value, str) and len(value) <= 100 for value in contact["custom"].values())
    return set(contact) <= FIELDS and (is_named or "linkedin_url" in contact) and echoes
