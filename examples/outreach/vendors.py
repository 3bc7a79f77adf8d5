"""Stands in for Exa and FullEnrich on a free loopback port. Both know one made-up person, and charge nothing."""

import hmac
import json
import os
import secrets
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

KEY_VARIABLE = "OUTREACH_STAND_IN_KEY"
ENRICHMENT_S = 1

PERSON = {"url": "https://harbourbooks.test/team", "title": "Mara Quill", "highlights": ["Buyer at Harbour Books."]}
EMAIL = {"email": "mara.quill@harbourbooks.test", "status": "DELIVERABLE"}


class _Vendors(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = _search(request) if self.path == "/search" else _start_enrichment(request)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments: Any) -> None:
        """Logs nothing, because the chat uses the terminal."""


def _search(request: dict[str, Any]) -> dict[str, Any]:
    return {"results": [PERSON] if "harbour books" in request["query"].lower() else [], "costDollars": {"total": 0}}


def _start_enrichment(batch: dict[str, Any]) -> dict[str, Any]:
    rows = [
        {"custom": contact["custom"], "contact_info": {"most_probable_work_email": _email_of(contact)}}
        for contact in batch["data"]
    ]
    report = {"id": str(uuid.uuid4()), "name": batch["name"], "status": "FINISHED", "cost": {"credits": 0}}
    threading.Timer(ENRICHMENT_S, _call_back, [batch["webhook_url"], report | {"data": rows}]).start()
    return {"enrichment_id": report["id"]}


def _email_of(contact: dict[str, Any]) -> dict[str, str] | None:
    return EMAIL if contact.get("last_name") == "Quill" else None


def _call_back(url: str, report: dict[str, Any]) -> None:
    body, address = json.dumps(report).encode(), urlsplit(url)
    signature = hmac.new(os.environ[KEY_VARIABLE].encode(), body, "sha1").hexdigest()
    connection = HTTPConnection(address.netloc, timeout=10)
    connection.request("POST", address.path, body, {"x-signature-sha1": signature})
    connection.getresponse().close()


@contextmanager
def run_fake_vendors() -> Iterator[dict[str, Any]]:
    """Yields the settings that point turnlog at the fake vendors."""
    os.environ[KEY_VARIABLE] = secrets.token_hex()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Vendors) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], name="vendors", daemon=True).start()
        table = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key_env": KEY_VARIABLE}
        try:
            yield {"research": {"exa": table}, "fullenrich": table | {"wait_s": 60}}
        finally:
            server.shutdown()
