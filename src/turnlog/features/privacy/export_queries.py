"""Reading all that one user stored, a bounded page at a time."""

from typing import get_args

from sqlalchemy import false

from turnlog.core.schemas.tools import ConnectionState
from turnlog.core.store import tables
from turnlog.core.store.extension import Listing
from turnlog.core.store.sql import matching, word

THREADS = Listing(
    (tables.threads.c.thread_key,),
    "thread_key thread_id thread_class title metadata profile tip created_ms updated_ms",
    matching(tables.threads, "org_id", "user_id"),
    tables.threads.c.closed == false(),
)
ATTACHMENTS = Listing((tables.attachments.c.attachment_id,), "attachment_id name media_type size")
#: Takes a `thread_key`.
SHARES = Listing(
    (tables.shares.c.created_ms, tables.shares.c.reader_id),
    "reader_id created_ms",
    matching(tables.shares, "thread_key"),
)
#: Each listing becomes one file of the archive.
RECORDS = {
    "jobs": Listing((tables.jobs.c.job_id,), "job_id provider vendor_id state tool turn_id created_ms"),
    "connections": Listing(
        (tables.connections.c.connection_id,),
        "connection_id provider label state updated_ms",
        matching(tables.connections, "org_id", "user_id"),
        tables.connections.c.state.in_([word(state) for state in get_args(ConnectionState)]),
    ),
    "tokens": Listing((tables.tokens.c.token_id,), "token_id kind name scopes created_ms expires_ms"),
    "charges": Listing(
        tuple(tables.charges.c["time_ms", "root_turn_id", "charge_id"]),
        "time_ms root_turn_id charge_id kind name purpose outcome input_tokens cached_tokens output_tokens "
        "reasoning_tokens cost_nano_usd estimated",
    ),
    "counts": Listing(tuple(tables.counts.c["time_ms", "call_id"]), "time_ms turn_id call_id tool effect"),
    "audit": Listing((tables.audit.c.entry_id,), "entry_id time_ms action detail"),
}
