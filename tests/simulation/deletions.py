"""Finds content that a deletion or an erasure left. It searches every table, not only those that the server lists.

Texts hold unique words, which are searched for in every column and artifact. A request from a runner that was already
taken over is not checked, since it cannot know what was erased while it was frozen.
"""

import zlib
from collections import Counter
from contextlib import suppress

from tests.simulation.disk import shared_disk
from tests.simulation.history import is_client_message
from tests.simulation.scenario import DELEGATING_TOOLS
from tests.simulation.world import MESSAGE, SECRET
from turnlog.core.log.events import AssistantMessage, ToolCallCompleted, UserMessage

#: Rows of these tables remain after their thread is deleted, so they must hold none of its content.
RETAINED_TABLES = ("jobs", "counts", "amounts", "audit")


def with_steps(world, thread_keys):
    roots = ((entry.thread_key, entry.event.command.root) for entry in world.event_log if _starts_turn(entry.event))
    return thread_keys | {thread_key for thread_key, root in roots if root and root.thread_key in thread_keys}


def content_left(world, thread_keys):
    """Searches for messages that only these threads had. A resent message may have started another thread."""
    if not thread_keys:
        return
    entries = [entry for entry in world.event_log if is_client_message(entry.event)] + world.copies
    sent_texts = [(entry.thread_key, text) for entry in entries for text in MESSAGE.findall(repr(entry.event))]
    texts = {text for key, text in sent_texts if key in thread_keys} - {
        text for key, text in sent_texts if key not in thread_keys
    }
    yield from _search_tables(MESSAGE, texts)


def secrets_in(event):
    """The secrets that erasing the event must remove everywhere. A quotation has none, since its source remains."""
    if is_client_message(event):
        text = event.text
    elif isinstance(event, AssistantMessage) and not event.by_server:
        text = f"{event.text} {event.calls}"
    elif isinstance(event, ToolCallCompleted) and event.tool not in DELEGATING_TOOLS:
        text = str(event.result)
    else:
        text = ""
    return set(SECRET.findall(text))


def erased_secrets(world):
    """The erased secrets, except those of a message that was resent to a new thread after a deletion."""
    sent = (entry.event for entry in world.event_log if is_client_message(entry.event))
    counts = Counter(secret for event in sent if event.key not in world.replaced for secret in secrets_in(event))
    return {secret: requests for secret, requests in world.erased.items() if counts[secret] <= 1}


def erased_text_left(world):
    erased = erased_secrets(world) if world.erased else {}
    yield from _search_tables(SECRET, set(erased))
    for secret, earlier_requests in erased.items():
        if any(secret in request.secrets for request in world.requests[earlier_requests:]):
            yield f"the model was sent {secret} after its erasure"


def _search_tables(pattern, texts):
    for table in shared_disk().columns if texts else ():
        values = [_decompress(value) for row in shared_disk().rows(f"SELECT * FROM {table}") for value in row]
        if found := texts.intersection(pattern.findall(repr(values))):
            yield f"{table} still holds {min(found)}"


def _decompress(value):
    if isinstance(value, bytes):
        with suppress(zlib.error):
            return zlib.decompress(value)
    return value


def rows_left(thread_keys):
    for table, columns in shared_disk().columns.items() if thread_keys else ():
        if "thread_key" in columns and not table.endswith(RETAINED_TABLES):
            for (thread_key,) in shared_disk().rows(f"SELECT DISTINCT thread_key FROM {table}"):
                if thread_key in thread_keys:
                    yield f"{table} still has a row of thread {thread_key}"


def _starts_turn(event):
    return isinstance(event, UserMessage) and event.command is not None
