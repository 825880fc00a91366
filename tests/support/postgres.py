"""A PostgreSQL server in a folder of its own, reached through a socket in that folder."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_initdb():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return debian[-1] if debian else shutil.which("initdb")


class Postgres:
    def __init__(self, *, fsync=False):
        self._options = "" if fsync else "-F"
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if Path(self.folder, "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    @property
    def pid(self):
        return int(Path(self.folder, "data/postmaster.pid").read_text().split()[0])

    def start(self):
        options = f"{self._options} -h '' -k {self.folder}"
        self._run("pg_ctl", "start", "--wait", "-l", f"{self.folder}/log", "-o", options)

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(
            host=self.folder, user="tests", dbname="postgres", autocommit=True
        ) as server:
            server.execute(f"CREATE DATABASE {name}")
        return f"postgresql://tests@/{name}?host={self.folder}"

    def _run(self, program, *arguments):
        command = [Path(find_initdb()).with_name(program), "-D", f"{self.folder}/data", *arguments]
        subprocess.run(
            command, check=True, user=self._user, cwd=self.folder, stdout=subprocess.DEVNULL
        )
