import os
import shutil

import pytest

from app.settings import Settings
from app.storage.opening import open_database
from tests.support.needs import require
from tests.support.postgres import Postgres, find_initdb
from tests.support.site import Site


@pytest.fixture(scope="session")
def postgres():
    require(find_initdb(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request, home, monkeypatch):
    """Run the test once on each kind of database."""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("SIM2HUMAN_DATABASE_URL", url)
    return request.param


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    with open_database(Settings(home=folder, database_url=None)):
        return folder / "sim2human.db"


@pytest.fixture
def site(home, stand_in, tmp_path, empty_database):
    if "SIM2HUMAN_DATABASE_URL" not in os.environ and not (home / empty_database.name).exists():
        shutil.copy(empty_database, home)
    with Site(tmp_path, stand_in.url) as running:
        yield running
