"""A fake job provider. It implements the Standard Webhooks signature itself, independently of the server."""

import asyncio
import base64
import hmac
import json
import time
import uuid

import aiohttp

from tests.support.rig import HttpResponse, until
from turnlog import ToolContext, tool

KEY = b"k" * 32
SECRET = "whsec_" + base64.b64encode(KEY).decode()
CONFIG = {"webhooks": {"acme": {"secret_env": "ACME_SECRET"}}, "policy": [{"tool": "*", "action": "allow"}]}


async def post(url, report, *, key=KEY, delivery=None, age_s=0):
    body = report if isinstance(report, bytes) else json.dumps(report).encode()
    delivery, timestamp = delivery or uuid.uuid4().hex, int(time.time()) - age_s
    signature = base64.b64encode(hmac.digest(key, f"{delivery}.{timestamp}.".encode() + body, "sha256")).decode()
    headers = {
        "webhook-id": delivery,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1a,x v1,{signature}",
    }
    async with aiohttp.request("POST", url, data=body, headers=headers) as response:
        answer = await response.json(content_type=None)
        return HttpResponse(response.status, answer.get("outcome") or answer["code"])


def completed(result="found", **fields):
    return {"status": "completed", "result": result, **fields}


class Vendor:
    def __init__(self):
        self.urls = []
        # What the next submits do once the vendor has the job: raise this, or wait for this event.
        self.then = []

    def tools(self, **options):
        @tool(waits_for="acme", **options)
        async def enrich(ctx: ToolContext, domain: str = "") -> None:
            self.urls.append(ctx.callback_url)
            step = self.then.pop(0) if self.then else None
            if isinstance(step, asyncio.Event):
                await step.wait()
            elif step:
                raise step

        return [enrich]

    async def url(self, number=0):
        await until(lambda: len(self.urls) > number)
        return self.urls[number]

    def job_id(self, number=0):
        return self.urls[number].rpartition("/")[2]
