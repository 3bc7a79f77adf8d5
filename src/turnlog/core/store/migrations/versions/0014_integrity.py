"""Event checksums, fork lineage, carried keys, requeued turns, unknown claims, file versions, search."""

import json
import time
import zlib
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

EVENTS_AT_ONCE = 100
# No CRC is negative, so an event with this checksum reads as damaged.
DAMAGED = -1

_NEXT_EVENTS = sa.text(
    "SELECT e.thread_key, e.seq, e.turn_id, e.type, e.overflow_id, "
    "coalesce(c.body, e.body) AS body, coalesce(c.private, e.private) AS private FROM turnlog_events e "
    "LEFT JOIN turnlog_cold_events c ON c.thread_key = e.thread_key AND c.seq = e.seq AND length(e.body) = 0 "
    f"WHERE (e.thread_key, e.seq) > (:thread_key, :seq) ORDER BY e.thread_key, e.seq LIMIT {EVENTS_AT_ONCE}"
)
_SET_CHECKSUM = sa.text("UPDATE turnlog_events SET checksum = :checksum WHERE thread_key = :thread_key AND seq = :seq")
# The empty key marks a fork. An imported thread may hold a `thread_forked` event too.
_FORK = sa.text(
    "SELECT org_id, user_id FROM turnlog_threads t JOIN turnlog_admissions a ON a.thread_key = t.thread_key "
    "WHERE t.thread_key = :thread_key AND a.key = ''"
)
# A thread with a greater key only took the id after the source was deleted.
_SOURCE_LINEAGE = sa.text(
    "SELECT coalesce(root.lineage, root.thread_key) FROM turnlog_threads t "
    "LEFT JOIN turnlog_steps s ON s.thread_key = t.thread_key "
    "JOIN turnlog_threads root ON root.thread_key = coalesce(s.root_thread_key, t.thread_key) "
    "WHERE t.org_id = :org_id AND t.user_id = :user_id AND t.thread_id = :thread_id AND t.thread_key < :thread_key"
)
_NEXT_TEXT = sa.text(
    "SELECT attachment_id, content FROM turnlog_attachments "
    "WHERE attachment_id > :after AND media_type = 'text/plain' ORDER BY attachment_id LIMIT 1"
)
_SET_LINEAGE = sa.text("UPDATE turnlog_threads SET lineage = :lineage WHERE thread_key = :thread_key")
# A fork is a new chat, wherever its messages came from.
_SET_SOURCE = sa.text(
    "UPDATE turnlog_threads SET source = :source WHERE thread_key = :thread_key "
    "AND NOT EXISTS (SELECT 1 FROM turnlog_admissions a WHERE a.thread_key = :thread_key AND a.key = '')"
)
_SET_CLAIM_OWNERS = sa.text(
    "UPDATE turnlog_claims SET (org_id, user_id) = "
    "(SELECT org_id, user_id FROM turnlog_threads t WHERE t.thread_key = turnlog_claims.thread_key)"
)
# Everything up to a thread's last `thread_forked` or `thread_imported` is a copy.
_CLEAR_OWNERS_OF_COPIES = sa.text(
    "UPDATE turnlog_claims SET org_id = NULL, user_id = NULL WHERE (thread_key, call_id) IN ("
    "SELECT c.thread_key, c.call_id FROM turnlog_events e "
    "JOIN turnlog_claims c ON c.thread_key = e.thread_key AND c.seq <= e.seq "
    "WHERE e.type IN ('thread_forked', 'thread_imported'))"
)
_LAST_THREAD_KEY = {
    "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence('turnlog_threads', 'thread_key'))",
    "sqlite": "SELECT seq FROM sqlite_sequence WHERE name = 'turnlog_threads'",
}
_BEFORE_FIRST_MISSING_KEY = sa.text(
    "SELECT thread_key, created_ms FROM "
    "(SELECT thread_key, created_ms, row_number() OVER (ORDER BY thread_key) AS place FROM turnlog_threads "
    "WHERE NOT closed) numbered WHERE thread_key = place ORDER BY thread_key DESC LIMIT 1"
)
_ADD_DELETED_CALLS = sa.text(
    "INSERT INTO turnlog_deleted_calls SELECT org_id, '', 0, 0, '', :from_ms, :until_ms FROM turnlog_organisations"
)
_FULL_TEXT_INDEX = {
    "postgresql": (
        # Every search reads the whole list of pending entries, which by default grows to 4 MB.
        "CREATE INDEX turnlog_fts ON turnlog_search_terms "
        "USING gin (array_to_tsvector(string_to_array(terms, ' '))) WITH (gin_pending_list_limit = 256)",
    ),
    "sqlite": (
        "CREATE VIEW turnlog_fts_source AS "
        "SELECT row_key AS rowid, terms, row_key / 4096 AS shard FROM turnlog_search_terms",
        "CREATE VIRTUAL TABLE turnlog_fts "
        "USING fts4(terms, content=turnlog_fts_source, languageid=shard, matchinfo=fts3)",
        "CREATE TRIGGER turnlog_fts_insert AFTER INSERT ON turnlog_search_terms BEGIN "
        "INSERT INTO turnlog_fts (docid, terms, shard) SELECT * FROM turnlog_fts_source WHERE rowid = new.row_key; END",
        "CREATE TRIGGER turnlog_fts_delete BEFORE DELETE ON turnlog_search_terms BEGIN "
        "DELETE FROM turnlog_fts WHERE docid = old.row_key; END",
    ),
}


def upgrade() -> None:
    op.create_table(
        "turnlog_carried_keys",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("key_hash", sa.Text, primary_key=True),
        sa.Column("expires_ms", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.add_column("turnlog_turns", sa.Column("requeued_seq", sa.BigInteger))
    op.add_column("turnlog_inputs", sa.Column("cleared", sa.Boolean, nullable=False, server_default=sa.false()))
    # Nothing recorded what the model had read when it stored the existing memories.
    op.add_column("turnlog_memories", sa.Column("untrusted", sa.Boolean, nullable=False, server_default=sa.true()))
    _index_claims()
    _restrict_list_indexes()
    _add_checks()
    _add_amounts()
    _add_channels()
    _add_outside_users()
    _add_deliveries()
    _add_openai_index()
    started = sa.text("state = 'started'")
    op.create_index(
        "turnlog_claims_started", "turnlog_claims", ["tool"], sqlite_where=started, postgresql_where=started
    )
    op.create_table("turnlog_call_keys", sa.Column("key_hash", sa.Text, primary_key=True), sqlite_with_rowid=False)
    _add_create_keys()
    _add_deleted_calls()
    _add_follow_ups()
    _add_copies()
    _add_daily_usage()
    _order_shares()
    op.add_column("turnlog_threads", sa.Column("lineage", sa.BigInteger))
    op.add_column("turnlog_threads", sa.Column("conversation", sa.Text))
    op.add_column("turnlog_events", sa.Column("checksum", sa.BigInteger))
    op.add_column("turnlog_threads", sa.Column("source", sa.Text, nullable=False, server_default="chat"))
    _backfill(op.get_bind())
    versions = op.create_table(
        "turnlog_attachment_versions",
        sa.Column("attachment_id", sa.Text, primary_key=True),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("encoding", sa.Text),
        sa.Column("pages", sa.BigInteger),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    _store_western_texts(op.get_bind(), versions)
    _add_search_index()
    _prepare_erasures()
    _index_counts_by_tool()
    _cover_unfinished_turns()
    # With no default, an earlier release that is still running cannot add events that would read as damaged.
    with op.batch_alter_table("turnlog_events") as events:
        events.alter_column("checksum", nullable=False)
    op.execute("UPDATE turnlog_facts SET value = 14 WHERE name = 'oldest_reader'")


def _restrict_list_indexes() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    for name, owner in ("turnlog_threads_by_time", ["org_id", "user_id"]), ("turnlog_threads_by_org", ["org_id"]):
        op.drop_index(name)
        columns = [*owner, "thread_class", "updated_ms", "thread_key"]
        op.create_index(name, "turnlog_threads", columns, postgresql_where=sa.text("thread_class IS NOT NULL"))


def _index_claims() -> None:
    op.add_column("turnlog_claims", sa.Column("org_id", sa.Text))
    op.add_column("turnlog_claims", sa.Column("user_id", sa.Text))
    op.execute(_SET_CLAIM_OWNERS)
    op.execute(_CLEAR_OWNERS_OF_COPIES)
    op.create_index("turnlog_claims_by_id", "turnlog_claims", ["call_id"])
    unknown = sa.text("state = 'unknown'")
    for name, columns in {
        "turnlog_claims_unknown": ["tool", "root_thread_key"],
        "turnlog_claims_unknown_by_org": ["org_id", "thread_key", "seq"],
        "turnlog_claims_unknown_by_user": ["org_id", "user_id", "thread_key", "seq"],
        "turnlog_claims_unknown_by_turn": ["turn_id", "thread_key"],
        "turnlog_claims_unknown_by_root": ["root_turn_id", "root_thread_key"],
    }.items():
        op.create_index(name, "turnlog_claims", columns, sqlite_where=unknown, postgresql_where=unknown)


def _add_channels() -> None:
    with op.batch_alter_table("turnlog_outbox") as outbox:
        outbox.alter_column("webhook_id", new_column_name="delivery_id")
        outbox.alter_column("thread_key", nullable=True)
        outbox.add_column(sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
        outbox.add_column(sa.Column("lease_id", sa.Text))
        outbox.add_column(sa.Column("problem", sa.Text))
    counted = sa.text("rate_key IS NOT NULL")
    messages, pending = "turnlog_channel_messages", sa.text("payload IS NOT NULL")
    set_aside = sa.text("problem IS NOT NULL")
    op.create_table(
        messages,
        sa.Column("message_key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("channel", "conversation")),
        sa.Column("received_us", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("problem", "sender_key", "rate_key", "org_id", "user_id")),
        sa.Column("started_us", sa.BigInteger),
        sa.Column("may_be_forged", sa.Boolean),
        sa.Column("payload", sa.LargeBinary),
        *(
            sa.Index(f"{messages}_{name}", *columns, sqlite_where=where, postgresql_where=where)
            for name, columns, where in (
                ("counted", ["rate_key", "started_us"], counted),
                ("started", ["channel", "started_us"], sa.text("started_us IS NOT NULL")),
                ("by_sender", ["sender_key", "received_us"], sa.text("sender_key IS NOT NULL")),
                ("by_user", ["org_id", "user_id"], sa.text("user_id IS NOT NULL")),
                ("waiting", ["channel", "may_be_forged", "received_us"], pending),
            )
        ),
        sa.Index(f"{messages}_pending", "conversation", "received_us", sqlite_where=pending, postgresql_where=pending),
        sa.Index(f"{messages}_by_time", "channel", "received_us"),
        sa.Index(f"{messages}_set_aside", "channel", "received_us", sqlite_where=set_aside, postgresql_where=set_aside),
    )
    op.create_table(
        "turnlog_channel_listeners",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("channel", "listener_id")),
        sa.Column("problem", sa.Text),
        sa.Column("reported_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "turnlog_channel_posts",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("subject", "part")),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("thread_key", sa.BigInteger),
        sa.Column("address", sa.LargeBinary, nullable=False),
        *(sa.Column(name, sa.Integer, nullable=False, server_default="0") for name in ("attempts", "given_up")),
        *(sa.Column(name, sa.Text) for name in ("message_id", "content_hash")),
        sa.Index("turnlog_channel_posts_by_thread", "thread_key"),
    )
    op.create_table(
        "turnlog_channel_cards",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("subject", "channel", "user_id")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("org_id", "sender")),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Index("turnlog_channel_cards_by_thread", "thread_key"),
        sa.Index("turnlog_channel_cards_by_user", "org_id", "user_id"),
    )


def _add_outside_users() -> None:
    op.add_column("turnlog_users", sa.Column("email", sa.Text))
    op.create_index("turnlog_users_by_email", "turnlog_users", ["org_id", "email"], unique=True)
    for name, table, columns, condition in (
        ("with_accounts", "turnlog_users", ["org_id", "user_id", "origin", "active"], "origin != 'outside'"),
        ("outside", "turnlog_threads", ["org_id", "updated_ms", "thread_key"], "substr(user_id, 1, 9) = '@outside:'"),
    ):
        where = sa.text(condition)
        op.create_index(f"{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "turnlog_outside_groups",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("org_id", "group_id")),
        sa.Column("staff_role", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )


def _add_deliveries() -> None:
    name, unskipped = "turnlog_deliveries", sa.text("outcome != 'skipped'")
    op.create_table(
        name,
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(
            sa.Column(column, sa.Text, nullable=False)
            for column in ("trigger_name", "org_id", "user_id", "key_hash", "delivery_id", "event_name", "outcome")
        ),
        sa.Column("received_ms", sa.BigInteger, nullable=False),
        *(sa.Column(column, sa.Text) for column in ("reason", "thread_id", "turn_id", "body_hash")),
        sa.Column("possible_repeat", sa.Boolean, nullable=False),
        sa.Index(f"{name}_by_body", "body_hash"),
        sa.Index(f"{name}_once", "key_hash", unique=True),
        sa.Index(f"{name}_by_turn", "turn_id", unique=True),
        sa.Index(f"{name}_by_trigger", "trigger_name", "number"),
        sa.Index(
            f"{name}_unskipped", "trigger_name", "org_id", "number", sqlite_where=unskipped, postgresql_where=unskipped
        ),
        sa.Index(f"{name}_by_user", "org_id", "user_id", "number"),
    )


def _add_openai_index() -> None:
    op.create_table(
        requests := "turnlog_openai_requests",
        sa.Column("turn_id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("thread_key", "created_us")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("request_hash", "system_hash", "files_hash")),
        sa.Column("new_messages", sa.Integer, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("delivered", "continued")),
        *(sa.Column(name, sa.BigInteger) for name in ("sending_ms", "expires_ms")),
        sa.Index(f"{requests}_by_thread", "thread_key"),
    )
    expiring = sa.text("expires_ms IS NOT NULL")
    op.create_index(f"{requests}_expiring", requests, ["expires_ms"], sqlite_where=expiring, postgresql_where=expiring)
    op.create_table(
        keys := "turnlog_openai_keys",
        sa.Column("key_hash", sa.Text, primary_key=True),
        sa.Column("created_us", sa.BigInteger, primary_key=True),
        sa.Column("turn_id", sa.Text, primary_key=True),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Index(f"{keys}_by_thread", "thread_key"),
        sqlite_with_rowid=False,
    )


def _add_amounts() -> None:
    op.create_table(
        "turnlog_amounts",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("call_id", "total_key")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("org_id", "user_id")),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("turn_id", "tool", "amount")),
        sa.Column("time_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_amounts_by_org", "turnlog_amounts", ["org_id", "total_key", "time_ms", "tool", "amount"])
    op.create_index("turnlog_amounts_by_user", "turnlog_amounts", ["org_id", "user_id", "total_key", "time_ms"])
    op.create_index("turnlog_amounts_by_thread", "turnlog_amounts", ["thread_key", "total_key", "turn_id"])
    op.create_table(
        "turnlog_amount_sums",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("org_id", "user_id", "total_key")),
        sa.Column("minute_ms", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("tool", "removed_call_id")),
        sa.Column("amount", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )


def _add_checks() -> None:
    op.add_column("turnlog_claims", sa.Column("running_ms", sa.BigInteger))
    op.add_column("turnlog_claims", sa.Column("check_ms", sa.BigInteger))
    op.add_column("turnlog_claims", sa.Column("checks", sa.BigInteger, nullable=False, server_default="0"))
    due = sa.text("check_ms IS NOT NULL")
    op.create_index("turnlog_claims_to_check", "turnlog_claims", ["check_ms"], sqlite_where=due, postgresql_where=due)


def _add_create_keys() -> None:
    op.create_table(
        "turnlog_create_keys",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("org_id", "user_id", "key_hash")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("request_hash", "resource_id")),
        sqlite_with_rowid=False,
    )


def _add_deleted_calls() -> None:
    """Earlier deletions left only missing thread keys. Those threads may have been anyone's, and in use until now."""
    op.create_table(
        "turnlog_deleted_calls",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("org_id", "user_id")),
        *(sa.Column(name, sa.BigInteger, primary_key=True) for name in ("day", "thread_key")),
        sa.Column("turn_id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("from_ms", "until_ms")),
        sqlite_with_rowid=False,
    )
    connection = op.get_bind()
    key, created_ms = connection.execute(_BEFORE_FIRST_MISSING_KEY).first() or (0, 0)
    if key < (connection.scalar(sa.text(_LAST_THREAD_KEY[connection.dialect.name])) or 0):
        connection.execute(_ADD_DELETED_CALLS, {"from_ms": created_ms, "until_ms": time.time_ns() // 1_000_000})


def _add_copies() -> None:
    op.create_table(
        "turnlog_copies",
        sa.Column("thread_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("source_key", sa.BigInteger),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
    )
    where, columns = sa.text("substr(title, length(title)) = ')'"), ["org_id", "user_id", "title"]
    op.create_index(
        "turnlog_threads_by_fork_title", "turnlog_threads", columns, sqlite_where=where, postgresql_where=where
    )


def _prepare_erasures() -> None:
    op.create_table(
        "turnlog_user_erasures",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("pseudonym", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    for name, table, column, where in (
        ("turnlog_threads_by_lineage", "turnlog_threads", "lineage", sa.text("lineage IS NOT NULL")),
        ("turnlog_turns_first", "turnlog_turns", "created_ms", sa.text("parent_turn_id IS NULL")),
    ):
        op.create_index(name, table, [column], sqlite_where=where, postgresql_where=where)


def _index_counts_by_tool() -> None:
    op.drop_index("turnlog_counts_by_user")
    for name, owner in ("turnlog_counts_by_tool", ["org_id"]), ("turnlog_counts_by_user", ["org_id", "user_id"]):
        op.create_index(name, "turnlog_counts", [*owner, "effect", "tool", "time_ms"])


def _cover_unfinished_turns() -> None:
    for name, columns, where in (
        ("turnlog_turns_unfinished", ["first_seq", "end_seq"], sa.text("end_seq IS NULL")),
        ("turnlog_turns_moving", ["end_seq", "status"], sa.text("end_seq IS NULL AND status != 'waiting'")),
    ):
        op.drop_index(name)
        op.create_index(name, "turnlog_turns", ["thread_key", *columns], sqlite_where=where, postgresql_where=where)


def _add_daily_usage() -> None:
    """The sums start empty. Servers fill them in the background, and until then reports read the charges."""
    op.add_column("turnlog_charges", sa.Column("summed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index(
        "turnlog_charges_unsummed",
        "turnlog_charges",
        ["org_id", "time_ms"],
        sqlite_where=sa.text("summed = 0"),
        postgresql_where=sa.text("NOT summed"),
    )
    calls = ("calls", "priced_calls", "unpriced_calls", "estimated_calls")
    used = ("cost_nano_usd", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
    op.create_table(
        "turnlog_daily_usage",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("user_id", "kind", "name")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in (*calls, *used)),
        sqlite_with_rowid=False,
    )


def _order_shares() -> None:
    op.add_column("turnlog_shares", sa.Column("updated_ms", sa.BigInteger, nullable=False, server_default="0"))
    op.execute(
        "UPDATE turnlog_shares SET updated_ms = "
        "coalesce((SELECT updated_ms FROM turnlog_threads t WHERE t.thread_key = turnlog_shares.thread_key), 0)"
    )
    op.drop_index("turnlog_shares_by_reader")
    op.create_index("turnlog_shares_by_reader", "turnlog_shares", ["org_id", "reader_id", "updated_ms", "thread_key"])


def _add_follow_ups() -> None:
    op.add_column("turnlog_schedules", sa.Column("thread_key", sa.BigInteger))
    for name in ("key_hash", "origin_turn_id", "root_turn_id", "parent_id"):
        op.add_column("turnlog_schedules", sa.Column(name, sa.Text))
    op.add_column("turnlog_schedules", sa.Column("depth", sa.Integer, nullable=False, server_default="0"))
    op.create_index("turnlog_schedules_by_thread", "turnlog_schedules", ["thread_key"])


def _add_search_index() -> None:
    """The index starts empty. Servers fill it in the background, and until then search the pending chats' logs."""
    for name in ("search_seq", "search_offset"):
        op.add_column("turnlog_threads", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("turnlog_threads", sa.Column("search_pending", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE turnlog_threads SET search_pending = true WHERE thread_class = 'chat'")
    op.create_index(
        "turnlog_threads_search_pending",
        "turnlog_threads",
        ["org_id", "user_id", "updated_ms", "thread_key"],
        sqlite_where=sa.text("search_pending = 1"),
        postgresql_where=sa.text("search_pending"),
    )
    op.create_table(
        "turnlog_search_terms",
        sa.Column("row_key", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
    )
    op.create_index("turnlog_search_terms_by_thread", "turnlog_search_terms", ["thread_key", "row_key"])
    for statement in _FULL_TEXT_INDEX[op.get_bind().dialect.name]:
        op.execute(statement)


def _backfill(connection: sa.Connection) -> None:
    after = {"thread_key": -1, "seq": 0}
    deleted_sources: dict[tuple[str, ...], int] = {}
    last_with_source = None
    while rows := connection.execute(_NEXT_EVENTS, after).all():
        checksums = []
        for row in rows:
            after = {"thread_key": row.thread_key, "seq": row.seq}
            checksum, source_id = _examine(row)
            checksums.append(after | {"checksum": checksum})
            if source_id:
                _set_lineage(connection, row.thread_key, source_id, deleted_sources)
            if row.type == "user_message" and checksum != DAMAGED and row.thread_key != last_with_source:
                last_with_source = row.thread_key
                _set_source(connection, row)
        connection.execute(_SET_CHECKSUM, checksums)


def _store_western_texts(connection: sa.Connection, versions: sa.Table) -> None:
    """The last release read a file as Windows-1252 if most of its non-ASCII bytes were not UTF-8. Keep that text."""
    after = ""
    while row := connection.execute(_NEXT_TEXT, {"after": after}).first():
        after, content = row
        if not isinstance(content, bytes) or b"\0" in content[:4] or content.startswith((b"\xff\xfe", b"\xfe\xff")):
            continue
        as_utf_8 = content.decode(errors="replace").lstrip("\ufeff")
        if 2 * as_utf_8.count("\ufffd") > len(as_utf_8) - len(as_utf_8.encode("ascii", "ignore")):
            text = content.decode("cp1252", "replace").replace("\r\n", "\n").replace("\r", "\n").encode()
            digest = sha256(b"text/plain None None " + text).hexdigest()
            connection.execute(
                versions.insert(), {"attachment_id": after, "media_type": "text/plain", "hash": digest, "content": text}
            )


def _set_source(connection: sa.Connection, first_message: sa.Row[Any]) -> None:
    _, private = _parts_of(first_message)
    match json.loads(private or "{}"):
        case {"command": {"source": str(source)}} if source != "chat":
            connection.execute(_SET_SOURCE, {"thread_key": first_message.thread_key, "source": source})


def _parts_of(row: sa.Row[Any]) -> list[bytes]:
    return [part if part[:1] in b"{" else zlib.decompress(part) for part in (row.body, row.private or b"")]


def _examine(row: sa.Row[Any]) -> tuple[int, str | None]:
    """The event's checksum, and the thread that it says was forked. What is visibly damaged gets no valid checksum."""
    try:
        body, private = _parts_of(row)
        event, _ = json.loads(body.decode()), json.loads(private.decode() or "{}")
        if (event["seq"], event["turn_id"], event["type"]) != (row.seq, row.turn_id, row.type):
            return DAMAGED, None
        source_id = event["data"]["from_thread_id"] if row.type == "thread_forked" else None
    except (zlib.error, ValueError, LookupError, TypeError):
        return DAMAGED, None
    place = f"{row.thread_key} {row.seq} {row.turn_id} {row.type} {row.overflow_id} {len(body)}"
    return zlib.crc32(private, zlib.crc32(body, zlib.crc32(place.encode()))), source_id


def _set_lineage(
    connection: sa.Connection, thread_key: int, source_id: str, deleted_sources: dict[tuple[str, ...], int]
) -> None:
    """Forks of one deleted thread share the key of the first of them."""
    if owner := connection.execute(_FORK, {"thread_key": thread_key}).first():
        lineage = connection.scalar(
            _SOURCE_LINEAGE, owner._asdict() | {"thread_id": source_id, "thread_key": thread_key}
        ) or deleted_sources.setdefault((*owner, source_id), thread_key)
        connection.execute(_SET_LINEAGE, {"thread_key": thread_key, "lineage": lineage})
