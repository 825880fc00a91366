"""Add the panel's episodes and its job, runs' records, and each assignment's checkpoint."""

import sqlalchemy as sa
from alembic import op

from study.common.errors import UserError

revision = "0004"
down_revision = "0003"


def _of_a_study(table: str) -> tuple[sa.Column[int], sa.ForeignKeyConstraint]:
    return (
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f(f"fk_{table}_study_id")),
    )


def upgrade() -> None:
    # Its plans have another shape, and converting them would change their registered hashes.
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM protocol_versions")):
        raise UserError(
            "This database was made before sim2human's first release, and has been left as it is. "
            "Export its studies with the checkout that made it, and use a new SIM2HUMAN_HOME (and "
            "a new SIM2HUMAN_DATABASE_URL, if you set one)."
        )
    op.create_table(
        "panel_episodes",
        sa.Column("id", sa.Integer(), nullable=False),
        *_of_a_study("panel_episodes"),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("episode", sa.JSON(), nullable=False),
        sa.Column("outcomes", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("arm_model", sa.Text(), nullable=True),
        sa.Column("simulator_model", sa.Text(), nullable=True),
        sa.Column("post_hoc", sa.Boolean(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_panel_episodes")),
        sa.UniqueConstraint(
            "study_id", "key", "attempt", name=op.f("uq_panel_episodes_study_id_key_attempt")
        ),
    )
    op.create_table(
        "panel_jobs",
        *_of_a_study("panel_jobs"),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("schedule_sha256", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("lease_until", sa.Double(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("culprit", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("study_id", name=op.f("pk_panel_jobs")),
    )
    op.create_table(
        "kept_runs",
        *_of_a_study("kept_runs"),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("study_id", "sha256", name=op.f("pk_kept_runs")),
    )
    op.add_column(
        "assignments", sa.Column("checkpoint", sa.Integer(), server_default="0", nullable=False)
    )
