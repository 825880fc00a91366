import json
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
from sqlalchemy import select

from app.settings import Settings
from app.storage import schema
from app.storage.base import Base
from app.storage.opening import open_database
from app.storage.tables import LogEntry, Rating, Status
from tests.support.cli import sim2human
from tests.support.rating import add_raters, open_rated_study
from tests.support.released_archive import released_database
from tests.support.site import Site, wait_until
from tests.support.transcripts import a_fit, planted

CHANGED_BY_RESTORING = ("heartbeat", "passes", "studies", "study_log")


def dump(database):
    with database.read() as db:
        return {
            name: db.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in Base.metadata.tables.items()
            if name not in CHANGED_BY_RESTORING
        }


def requests_stored(site):
    return sum(row.requests for row in dump(site.database)["model_usage"])


def move_house(monkeypatch, tmp_path, url=""):
    monkeypatch.setenv("SIM2HUMAN_HOME", str(tmp_path / "new home"))
    monkeypatch.setenv("SIM2HUMAN_DATABASE_URL", url)


def succeed(*arguments):
    result = sim2human(*arguments)
    assert result.status == 0, result.stderr
    return result.stdout


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_a_study_carries_on_from_its_backup_on_either_database(
    site, stand_in, postgres, target, tmp_path, monkeypatch
):
    open_rated_study(site, chats=1)
    add_raters(site, 1)
    with site.database.write() as db:
        db.add(Rating(participant_id=1, rater_id=1))
    person = site.person().reach_chat().chat('Ça "va"? 🙂 \\u0000')
    researcher, file = site.researcher(), tmp_path / "a folder/backup.zip"
    # Tokens are stored on a timer.
    wait_until(lambda: requests_stored(site) == len(stand_in.bodies))
    succeed("backup", "--out", file)
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o600, [file])

    move_house(monkeypatch, tmp_path, postgres.new_database() if target == "postgresql" else "")
    assert "persuasion: paused" in succeed("restore", file)

    with Site(tmp_path, stand_in.url) as restored:
        assert dump(restored.database) == dump(site.database)
        with restored.database.read() as db:
            assert db.scalar(select(Rating.id).where(Rating.answers.is_(None)))
        researcher.site = restored
        assert researcher.get("/admin").url.path == "/admin/sign-in"
        again = restored.person(person.link)
        assert again.messages == person.messages
        assert again.hurry().code == person.hurry().code
        restored.move(Status.OPEN)
        restored.person().reach_chat()
        assert [slot for slot, _, _ in restored.assignments()] == [0, 1, 2]


def test_a_backup_brings_the_weights_that_its_studies_serve(site, tmp_path, monkeypatch):
    assert sim2human("study", "create", "persuasion").status == 0
    names = site.settings.model_store.names()
    succeed("backup", "--out", tmp_path / "backup.zip")

    move_house(monkeypatch, tmp_path)
    succeed("restore", tmp_path / "backup.zip")

    store = Settings().model_store
    assert len(names) >= 4
    assert [store.get(name).name for name in store.names()] == names


@pytest.mark.usefixtures("each_database")
def test_nothing_is_overwritten(site, tmp_path):
    site.open_study()
    succeed("backup", "--out", file := tmp_path / "backup.zip")
    site.person().reach_chat()
    saved, rows = file.read_bytes(), dump(site.database)

    assert "already exists" in sim2human("backup", "--out", file).stderr
    assert "already has studies" in sim2human("restore", file).stderr
    assert (file.read_bytes(), dump(site.database), site.status()) == (saved, rows, "open")


def test_a_backup_of_a_database_that_was_never_used_is_refused(each_database, home, tmp_path):
    (home / "sim2human.db").touch()

    told = sim2human("backup", "--out", tmp_path / "backup.zip").stderr

    assert "There is no sim2human database" in told
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_not_a_whole_backup_restores_nothing(site, tmp_path, monkeypatch):
    site.open_study()
    succeed("backup", "--out", good := tmp_path / "backup.zip")
    whole, middle = good.read_bytes(), good.stat().st_size // 2
    with zipfile.ZipFile(good) as archive:
        archive.extractall(tmp_path / "open")
    with closing(sqlite3.connect(tmp_path / "open/sim2human.db")) as rows, rows:
        rows.execute("UPDATE alembic_version SET version_num = '9999'")

    def zipped(manifest, rows):
        with zipfile.ZipFile(path := tmp_path / "other.zip", "w") as archive:
            archive.writestr("backup.json", json.dumps(manifest))
            archive.writestr("sim2human.db", rows)
        return path.read_bytes()

    usual = {"format": 1, "taken_at": 0}
    cases = [
        ("is damaged", b""),
        ("is damaged", whole[:middle]),
        ("is damaged", whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]),
        ("is damaged", zipped([], b"")),
        ("is damaged", zipped(usual, b"")),
        ("not a database", zipped(usual, b"words" * 1000)),
        ("newer sim2human", zipped({"format": 2}, b"")),
        ("newer sim2human", zipped(usual, (tmp_path / "open/sim2human.db").read_bytes())),
    ]
    move_house(monkeypatch, tmp_path)
    for message, content in cases:
        (bad := tmp_path / "bad.zip").write_bytes(content)
        assert message in sim2human("restore", bad).stderr
    assert "No such file" in sim2human("restore", tmp_path / "missing.zip").stderr

    succeed("restore", good)


def test_an_upgrade_of_sqlite_comes_after_a_backup_that_restores(home, tmp_path, monkeypatch):
    released_database(home)
    succeed("backup", "--out", tmp_path / "by hand.zip")
    with open_database(Settings(), migrate=False) as database, database.snapshot() as connection:
        assert schema.revision_of(connection) == "0005"

    for _ in range(2):
        with open_database(Settings()) as database:
            rows = dump(database)

    [kept] = (home / "backups").iterdir()
    assert kept.name.startswith("before-upgrading-0005-")
    move_house(monkeypatch, tmp_path)
    succeed("restore", kept)
    with open_database(Settings()) as database:
        restored = dump(database)
    for name in ("protocol_versions", "participants", "assignments", "forms", "events"):
        assert restored[name] == rows[name] != []


def test_a_backup_brings_fitted_simulators_and_replaces_none(site, home, tmp_path, monkeypatch):
    planted(original := home / "simulators/persuasion.dynamic", a_fit())
    (original / "comparison").mkdir()
    (original / "comparison/likeness.json").write_text("{}")
    succeed("backup", "--out", file := tmp_path / "backup.zip")
    move_house(monkeypatch, tmp_path)
    planted(own := Settings().simulators / original.name, a_fit())

    assert "another simulator named" in sim2human("restore", file).stderr
    shutil.rmtree(own)
    succeed("restore", file)

    assert files_in(own) == files_in(original)


def files_in(folder):
    return {one.relative_to(folder): one.read_bytes() for one in folder.rglob("*.*")}


@pytest.mark.usefixtures("each_database")
def test_a_backup_is_logged_and_so_noted_in_each_study_that_is_collecting_data(site, tmp_path):
    site.open_study()
    site.draft_study(name="draft")

    succeed("backup", "--out", tmp_path / "nightly.zip")

    with site.database.read() as db:
        entries = db.scalars(select(LogEntry).filter_by(actor="command line").order_by(LogEntry.id))
        assert [(one.study and one.study.name, one.action, one.detail) for one in entries] == [
            (None, "took a backup", "nightly.zip"),
            ("persuasion", "backed up before the data were locked", ""),
        ]


# Runs the command line, and waits for ever once it has a whole copy of the database.
STALLED = """
import sys, time
from app.cli.main import run
from app.studies import restoring
from app.storage import backups

backups.os.fsync = restoring.copy_rows = lambda *_: (print(flush=True), time.sleep(600))
run()
"""


@pytest.mark.parametrize("command", ["backup", "restore"])
def test_the_copy_that_a_killed_command_left_is_removed(home, tmp_path, monkeypatch, command):
    def copies():
        return {one.resolve() for at in (home, tmp_path) for one in at.rglob(".*/sim2human.db")}

    released_database(home)
    arguments = ["backup", "--out", tmp_path / "another disk/backup.zip"]
    if command == "restore":
        succeed(*arguments)
        move_house(monkeypatch, tmp_path)
        arguments = ["restore", arguments[-1]]
    program = [sys.executable, "-c", STALLED, *arguments]
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            succeed("retention", "--days", 100_000)
            assert len(copies()) == 1
        finally:
            process.kill()

    succeed("retention", "--days", 100_000)

    assert copies() == set()
