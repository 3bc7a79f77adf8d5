"""The tables of artifacts, prompts and attachments."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, Text

from turnlog.core.store.tables.base import metadata

artifacts = Table(
    "turnlog_artifacts",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("artifact_id", Text, primary_key=True),
    Column("deflated", LargeBinary, nullable=False),
)

# Instructions and tool definitions. They may hold personal text, so each is deleted with the last thread that used it.
prompts = Table(
    "turnlog_prompts",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

prompt_uses = Table(
    "turnlog_prompt_uses",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("hash", Text, primary_key=True),
    Index("turnlog_prompt_uses_by_hash", "hash"),
    sqlite_with_rowid=False,
)

# A user's files. Each is deleted with the last thread that used it, or after a day if none did.
attachments = Table(
    "turnlog_attachments",
    metadata,
    Column("attachment_id", Text, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# Separate from the content, so that a change here does not rewrite a large row.
unsent_attachments = Table(
    "turnlog_unsent_attachments",
    metadata,
    Column("attachment_id", Text, primary_key=True),
    Column("uploaded_ms", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

attachment_uses = Table(
    "turnlog_attachment_uses",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("attachment_id", Text, primary_key=True),
    Index("turnlog_attachment_uses_by_id", "attachment_id"),
    sqlite_with_rowid=False,
)
