"""What withdrawal and retention delete must leave the disk, with nobody doing anything more."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import select

from app.rights.erasure import Eraser
from app.storage.tables import Participant, Status
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data
from tests.support.rating import open_rated_study
from tests.support.released_archive import released_database
from tests.support.site import Site, Visitor, wait_until

SECRET = "my neighbour Zephyrine"
UNPAID = protocol_data()["payment"] | {"reward": 0}


def is_on_disk(home):
    # In another process, since closing a file here would drop this process's SQLite locks on it.
    found = subprocess.run(["grep", "-qa", SECRET, *home.glob("sim2human.db*")], check=False)
    return found.returncode == 0


@contextmanager
def connection_to(home):
    """One that stays open, as a dashboard's would, so SQLite never tidies up by itself."""
    with closing(sqlite3.connect(home / "sim2human.db", isolation_level=None)) as connection:
        yield connection


@pytest.mark.parametrize("way", ["withdrawal", "withdrawal and a restart", "retention"])
def test_words_leave_the_files_once_another_connection_stops_reading(site, home, way):
    site.open_study(payment=UNPAID)
    person = site.person().reach_chat().chat(f"I told {SECRET}").hurry()
    site.move(Status.CLOSED)
    with connection_to(home) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM events").fetchall()
        if way == "retention":
            assert sim2human("retention", "--days", 0, "--text", "--yes").status == 0
        else:
            person.post(f"{person.here}/withdraw")
        if "restart" in way:
            site.__exit__()
        assert is_on_disk(home)

        reader.execute("COMMIT")
        if "restart" in way:
            site.__enter__()

        wait_until(lambda: not is_on_disk(home), seconds=20, every=0.1)


def test_the_backup_that_an_upgrade_took_goes_with_the_next_withdrawal(home, tmp_path, stand_in):
    released_database(home)
    with Site(tmp_path, stand_in.url) as site:
        [kept] = (home / "backups").iterdir()
        own = home / "backups/before-upgrading-by-hand.zip"
        assert sim2human("backup", "--out", own).status == 0
        newcomer = site.person(site.link(study="ongoing")).consent()
        newcomer.post(f"{newcomer.here}/withdraw")
        assert Eraser(site.database, site.settings).tend(wait_seconds=5)
        assert sim2human("retention", "--days", 100_000, "--yes").status == 0
        assert kept.exists()
        with site.database.read() as db:
            staying = select(Participant.token).filter_by(withdrawn_at=None, exit="completed")
            token = db.scalar(staying)

        Visitor(site).post(f"/p/{token}/withdraw")

        wait_until(lambda: "deleted a backup" in [action for _, action, _ in site.log()], 20)
        assert list((home / "backups").iterdir()) == [own]


def test_retention_and_fitting_wait_for_the_lock(site):
    open_rated_study(site, payment=UNPAID)
    site.person().reach_chat().chat("Rate this.").hurry()
    site.move(Status.CLOSED)

    retention = sim2human("retention", "--days", 0, "--yes")
    fitting = sim2human("simulator", "states", "study:persuasion", "--control", "dynamic")

    assert ["not locked" in one.stderr for one in (retention, fitting)] == [True, True]
    assert site.researcher().get("/admin/studies/persuasion/simulators").status_code == 409
