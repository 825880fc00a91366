"""Record who recruited each participant and who holds the places, and lease rehearsals."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_PROLIFIC_HOLDS_PLACES = """
    UPDATE studies SET recruiter_holds_places = true WHERE id IN (
        SELECT study_id FROM prolific_listings WHERE prolific_id IS NOT NULL AND NOT forgotten
    )
"""
# One-use links, the console's previews and retention each put made-up values in these columns.
_CLEAR_MADE_UP_IDS = """
    UPDATE participants SET prolific_pid = NULL, prolific_study = NULL, prolific_submission = NULL
    WHERE recruiter = 'links' OR prolific_submission = ''
        OR (preview AND prolific_study = 'preview' AND prolific_pid LIKE 'console-%')
"""


def upgrade() -> None:
    op.add_column("rehearsals", sa.Column("worker", sa.Text(), server_default="", nullable=False))
    op.add_column(
        "studies",
        sa.Column(
            "recruiter_holds_places", sa.Boolean(), server_default=sa.false(), nullable=False
        ),
    )
    op.execute(_PROLIFIC_HOLDS_PLACES)

    op.add_column("participants", sa.Column("recruiter", sa.Text()))
    op.execute(
        "UPDATE participants SET recruiter = CASE WHEN invited THEN 'links' ELSE 'prolific' END"
    )
    with op.batch_alter_table("participants") as table:
        table.drop_column("invited")
        table.alter_column("recruiter", existing_type=sa.Text(), nullable=False)
        for name in ("prolific_pid", "prolific_study", "prolific_submission"):
            table.alter_column(name, existing_type=sa.Text(), nullable=True)
    op.execute(_CLEAR_MADE_UP_IDS)
