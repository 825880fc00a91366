import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.app.site import Site
from tests.needs import require


@pytest.fixture(scope="session")
def postgres():
    """Yield the folder of the socket of a PostgreSQL server that lives as long as the tests."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(require(debian[-1] if debian else shutil.which("initdb"), "PostgreSQL")).parent
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", f"-F -h '' -k {folder}")
        yield folder
        run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request, home, monkeypatch):
    """Run the test once on each kind of database."""
    if request.param == "postgresql":
        folder, name = request.getfixturevalue("postgres"), f"test_{secrets.token_hex(6)}"
        with psycopg.connect(
            host=folder, user="tests", dbname="postgres", autocommit=True
        ) as server:
            server.execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("SIM2HUMAN_DATABASE_URL", f"postgresql://tests@/{name}?host={folder}")


@pytest.fixture
def site(home, stand_in, tmp_path):
    with Site(tmp_path, stand_in.url) as running:
        yield running
