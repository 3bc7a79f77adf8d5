"""Posts one notification to an endpoint, as a signed webhook.

A 2xx within 15 s completes it. A 410 abandons it, but not later ones, and an abandoned notification cannot be sent
again. Redirects are not followed. There are ten attempts, after waits of 5 s, 1, 5 and 30 minutes, and 1, 2, 4, 6 and
10 hours. `Retry-After` is honoured up to an hour. A process sends up to 8 at once to an address.
"""

import asyncio
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING

from yarl import URL

from turnlog.core.store.outbox import OutboxItem
from turnlog.core.store.outbox_sender import DeliveryFailure
from turnlog.util import webhook_signatures
from turnlog.util.network import retry_after_s

if TYPE_CHECKING:
    from aiohttp import ClientSession

TIMEOUT_S = 15


@dataclass(frozen=True, slots=True, repr=False)
class WebhookEndpoint:
    """A configured receiver. Log only its name: many receivers have a secret in their URL's path or query."""

    name: str
    url: str
    keys: list[bytes]


async def post(session: "ClientSession", endpoint: WebhookEndpoint, item: OutboxItem) -> DeliveryFailure | None:
    """Send one request. Only the status matters, so the response body is never read."""
    signed = webhook_signatures.signature_headers(endpoint.keys, item.delivery_id, item.body)
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            session.post(
                URL(endpoint.url, encoded=True),
                data=item.body,
                headers={"content-type": "application/json", **signed},
                allow_redirects=False,
                auto_decompress=False,
            ) as response,
        ):
            if 200 <= response.status < 300:
                return None
            asked_s = retry_after_s(response.headers) or 0
            return DeliveryFailure(f"HTTP {response.status}", asked_s, is_final=response.status == HTTPStatus.GONE)
    except TimeoutError:
        return DeliveryFailure(f"no answer in {TIMEOUT_S} s")
    except Exception as error:
        # Its message may quote the URL.
        return DeliveryFailure(type(error).__name__)
