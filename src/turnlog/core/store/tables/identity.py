"""The tables of organisations, users, tokens, shares, profiles and the audit log."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, Text

from turnlog.core.store.tables.base import SerialKey, metadata

# A new store holds `default`, and its owner among the users.
organisations = Table(
    "turnlog_organisations",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# `host_rights`: the rights that the host application last gave. `identity`: a hash of an issuer and a subject.
# `revision` increases with each change that must end the user's streams.
users = Table(
    "turnlog_users",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("user_id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("host_rights", LargeBinary),
    Column("identity", Text),
    Column("revision", BigInteger, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Index("turnlog_users_by_identity", "org_id", "identity", unique=True),
    sqlite_with_rowid=False,
)

# Bearer tokens, and the web app's sessions. A session's `parent_id` is the token that it was exchanged for, and its
# `ceiling_ms` is that token's expiry.
tokens = Table(
    "turnlog_tokens",
    metadata,
    Column("token_id", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("scopes", LargeBinary),
    Column("parent_id", Text),
    Column("created_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger),
    Column("ceiling_ms", BigInteger),
    Index("turnlog_tokens_by_hash", "secret_hash", unique=True),
    Index("turnlog_tokens_by_user", "org_id", "user_id"),
    sqlite_with_rowid=False,
)

# When each user's latest messages were admitted. Written only if a rate limit is set.
recent_messages = Table(
    "turnlog_recent_messages",
    metadata,
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("time_ms", BigInteger, nullable=False),
    Index("turnlog_recent_messages_by_user", "org_id", "user_id", "time_ms"),
)

# Who may read a thread beside its owner. The `reader_id` is a user of the same organisation, or empty for all of them.
shares = Table(
    "turnlog_shares",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("reader_id", Text, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Index("turnlog_shares_by_reader", "org_id", "reader_id"),
    sqlite_with_rowid=False,
)

# The audit log. It holds no content and outlives threads.
audit = Table(
    "turnlog_audit",
    metadata,
    Column("entry_id", SerialKey, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("time_ms", BigInteger, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", LargeBinary, nullable=False),
    Index("turnlog_audit_by_org", "org_id", "entry_id"),
)

# Profiles that an admin made. Those of the configuration are not here.
profiles = Table(
    "turnlog_profiles",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("settings", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)
