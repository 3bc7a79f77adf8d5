"""The metadata and helpers that all tables share, and the table of facts about the store."""

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

# SQLite auto-increments only a column that is declared INTEGER, which has 64 bits there.
SerialKey = BigInteger().with_variant(Integer, "sqlite")

# `oldest_reader`: the oldest schema revision whose release can still run here. `epoch`: the last fencing token.
# `store_id`: a random number that distinguishes this store from others in a Temporal namespace.
facts = Table(
    "turnlog_facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))
