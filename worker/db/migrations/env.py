"""Alembic's entry point. It uses the connection and transaction that `Database` passes in."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
