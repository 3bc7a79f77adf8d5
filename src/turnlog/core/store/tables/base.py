"""What all tables share, and the store's facts about itself."""

from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text

metadata = MetaData()

# Only a column declared INTEGER counts up by itself in SQLite, where it has 64 bits anyway.
SerialKey = BigInteger().with_variant(Integer, "sqlite")

# `oldest_reader`: the oldest schema revision whose release can still run here. `epoch`: the last fence token.
# `store_id`: a random number that tells this store from others in a Temporal namespace.
facts = Table(
    "turnlog_facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
