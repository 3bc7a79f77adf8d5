"""A real SMTP server on a free loopback port. It saves each mail as a file, and forwards none."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope, Session


class _Inbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:  # noqa: N802
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{time.time_ns()}.eml").write_bytes(envelope.original_content or b"")
        return "250 Kept"


@contextmanager
def run_mail_catcher(folder: Path) -> Iterator[tuple[str, int]]:
    """Yields its host and port."""
    loop = asyncio.new_event_loop()
    listening = loop.create_server(lambda: SMTP(_Inbox(folder), hostname="catcher.test", loop=loop), "127.0.0.1", 0)
    server = loop.run_until_complete(listening)
    thread = threading.Thread(target=loop.run_forever, name="mail-catcher", daemon=True)
    thread.start()
    try:
        yield server.sockets[0].getsockname()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()
