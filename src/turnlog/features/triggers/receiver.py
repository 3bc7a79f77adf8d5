"""Receives one trigger's deliveries: verifies, filters and starts a run. The outcome is on disk before the response."""

import asyncio
import logging
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from turnlog.core.agents import Admission, Quote
from turnlog.core.config.settings import RateLimitSettings
from turnlog.core.errors import BadSignature, Offboarded, Problem, RateLimited, StoreUnavailable
from turnlog.core.feature import Runtime
from turnlog.core.files.versions import TEXT, PreparedFile
from turnlog.core.log.turn_config import TRIGGER_SOURCE
from turnlog.core.store.content.attachments import NewFile
from turnlog.core.tools.call_context import secrets_for
from turnlog.core.tools.conditions import Expression, InputSize, Variables, with_comparable_numbers
from turnlog.core.tools.expression_process import run_by_cost
from turnlog.core.tools.redaction import redact_text
from turnlog.features.triggers import store as deliveries
from turnlog.features.triggers.schemas import TriggerReceipt
from turnlog.features.triggers.senders import Headers, Sender, WebhookEvent
from turnlog.features.triggers.settings import TriggerSettings
from turnlog.features.triggers.store import DeliveryRow
from turnlog.util.file_inspection import File
from turnlog.util.ids import new_id
from turnlog.util.json_text import digest, encode, one_line
from turnlog.util.rate_limiter import RateLimiter
from turnlog.util.units import KIB

logger = logging.getLogger(__name__)

WHEN_VARIABLES = frozenset({"event", "event_name"})
# A larger payload becomes an attachment, which the model can page through and search if it does not fit.
MAX_QUOTED_BYTES = 8 * KIB
PAYLOAD_FILE = "payload.json"
MAX_REASON_CHARS = 100


@dataclass(frozen=True, slots=True)
class LoadedTrigger:
    name: str
    settings: TriggerSettings
    sender: Sender
    when: Expression | None


class Receiver:
    def __init__(self, trigger: LoadedTrigger, runtime: Runtime, rate_limits: RateLimitSettings) -> None:
        self._trigger, self._store, self._runs, self._tools = trigger, runtime.store, runtime.runs, runtime.tool_runtime
        self._rate_limiter = RateLimiter(rate_limits.callbacks_per_minute, 60)
        self._messages_per_minute = rate_limits.messages_per_minute

    async def receive(self, body: bytes, headers: Headers, address: str) -> TriggerReceipt | None:
        """The run that the delivery started, now or earlier. None if it is skipped."""
        trigger = self._trigger
        is_signed = trigger.sender.is_signed(body, headers)
        # Behind a proxy all requests share an address, and unsigned ones must not use up the sender's limit.
        if wait_s := self._rate_limiter.take((address, is_signed)):
            raise RateLimited("callbacks", self._rate_limiter.limit, wait_s)
        if not is_signed:
            raise BadSignature
        event = await asyncio.to_thread(trigger.sender.read, body, headers)
        key_hash = digest({"trigger": trigger.name, "key": event.delivery_id})
        owner = trigger.settings.organisation, trigger.settings.user
        body_hash = None if trigger.sender.signs_id else digest([trigger.name, sha256(body).hexdigest()])
        delivery = DeliveryRow(trigger.name, *owner, key_hash, event.delivery_id, event.stored_name, body_hash)
        # A repeat gets its turn back, even if a new run would now be refused.
        if earlier := await self._store.read(deliveries.earlier_run, delivery):
            return earlier
        if reason := await self._reason_to_skip(event):
            return await self._skip(delivery, reason)
        try:
            return await self._start_run(delivery, event.payload)
        except StoreUnavailable:
            raise
        except Exception as error:
            return await self._record_failure(delivery, error)

    async def _skip(self, delivery: DeliveryRow, reason: str) -> TriggerReceipt | None:
        if self._store.quota.is_full:
            return None
        return await self._store.write(deliveries.record_no_run, delivery, "skipped", reason)

    async def _reason_to_skip(self, event: WebhookEvent) -> str | None:
        if event.name in self._trigger.sender.test_events:
            return "ping"
        if (when := self._trigger.when) is None:
            return None
        payload = event.payload
        if isinstance(payload, dict):  # converting a value for CEL is slow, so it gets only the fields that it reads
            payload = when.fields_read("event", payload)

        def evaluate() -> bool:
            return when.holds(Variables({"event": with_comparable_numbers(payload), "event_name": event.name}))

        try:
            holds = await run_by_cost(evaluate, [when], InputSize(event=payload))
        except ValueError as error:
            if isinstance(error.__cause__, LookupError):
                return "missing_field"
            # The error is not logged, since it may quote the payload.
            logger.warning("triggers.%s.when failed for the delivery %s", self._trigger.name, event.delivery_id)
            return "when_failed"
        return None if holds else "filtered"

    async def _start_run(self, delivery: DeliveryRow, payload: Any) -> TriggerReceipt:
        name, settings = self._trigger.name, self._trigger.settings
        caller = await self._runs.caller_of(settings.organisation, settings.user)
        secrets = await secrets_for(self._tools, self._store, caller)
        quoted = await asyncio.to_thread(lambda: redact_text(encode(payload).decode(), secrets))
        message = Admission(
            caller=caller,
            thread_id=new_id(TRIGGER_SOURCE),
            text=settings.text,
            quotes=(Quote(f"{self._trigger.sender.label} {delivery.event_name}".strip(), quoted),),
            agent=settings.agent,
            profile=settings.profile,
            source=TRIGGER_SOURCE,
            context={"trigger": name},
        )
        # The hook sees the whole payload, however large, and what it returns is all that is stored.
        message, file = await self._attach_if_large(await self._runs.apply_admission_hook(message, limits_size=False))
        config = {"trigger": name, "never_asks": settings.on_input == "refuse"}
        run = await self._runs.prepare(message, config, attachments=(file.attachment,) if file else ())
        write = self._store.write_in_thread if file else self._store.write
        return await write(deliveries.start_run, delivery, run, file, self._messages_per_minute)

    async def _attach_if_large(self, message: Admission) -> tuple[Admission, NewFile | None]:
        content = "\n".join(quote.text for quote in message.quotes).encode()
        room_bytes = self._store.limits.message_bytes - len(message.text.encode())
        if not content or len(content) <= min(MAX_QUOTED_BYTES, room_bytes):
            return message, None
        prepared = PreparedFile(File(PAYLOAD_FILE, content, TEXT))
        if check := self._tools.hooks.for_content(message.caller, message.thread_id, None):
            prepared = await check.file(prepared)
        file = await asyncio.to_thread(NewFile.of, message.caller, prepared.original, prepared.version)
        note = Quote(message.quotes[0].author, f"The payload is in the attachment {file.attachment.name}.")
        return replace(message, quotes=(note,)), file

    async def _record_failure(self, delivery: DeliveryRow, error: Exception) -> TriggerReceipt:
        """Raises the problem for the sender, unless a concurrent repeat has started a run."""
        name = self._trigger.name
        if isinstance(error, Offboarded):  # its 401 would look like a wrong secret
            problem = Problem(409, "user_offboarded", f"The user of triggers.{name} is offboarded or does not exist.")
        elif isinstance(error, Problem):
            problem = error
        else:
            logger.error("the run of trigger %s could not be admitted", name, exc_info=error)
            problem = Problem(500, "admission_failed", "The run could not be admitted. See the server's log.")
        reason = one_line(problem.code, MAX_REASON_CHARS)
        if earlier := await self._store.write(deliveries.record_no_run, delivery, "failed", reason):
            return earlier
        logger.warning("trigger %s could not run the delivery %s: %s", name, delivery.delivery_id, reason)
        raise problem
