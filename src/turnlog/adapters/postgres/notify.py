"""PostgreSQL's LISTEN and NOTIFY, as a way to tell the other processes something soon, or perhaps not at all.

They are sent after their commit and in batches: inside a transaction, NOTIFY would put all commits in one line.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import psycopg

from turnlog.adapters.postgres.database import connection_options, first_line
from turnlog.util.json_text import decode, encode

logger = logging.getLogger(__name__)

CHANNEL = "turnlog"
# PostgreSQL takes less than 8,000 bytes.
MAX_PAYLOAD_BYTES = 7900
RECONNECT_S = 0.5
SILENCE_S = 10

Note = list[Any]


class Notifications:
    def __init__(self, url: str) -> None:
        self._options = connection_options(url)
        self._sender_id = secrets.token_hex(4)
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self.has_listened = asyncio.Event()

    async def send(self, notes: Iterable[Note]) -> None:
        """Each note must fit a payload. They are dropped if the database is away."""
        if not (payloads := list(self._payloads(notes))):
            return
        try:
            if self._connection is None:
                self._connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._options)
                await self._connection.execute("SET synchronous_commit = off")
            await self._connection.execute("SELECT pg_notify(%s, p) FROM unnest(%s::text[]) p", [CHANNEL, payloads])
        except psycopg.Error as error:
            logger.debug("a notification was dropped: %s", first_line(error))
            await self.close()

    async def listen(self, hear: Callable[[Note], None]) -> None:
        """For ever, across outages."""
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(autocommit=True, **self._options) as connection:
                    while True:
                        # Said again now and then, which shows up a connection that has died in silence.
                        await connection.execute(f"LISTEN {CHANNEL}")
                        self.has_listened.set()
                        async for notification in connection.notifies(timeout=SILENCE_S):
                            self._pass_on(notification.payload, hear)
            except psycopg.Error as error:
                logger.debug("notifications are not heard: %s", first_line(error))
            await asyncio.sleep(RECONNECT_S)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    def _pass_on(self, payload: str, hear: Callable[[Note], None]) -> None:
        sender_id, _, notes = payload.partition(" ")
        if sender_id != self._sender_id:
            try:
                for note in decode(f"[{notes}]"):
                    hear(note)
            except (ValueError, TypeError):
                logger.warning("a notification on the channel %r could not be read", CHANNEL)

    def _payloads(self, notes: Iterable[Note]) -> Iterator[str]:
        batch: list[bytes] = []
        size = 0
        for note in map(encode, notes):
            if batch and size + len(note) > MAX_PAYLOAD_BYTES:
                yield f"{self._sender_id} {b','.join(batch).decode()}"
                batch, size = [], 0
            batch.append(note)
            size += len(note) + 1
        if batch:
            yield f"{self._sender_id} {b','.join(batch).decode()}"
