"""PostgreSQL as the store's backend. Its driver is an optional extra, and is imported on first use."""

from pathlib import Path

from sqlalchemy import Engine, NullPool, create_engine

from turnlog.core.config.settings import LimitSettings
from turnlog.core.store.feed import Feed, Relay
from turnlog.core.store.schema import URL_VARIABLE, Location
from turnlog.core.store.sql import Database, OnCommit
from turnlog.util.errors import ConfigError, describe_extra


class PostgresBackend:
    def __init__(self, url: str) -> None:
        if not url.startswith(("postgresql://", "postgres://")):
            raise ConfigError(URL_VARIABLE, "must start with postgresql://. Leave it unset for SQLite")
        self.url = url

    def create_engine(self) -> Engine:
        try:
            from turnlog.adapters.postgres import database
        except ImportError:
            raise ConfigError(URL_VARIABLE, f"needs {describe_extra('cluster')}") from None
        database.check_url(self.url)
        return create_engine(
            "postgresql+psycopg://", creator=lambda: database.connect(self.url, autocommit=False), poolclass=NullPool
        )

    def open(self, limits: LimitSettings, on_commit: OnCommit, feed: Feed) -> tuple[Database, Relay]:
        from turnlog.adapters.postgres.database import PostgresDatabase
        from turnlog.adapters.postgres.relay import PostgresRelay

        database = PostgresDatabase(self.url, limits, on_commit)
        return database, PostgresRelay(self.url, database, feed)


def store_location(path: Path, url: str | None) -> Location:
    """The PostgreSQL database at the URL, or with none the SQLite file."""
    return Location(path, PostgresBackend(url) if url else None)
