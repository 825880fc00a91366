"""Make participants' ids those of any recruiter, and give rehearsals the usual lease."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_PROLIFIC_HOLDS_PLACES = """
    UPDATE studies SET recruiter_holds_places = true WHERE id IN (
        SELECT study_id FROM prolific_listings WHERE prolific_id IS NOT NULL AND NOT forgotten
    )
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
