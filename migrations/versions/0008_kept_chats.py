"""Keep a study's chat settings while it has another task."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "kept_chats",
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_kept_chats_study_id")),
        sa.PrimaryKeyConstraint("study_id", name=op.f("pk_kept_chats")),
    )
