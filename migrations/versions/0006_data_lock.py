"""Add the data lock and three columns, and lock each closed study as it stands."""

import json
import time
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_DEVIATION = (
    "The study was closed by sim2human 0.1.0, which showed results without locking the data. They "
    "were locked on upgrading, so they include anything that arrived after the close."
)
_CLOSED = """
    SELECT s.id, v.id, v.canonical FROM studies s JOIN protocol_versions v ON v.study_id = s.id
    WHERE s.status = 'closed' AND s.pilot_of_id IS NULL
      AND s.id NOT IN (SELECT study_id FROM rehearsals)
      AND v.number = (SELECT max(number) FROM protocol_versions WHERE study_id = s.id)
"""
_VISITS = """
    SELECT p.id AS participant_id,
      coalesce(p.exit, CASE
        WHEN p.idle_since > :cutoff OR p.id IN (SELECT participant_id FROM reply_jobs)
        THEN 'in_progress' ELSE 'dropout' END) AS status,
      (SELECT count(*) FROM forms WHERE participant_id = p.id) AS forms,
      (SELECT count(*) FROM events WHERE participant_id = p.id) AS events
    FROM participants p WHERE p.study_id = :study AND NOT p.preview
"""
_RATINGS = "SELECT participant_id, rater_id, answers FROM ratings WHERE answers IS NOT NULL"


def upgrade() -> None:
    op.add_column("participants", sa.Column("unrecognised_at", sa.Double(), nullable=True))
    op.add_column("reply_jobs", sa.Column("failure", sa.Text(), nullable=True))
    op.add_column("protocol_versions", sa.Column("aliases_json", sa.Text(), nullable=True))
    _add_data_locks()


def _add_data_locks() -> None:
    locks = op.create_table(
        "data_locks",
        sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id"), primary_key=True),
        sa.Column(
            "version_id", sa.Integer(), sa.ForeignKey("protocol_versions.id"), nullable=False
        ),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("deviation", sa.Text(), nullable=False),
    )
    visits = op.create_table(
        "locked_visits",
        sa.Column(
            "participant_id", sa.Integer(), sa.ForeignKey("participants.id"), primary_key=True
        ),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("forms", sa.Integer(), nullable=False),
        sa.Column("events", sa.Integer(), nullable=False),
        sa.Column("ratings", sa.JSON(), nullable=False),
    )
    db, now = op.get_bind(), time.time()
    # The time since a server was last up is not the participants' idleness.
    last_up = min(now, db.execute(sa.text("SELECT at FROM heartbeat")).scalar_one() + 30)
    ratings: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for person, rater, answers in db.execute(sa.text(_RATINGS).columns(answers=sa.JSON)):
        ratings[person][str(rater)] = list(answers)
    for study, version, canonical in db.execute(sa.text(_CLOSED)).all():
        cutoff = last_up - 60 * json.loads(canonical)["protocol"]["sample"]["idle_minutes"]
        people = db.execute(sa.text(_VISITS), {"study": study, "cutoff": cutoff}).mappings()
        op.bulk_insert(
            visits, [{**one, "ratings": ratings[one["participant_id"]]} for one in people]
        )
        op.bulk_insert(
            locks, [{"study_id": study, "version_id": version, "at": now, "deviation": _DEVIATION}]
        )
