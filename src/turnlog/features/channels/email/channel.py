"""The email channel. Its senders are outside users, and its replies are governed sends over SMTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

import aiosmtplib

from turnlog.core.channel_interface import ChannelContent, ChannelInbox, ChannelMessage, ChannelPost
from turnlog.core.feature import DoctorFinding, FeatureContext
from turnlog.core.tools.errors import OutcomeUnknown, Retryable, ToolError, Unavailable
from turnlog.features.channels.configured import ConfiguredChannel, read_secrets
from turnlog.features.channels.email import messages
from turnlog.features.channels.email.mailbox import TIMEOUT_S, ImapConnection, MailboxReader
from turnlog.features.channels.email.settings import EmailSettings, MailServer
from turnlog.util.json_text import JsonObject, one_line
from turnlog.util.network import ssl_context

RETRY_AFTER_S = 20
#: A server may scan a mail before it accepts it, and to give up then leaves the outcome unknown.
SEND_TIMEOUT_S = 120


class EmailChannel(ConfiguredChannel):
    """Answers the mail in one IMAP folder.

    An authenticated mail continues its user's thread for its `References` or `In-Reply-To`. The model gets the subject,
    the text, attachments, inline images and forwarded mail. Of quoted history it gets only what the thread does not
    hold, so an answer that is written inside a quote is kept.

    Mail older than 14 days that is moved into the folder is not answered. If a mail is removed before it is read, the
    channel's health lists its UID. Mail past `mails_per_hour` from one address, whatever its `+tag`, waits. Mail that
    is not authenticated is counted apart from the address's own. These are set aside with a reason, and get no reply:

    - Bounces, automatic mail, mail from lists or no-reply addresses, and the channel's own mail.
    - A malformed mail, one without exactly one `From` address, or one over `mail_bytes`, 200 parts, 30,000 HTML tags or
      a million characters of text.
    - Mail that shows a blocked sender's address, and mail that cannot wait for a limit.
    - Mail that arrived between a backup and its restore, since it may have been answered.

    Only a complete answer from the model is mailed, including that of a follow-up or a deferred run. It is plain text,
    goes to `From` alone, and is put in no Sent folder. A temporary SMTP failure is retried for 15 minutes. If the reply
    expires or cannot be sent, the turn fails. If a turn fails or is cut short, or a rule denies its reply, the
    channel's health names the thread.

    Erasing a mail's message also erases its subject and address from its reply. Erasing its user removes the rest.
    Neither reaches the mailbox.
    """

    name = "email"
    governs_replies = True

    def __init__(self, settings: EmailSettings, context: FeatureContext) -> None:
        secrets = read_secrets(self.name, settings.secret_variables, context.environ)
        password = secrets["password_env"]
        self.agent, self.org_id, self.outsiders = settings.agent, settings.organisation, settings
        self.max_per_hour = settings.mails_per_hour
        self._settings, self._smtp_password = settings, secrets.get("smtp_password_env", password)
        self._tls = cache(partial(ssl_context, context.config.ca_file, alpn=()))
        self._connect_imap = partial(ImapConnection, settings, password, self._tls)
        self._reader = MailboxReader(settings, self._connect_imap)

    async def listen(self, inbox: ChannelInbox) -> None:
        await self._reader.run(inbox)

    def canonical_sender(self, sender: str) -> str:
        return messages.canonical_sender(sender)

    async def load(self, message: ChannelMessage, previous: JsonObject | None) -> ChannelContent:
        return await asyncio.to_thread(messages.content_of, message)

    def describe(self, address: JsonObject) -> str:
        warning = "" if address["authenticated"] else " (their mail was not authenticated, and may be forged)"
        return f"Mail to {address['to']}{warning}. {address['subject']}"

    async def post(self, address: JsonObject, post: ChannelPost) -> str:
        mail = messages.reply_to(address, post, self._settings)
        async with self._smtp() as smtp:
            try:
                await smtp.send_message(
                    mail, sender=self._settings.address, recipients=[address["to"]], timeout=SEND_TIMEOUT_S
                )
            except aiosmtplib.SMTPRecipientsRefused as refused:
                raise _refusal(refused.recipients[0].code) from None
            except (aiosmtplib.SMTPSenderRefused, aiosmtplib.SMTPDataError) as refused:
                raise _refusal(refused.code) from None
            except aiosmtplib.SMTPNotSupported:
                raise Unavailable("The SMTP server cannot send to an address that is not ASCII.") from None
            except (aiosmtplib.SMTPException, OSError):
                raise OutcomeUnknown(
                    "The SMTP server did not confirm the mail. Its log shows if it was sent."
                ) from None
        return str(mail["Message-ID"])

    async def doctor(self) -> list[DoctorFinding]:
        async def check_smtp() -> None:
            async with self._smtp():
                pass

        findings = []
        for protocol, check in (("IMAP", partial(asyncio.to_thread, self._check_imap)), ("SMTP", check_smtp)):
            try:
                await check()
                findings.append(DoctorFinding("ok", "email", f"The {protocol} server accepts the settings."))
            except ToolError as error:
                findings.append(DoctorFinding("FAIL", "email", str(error)))
        return findings

    def _check_imap(self) -> None:
        connection = self._connect_imap()
        try:
            connection.open_folder()
        finally:
            connection.close()

    @asynccontextmanager
    async def _smtp(self) -> AsyncIterator[aiosmtplib.SMTP]:
        settings, server = self._settings, MailServer.at(self._settings.smtp_url)
        login = settings.imap_login if settings.smtp_username is None else settings.smtp_username
        smtp = aiosmtplib.SMTP(
            hostname=server.host,
            port=server.port,
            use_tls=server.uses_tls,
            start_tls=server.uses_starttls,
            tls_context=await asyncio.to_thread(self._tls) if server.uses_tls or server.uses_starttls else None,
            local_hostname=settings.address.rpartition("@")[2],
            timeout=TIMEOUT_S,
        )
        try:
            try:
                await smtp.connect()
                await (smtp.login(login, self._smtp_password) if login else smtp.noop())
            except (aiosmtplib.SMTPException, OSError) as error:
                raise _connection_failure(error) from error
            yield smtp
        finally:
            smtp.close()


def _connection_failure(error: Exception) -> ToolError:
    if isinstance(error, aiosmtplib.SMTPAuthenticationError) and error.code >= 500:
        return Unavailable("The SMTP server refused the login. Check `smtp_username` and the password.")
    return Retryable(f"The SMTP server failed: {one_line(str(error), 200)}", after_s=RETRY_AFTER_S)


def _refusal(code: int) -> ToolError:
    """The server's own text is left out, since it may quote the address."""
    message = f"The SMTP server refused the mail with the code {code}."
    if 400 <= code < 500:
        return Retryable(message, after_s=RETRY_AFTER_S)
    return Unavailable(message) if 500 <= code < 600 else OutcomeUnknown("The SMTP server's response was not valid.")
