"""A scripted model. It follows up a lead, mails each address in a message, or lists the CRM."""

import json
import re
from itertools import takewhile
from typing import Any

from turnlog.testing import Reply, call

NAME = "outreach (scripted)"

SUBJECT = "Our spring catalogue"
BODY = "Hello,\n\nOur spring catalogue is out. May we send you a copy?\n\nThe Example Supplies team"

HINT = "I am a **scripted** model: I notice only addresses and `buyer at …`. Try `Mail office@studio.test`."


def reply_to(request: dict[str, Any]) -> Reply:
    messages = request["messages"]
    results = [message["content"] for message in takewhile(lambda m: m["role"] == "tool", reversed(messages))]
    asked = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    if lead := re.search(r"buyer at ([\w ]*\w)", asked):
        return _follow_up(lead[1], results[0] if results else None)
    if not results:
        addresses = re.findall(r"[\w.+-]+@[\w.-]+\w", asked)
        mails = [call("send_email", to=address, subject=SUBJECT, body=BODY) for address in addresses]
        return {"calls": mails or [call("find_contacts")]}
    if results[0].startswith("[{"):
        return {"text": f"{_table(json.loads(results[0]))}\n\n{HINT}"}
    sent = sum(result.startswith("Sent") for result in results)
    return {"text": f"{sent} of {len(results)} went out. What arrived is in `data/inbox`."}


def _follow_up(company: str, last_result: str | None) -> Reply:
    """Each step uses the previous result: a person, then their address, then the mail."""
    if last_result is None:
        return {"calls": [call("discover_people", company=company, role="buyer")]}
    # A vendor's result is wrapped in an <untrusted-...> tag.
    from_vendor = re.search(r"^<untrusted-\w+>\n([\[{].*)$", last_result, re.MULTILINE)
    match json.loads(from_vendor[1]) if from_vendor else None:
        case [{"name": str(name)}, *_]:
            first, _, last = name.partition(" ")
            contact = {"ref": "buyer", "first_name": first, "last_name": last, "company_name": company}
            return {"calls": [call("find_emails", contacts=[contact])]}
        case {"contacts": [{"email": address, "grade": "DELIVERABLE"}]}:
            return {"calls": [call("send_email", to=address, subject=SUBJECT, body=BODY)]}
        case None:
            return {"text": last_result}
        case _:
            return {"text": f"I found no buyer at {company} with a confirmed address, so I wrote to nobody."}


def _table(contacts: list[dict[str, Any]]) -> str:
    rows = ["| {company} | {role} | {email} | {mails_sent} |".format_map(contact) for contact in contacts]
    return "\n".join(["| Company | Role | Address | Mails sent |", "|---|---|---|---|", *rows])
