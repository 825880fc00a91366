"""Bind keys to the hosts that stored studies send them to, and never reuse an account's id."""

import json
import time

import sqlalchemy as sa
from alembic import op

from study.dialogue.endpoint import host_of

revision = "0007"
down_revision = "0006"

# Each study's latest plan, and any earlier one that somebody is still taking part under. Nobody
# has vouched for the hosts in a draft.
_PLANS_IN_USE = """
    SELECT canonical FROM protocol_versions v
    WHERE v.study_id IN (SELECT id FROM studies WHERE status <> 'draft')
    AND v.study_id NOT IN (SELECT study_id FROM rehearsals) AND (
      v.number = (SELECT max(number) FROM protocol_versions WHERE study_id = v.study_id)
      OR v.id IN (SELECT version_id FROM participants WHERE exit IS NULL AND NOT preview))
"""
_LOG = """
    INSERT INTO study_log (actor, action, detail, at)
    VALUES ('sim2human', 'bound a key', :text, :at)
"""


def upgrade() -> None:
    _add_key_bindings()
    op.add_column(
        "passes", sa.Column("may_reset_until", sa.Double(), server_default="0", nullable=False)
    )
    if op.get_bind().dialect.name == "sqlite":
        never_reused = {"sqlite_autoincrement": True}
        with op.batch_alter_table("researchers", recreate="always", table_kwargs=never_reused):
            pass


def _add_key_bindings() -> None:
    table = op.create_table(
        "key_bindings",
        sa.Column("variable", sa.Text(), primary_key=True),
        sa.Column("host", sa.Text(), primary_key=True),
    )
    db, found = op.get_bind(), set()
    for plan in map(json.loads, db.scalars(sa.text(_PLANS_IN_USE)).all()):
        for model in plan["arms"] + (plan["panel"]["simulators"] if plan["panel"] else []):
            if (endpoint := model["endpoint"]) and endpoint["api_key_env"]:
                found.add((endpoint["api_key_env"], host_of(endpoint["url"])))
    for variable, host in sorted(found):
        op.bulk_insert(table, [{"variable": variable, "host": host}])
        text = f"{variable} to {host}, on upgrading, since a study names it"
        db.execute(sa.text(_LOG), {"text": text, "at": time.time()})
