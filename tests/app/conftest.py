import pytest

from tests.app.site import Site
from tests.needs import require
from tests.postgres import Postgres, find_initdb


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


@pytest.fixture
def site(home, stand_in, tmp_path):
    with Site(tmp_path, stand_in.url) as running:
        yield running
