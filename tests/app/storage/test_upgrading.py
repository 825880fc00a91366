"""A database that version 0.1.0 wrote, brought up to date on each kind of database."""

from contextlib import closing

import pytest
from sqlalchemy import URL, make_url, select, text

from app.settings import Settings
from app.storage import schema
from app.storage.backups import copy_rows, tables_of
from app.storage.database import Database
from app.storage.opening import open_database
from tests.support.released_archive import released_database

IDS = ("prolific_pid", "prolific_study", "prolific_submission")
# The archive's people all came from Prolific. This is how 0.1.0 stored the other kinds.
OTHER_KINDS = (
    """UPDATE participants SET invited = true, prolific_pid = 'link-1', prolific_study = 'link'
    WHERE id = 1""",
    "INSERT INTO invitations (study_id, token, participant_id) VALUES (1, 'a', 1)",
    """UPDATE participants SET preview = true, prolific_pid = 'console-0123456789abcdef',
    prolific_study = 'preview', prolific_submission = 'preview' WHERE id = 2""",
    """UPDATE participants SET prolific_pid = pseudonym, prolific_study = '',
    prolific_submission = '' WHERE id = 3""",
)
LISTED_ON_PROLIFIC = """
    INSERT INTO prolific_listings (
        study_id, prolific_id, exclusions, creating_until, status, link, signed, places,
        reward_cents, checked_at, check_due_at, forgotten
    ) VALUES (2, 'abc', '{}', 0, 'ACTIVE', '', false, 8, 200, 0, 0, false)
"""


def rows_of(database):
    with database.snapshot() as connection:
        return {
            table.name: [
                dict(row)
                for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()
            ]
            for table in tables_of(connection)
        }


@pytest.fixture
def before(each_database, home):
    """Put the old database where the settings point, and return its rows."""
    with closing(Database(URL.create("sqlite", database=str(released_database(home))))) as old:
        with old.transaction() as connection:
            for statement in (*OTHER_KINDS, LISTED_ON_PROLIFIC):
                connection.execute(text(statement))
        if each_database == "postgresql":
            url = make_url(Settings().database_url).set(drivername="postgresql+psycopg")
            with (
                closing(Database(url)) as copy,
                old.snapshot() as source,
                copy.changing_schema() as target,
            ):
                schema.upgrade(target, schema.revision_of(source))
                copy_rows(source, target)
        return rows_of(old)


def test_every_row_is_kept_and_only_made_up_prolific_ids_are_cleared(before):
    with open_database(Settings()) as database:
        after = rows_of(database)

    assert len(before["participants"]) == 13
    assert [study["recruiter_holds_places"] for study in after["studies"]] == [False, True]
    for person in before["participants"]:
        del person["invited"]
        person["recruiter"] = "links" if person["id"] == 1 else "prolific"
        if person["id"] <= 3:
            person.update(dict.fromkeys(IDS))
    for table, rows in before.items():
        for old, new in zip(rows, after[table], strict=True):
            assert {column: new[column] for column in old} == old, table
