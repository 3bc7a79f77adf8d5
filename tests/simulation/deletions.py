"""Looks for what deletions and erasures have left. It goes by the database's own tables, not by the server's list."""

import zlib
from collections import Counter
from contextlib import suppress

from tests.simulation.disk import the_disk
from tests.simulation.history import is_from_a_client
from tests.simulation.mix import HANDING_ON
from tests.simulation.world import MESSAGE, SECRET
from turnlog.core.log.events import AssistantMessage, ToolCallCompleted, UserMessage

#: These name a thread and outlive it, so they must hold none of its content.
LEDGERS = ("jobs", "counts", "audit")


def with_steps(world, thread_keys):
    roots = ((entry.thread_key, entry.event.command.root) for entry in world.tape if _opens(entry.event))
    return thread_keys | {thread_key for thread_key, root in roots if root and root.thread_key in thread_keys}


def content_left(world, thread_keys):
    """Of the messages that only these threads had. A repeat of one may have begun another thread since."""
    if not thread_keys:
        return
    entries = [entry for entry in world.tape if is_from_a_client(entry.event)] + world.copies
    said = [(entry.thread_key, text) for entry in entries for text in MESSAGE.findall(repr(entry.event))]
    texts = {text for key, text in said if key in thread_keys} - {text for key, text in said if key not in thread_keys}
    yield from _search_tables(MESSAGE, texts)


def secrets_in(event):
    """Those that erasing the event must remove everywhere. Erasing a quotation leaves its source, so it has none."""
    if is_from_a_client(event):
        text = event.text
    elif isinstance(event, AssistantMessage) and not event.by_server:
        text = f"{event.text} {event.calls}"
    elif isinstance(event, ToolCallCompleted) and event.tool not in HANDING_ON:
        text = str(event.result)
    else:
        text = ""
    return set(SECRET.findall(text))


def erased_secrets(world):
    """Less those of a message that its client sent again, to a new thread, after the first was deleted."""
    sent = (entry.event for entry in world.tape if is_from_a_client(entry.event))
    counts = Counter(secret for event in sent if event.key not in world.replaced for secret in secrets_in(event))
    return {secret: requests for secret, requests in world.erased.items() if counts[secret] <= 1}


def erased_text_left(world):
    erased = erased_secrets(world) if world.erased else {}
    yield from _search_tables(SECRET, set(erased))
    for secret, earlier_requests in erased.items():
        if any(secret in request.secrets for request in world.requests[earlier_requests:]):
            yield f"the model was sent {secret} after its erasure"


def _search_tables(pattern, texts):
    for table in the_disk().columns if texts else ():
        values = [_inflated(value) for row in the_disk().rows(f"SELECT * FROM {table}") for value in row]
        if found := texts.intersection(pattern.findall(repr(values))):
            yield f"{table} still holds {min(found)}"


def _inflated(value):
    if isinstance(value, bytes):
        with suppress(zlib.error):
            return zlib.decompress(value)
    return value


def rows_left(thread_keys):
    for table, columns in the_disk().columns.items() if thread_keys else ():
        if "thread_key" in columns and not table.endswith(LEDGERS):
            for (thread_key,) in the_disk().rows(f"SELECT DISTINCT thread_key FROM {table}"):
                if thread_key in thread_keys:
                    yield f"{table} still has a row of thread {thread_key}"


def _opens(event):
    return isinstance(event, UserMessage) and event.command is not None
