"""Alembic's entry point. `turnlog.core.store.schema` hands it a connection that is already in a transaction."""

from alembic import context

from turnlog.core.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
