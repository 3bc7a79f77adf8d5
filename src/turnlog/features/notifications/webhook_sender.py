"""Delivers the notifications of one endpoint, with retries.

Each endpoint has its own sender, so none blocks another.
"""

import asyncio
import logging
import random
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from yarl import URL

from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.store import Store
from turnlog.features.notifications import store as outbox
from turnlog.features.notifications.store import Notification
from turnlog.telemetry.service import Telemetry
from turnlog.util import webhook_signatures
from turnlog.util.network import retry_after_s

if TYPE_CHECKING:
    from aiohttp import ClientSession

logger = logging.getLogger(__name__)

HOUR_S = 3600
RETRY_DELAYS_S = (5, 60, 300, 1800, HOUR_S, 2 * HOUR_S, 4 * HOUR_S, 6 * HOUR_S, 10 * HOUR_S)
MAX_RETRY_AFTER_S = HOUR_S
TIMEOUT_S = 15
LEASE_S = 2 * TIMEOUT_S
POLL_INTERVAL_S = 1
MAX_IN_FLIGHT = 8


@dataclass(frozen=True, slots=True, repr=False)
class WebhookEndpoint:
    """A configured receiver. Log only its name: many receivers have a secret in their URL's path or query."""

    name: str
    url: str
    keys: list[bytes]


class DeliveryFailure(NamedTuple):
    cause: str
    retry_after_s: float = 0
    is_final: bool = False


class WebhookSender:
    def __init__(self, endpoint: WebhookEndpoint, store: Store, session: "ClientSession", telemetry: Telemetry) -> None:
        self._endpoint, self._store, self._session = endpoint, store, session
        self._delivered, self._failed, self._given_up = (
            telemetry.notifications(endpoint.name, outcome) for outcome in ("delivered", "failed", "given_up")
        )
        self._woken, self._leasing = asyncio.Event(), asyncio.Lock()
        self._attempts: set[asyncio.Task[None]] = set()
        self._last_cause: str | None = None

    def wake(self) -> None:
        self._woken.set()

    async def deliver_notifications(self) -> None:
        """Wait, then start the due deliveries. It also polls: retries and other processes' rows do not wake it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL_S):
                await self._woken.wait()
        self._woken.clear()
        await self._start_due()

    async def finish(self) -> None:
        """Deliver what is due before shutdown. A command that ends at an approval has just added a notification."""
        with suppress(StoreUnavailable):
            await self._start_due()
        if self._attempts:
            await asyncio.wait(self._attempts)

    def cancel(self) -> None:
        for one in self._attempts:
            one.cancel()

    async def _start_due(self) -> None:
        async with self._leasing:
            if due := await self._store.read(outbox.due, self._endpoint.name, MAX_IN_FLIGHT - len(self._attempts)):
                for delivery in await self._store.write(outbox.lease, due, LEASE_S):
                    self._attempts.add(one := asyncio.create_task(self._attempt(delivery)))
                    one.add_done_callback(self._on_attempt_done)
                # More may be due, after these rows or after those that another process leased.
                self.wake()

    async def _attempt(self, delivery: Notification) -> None:
        failure = await self._post(delivery)
        # If the outcome cannot be stored, the lease expires and the attempt is repeated.
        with suppress(StoreUnavailable):
            if failure:
                await self._retry_or_give_up(delivery, failure)
            else:
                self._delivered.inc()
                self._last_cause = None
                await self._store.write(outbox.remove, delivery)

    def _on_attempt_done(self, ended: asyncio.Task[None]) -> None:
        self._attempts.discard(ended)
        self.wake()

    async def _post(self, delivery: Notification) -> DeliveryFailure | None:
        """Send one request. Only the status matters, so the response body is never read."""
        signed = webhook_signatures.signature_headers(self._endpoint.keys, delivery.webhook_id, delivery.body)
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._session.post(
                    URL(self._endpoint.url, encoded=True),
                    data=delivery.body,
                    headers={"content-type": "application/json", **signed},
                    allow_redirects=False,
                    auto_decompress=False,
                ) as response,
            ):
                if 200 <= response.status < 300:
                    return None
                asked_s = min(retry_after_s(response.headers) or 0, MAX_RETRY_AFTER_S)
                return DeliveryFailure(f"HTTP {response.status}", asked_s, is_final=response.status == HTTPStatus.GONE)
        except TimeoutError:
            return DeliveryFailure(f"no answer in {TIMEOUT_S} s")
        except Exception as error:
            # Its message may quote the URL.
            return DeliveryFailure(type(error).__name__)

    async def _retry_or_give_up(self, delivery: Notification, failure: DeliveryFailure) -> None:
        name, cause = self._endpoint.name, failure.cause
        self._failed.inc()
        if not failure.is_final and delivery.tries <= len(RETRY_DELAYS_S):
            if cause != self._last_cause:
                logger.warning("notifications.%s: a delivery failed, and will be tried again: %s", name, cause)
            self._last_cause = cause
            wait_s = max(RETRY_DELAYS_S[delivery.tries - 1] * random.uniform(0.9, 1.1), failure.retry_after_s)
            await self._store.write(outbox.postpone, delivery, wait_s)
        elif await self._store.write(outbox.give_up, delivery):
            self._given_up.inc()
            logger.error("notifications.%s: gave up %s at try %d: %s", name, delivery.webhook_id, delivery.tries, cause)
