"""The agent's tools. None guards against running twice: turnlog guarantees that."""

import smtplib
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Annotated

import crm
from pydantic import Field

from turnlog import NotFound, Retryable, ToolContext, Unavailable, tool

SENDER = "outreach@example.com"
SMTP_TIMEOUT_S = 10

Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+$", description="One email address.")]
Subject = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x85\u2028\u2029]+$", max_length=200)]


@tool(effect="read")
def find_contacts(text: str = "") -> list[dict[str, object]]:
    """Find contacts by part of their company, role or address. An empty text lists them all."""
    return crm.search(text)


@tool(effect="write")
def add_note(email: Address, text: str) -> str:
    """Keep a note about a contact."""
    if crm.company_of(email) is None:
        raise NotFound(f"{email} is not in the CRM.")
    crm.add_note(email, text)
    return "Noted."


def is_new_recipient(to: str) -> bool:
    return not crm.was_mailed(to)


def describe_mail(to: str, subject: str) -> str:
    return f'Mail "{subject}" to {to} ({crm.company_of(to) or "not in the CRM"})'


@tool(effect="send", facts={"new_recipient": is_new_recipient}, preview=describe_mail)
def send_email(to: Address, subject: Subject, body: str, ctx: ToolContext) -> str:
    """Send a plain-text mail, and log it in the CRM."""
    mail = _compose(to, subject, body)
    # From here on, exceptions propagate: the mail may have been sent, so its outcome is unknown.
    with closing(_connect(ctx.deps)) as smtp:
        smtp.send_message(mail)
    crm.log_mail(to, subject)
    return f"Sent to {to}."


def _compose(to: str, subject: str, body: str) -> EmailMessage:
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = SENDER, to, subject
    mail["Date"], mail["Message-ID"] = formatdate(), make_msgid(domain="example.com")
    mail.set_content(body)
    return mail


def _connect(address: tuple[str, int] | None) -> smtplib.SMTP:
    if address is None:
        raise Unavailable("There is no mail server. Start turnlog with --app app.py:agents.")
    try:
        return smtplib.SMTP(*address, local_hostname="example.com", timeout=SMTP_TIMEOUT_S)
    except OSError as error:
        raise Retryable("The mail server cannot be reached, and nothing was sent.") from error
