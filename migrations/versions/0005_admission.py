"""Add the limits on chats, the line for them, and how long each person waited."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    limits = op.create_table(
        "chat_limits",
        sa.Column("server", sa.Text(), nullable=False),
        sa.Column("chats", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("server", name=op.f("pk_chat_limits")),
    )
    op.bulk_insert(limits, [{"server": "local", "chats": 32}])
    op.create_table(
        "seats",
        sa.Column("participant_id", sa.Integer(), nullable=False),
        sa.Column("server", sa.Text(), nullable=False),
        sa.Column("waiting_since", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["participant_id"], ["participants.id"], name=op.f("fk_seats_participant_id")
        ),
        sa.PrimaryKeyConstraint("participant_id", "server", name=op.f("pk_seats")),
    )
    op.add_column(
        "assignments", sa.Column("waiting_seconds", sa.Double(), server_default="0", nullable=False)
    )
