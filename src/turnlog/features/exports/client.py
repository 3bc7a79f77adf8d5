"""The Python client for thread export and import: `client.thread_files`."""

from typing import BinaryIO, Unpack

from turnlog.client.resources import OwnerOptions, ResourceClient
from turnlog.client.transport import read_as, route
from turnlog.core.schemas.threads import Thread


class ThreadFilesClient(ResourceClient):
    """Move a thread, with its steps and attachments, to another server or user."""

    async def export(self, thread_id: str, into: BinaryIO, **owner_filter: Unpack[OwnerOptions]) -> None:
        """Write a thread to a file. All its turns must have ended."""
        await self._transport.download_into(
            into, route("threads", thread_id, "export"), {"format": "jsonl", **owner_filter}
        )

    async def import_(self, thread_id: str, file: BinaryIO) -> Thread:
        """Create a new thread of yours, with the id `thread_id`, from an exported file."""
        path = route("threads", thread_id, "import")
        return read_as(Thread, await self._transport.request_once("POST", path, body=file.read()))
