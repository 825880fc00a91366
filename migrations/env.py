from alembic import context

# Importing a table's module adds it to the metadata.
from app.storage import account_tables, panel_tables, recruiting_tables, tables  # noqa: F401
from app.storage.base import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
