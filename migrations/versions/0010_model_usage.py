"""Record the tokens that a study's models use, its budget, and whether its panel is waiting."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("studies", sa.Column("budget", sa.Double()))
    op.add_column(
        "panel_jobs", sa.Column("waiting", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    counts = ("requests", "prompt_tokens", "reply_tokens", "reasoning_tokens", "estimated")
    op.create_table(
        "model_usage",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("purpose", "role", "name")),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in counts),
        sa.Column("dollars", sa.Double()),
        sa.Column("at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_model_usage_study_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_model_usage")),
    )
    op.create_index(op.f("ix_model_usage_study_id"), "model_usage", ["study_id"])
