"""The tables of installed skills."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, Table, Text

from turnlog.core.store.tables.base import metadata

# An installed skill, and its newest revision.
skills = Table(
    "turnlog_skills",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("enabled", Boolean, nullable=False),
    sqlite_with_rowid=False,
)
# `skill` is the parsed SKILL.md. `files` has the hash and size of each other file, by path.
skill_revisions = Table(
    "turnlog_skill_revisions",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("user_id", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("skill", LargeBinary, nullable=False),
    Column("files", LargeBinary, nullable=False),
)
# Each file is stored once, however many revisions of its skill contain it.
skill_contents = Table(
    "turnlog_skill_contents",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("hash", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
disabled_folder_skills = Table(
    "turnlog_disabled_folder_skills",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    sqlite_with_rowid=False,
)
# The stamp is replaced at each change to an organisation's skills, which invalidates cached catalogs.
skill_stamps = Table(
    "turnlog_skill_stamps",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("stamp", Text, nullable=False),
    sqlite_with_rowid=False,
)
