from alembic import context

import app.storage.account_tables
import app.storage.panel_tables
import app.storage.recruiting_tables  # noqa: F401
from app.storage.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
