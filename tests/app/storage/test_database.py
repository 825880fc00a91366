import pytest
from alembic.autogenerate import compare_metadata
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from sqlalchemy import URL, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from app.settings import Settings
from app.storage import database as storage
from app.storage import schema
from app.storage.base import Base
from app.storage.database import Database
from app.storage.opening import open_database
from study.common.errors import UserError


def open_and_close(settings):
    with open_database(settings):
        pass


@pytest.mark.usefixtures("each_database")
def test_the_migrations_build_the_schema_that_the_code_expects():
    with open_database(Settings()) as database, database.read() as db:
        assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []


@pytest.mark.usefixtures("each_database")
def test_a_database_from_a_newer_version_is_refused():
    with open_database(Settings()) as database, database.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(UserError, match="newer sim2human"):
        open_and_close(Settings())


def test_a_database_with_plans_from_before_the_first_release_is_refused_untouched(tmp_path):
    path = tmp_path / "old.db"
    old = Database(URL.create("sqlite", database=str(path)))
    with old.changing_schema() as connection:
        schema.upgrade(connection, "0002")
        for table in ("studies", "protocol_versions"):
            columns = connection.exec_driver_sql(f"PRAGMA table_info({table})").all()
            values = ", ".join("1" if one.notnull else "NULL" for one in columns)
            connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({values})")
    old.close()
    before = path.read_bytes()

    with pytest.raises(UserError, match=r"first release.*new SIM2HUMAN_HOME"):
        open_and_close(Settings(database_url=f"sqlite:///{path}"))

    assert path.read_bytes() == before


def test_sqlite_syncs_every_commit():
    with open_database(Settings()) as database, database.write() as db:
        assert db.scalar(text("PRAGMA journal_mode")) == "wal"
        assert db.scalar(text("PRAGMA synchronous")) == 2


@pytest.mark.parametrize(
    "url",
    ["nonsense", "mysql://u:hunter2@h/d", "sqlite://", "postgresql://u:hunter2@/d?host=/nowhere"],
)
def test_a_bad_address_is_explained_without_its_password(url):
    with pytest.raises(UserError, match="SIM2HUMAN_DATABASE_URL") as refusal:
        open_and_close(Settings(database_url=url))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.usefixtures("each_database")
def test_a_migration_can_alter_a_table_that_records_refer_to(site):
    site.open_study()
    site.person().reach_chat()

    with site.database.changing_schema() as connection:
        operations = Operations(MigrationContext.configure(connection))
        with operations.batch_alter_table("participants") as table:
            table.alter_column("prolific_pid", nullable=True)

    assert len(site.rows()) == 1
    with pytest.raises(IntegrityError), site.database.write() as db:
        db.execute(text("DELETE FROM participants"))


def test_postgresql_frees_a_frozen_workers_locks_and_never_commits_lazily(postgres, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c synchronous_commit=off")
    monkeypatch.setattr(
        storage, "_GIVE_UP_WHEN_IDLE", storage._GIVE_UP_WHEN_IDLE.replace("30s", "1s")
    )
    with open_database(Settings(database_url=postgres.new_database())) as database:
        with pytest.raises(DBAPIError), database.write() as frozen:  # noqa: PT012
            frozen.execute(text("UPDATE heartbeat SET at = 1"))
            with database.write() as other:
                other.execute(text("UPDATE heartbeat SET at = 2"))

        with database.read() as db:
            assert db.scalar(text("SELECT at FROM heartbeat")) == 2
            assert db.scalar(text("SHOW synchronous_commit")) == "on"
            assert db.scalar(text("SHOW lock_timeout")) == "10s"
