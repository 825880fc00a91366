"""The other side of the load benchmark: oTree in an environment of its own, and its visitors."""

import asyncio
import html
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import aiohttp
import httpx
import psutil

from tests.support.crowd.person import Turn

REQUIREMENTS = ("otree==6.0.15", "aiohttp")
PROJECT = Path(__file__).resolve().parents[1] / "otree_chat"


def install(environment: Path) -> None:
    if not (environment / "bin/otree").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [environment / "bin/pip", "install", "--quiet", *REQUIREMENTS]
        subprocess.run(pip, check=True, stdout=sys.stderr)


@contextmanager
def running(
    environment: Path, folder: Path, model_url: str, people: int, gather_seconds: float
) -> Iterator[tuple[psutil.Process, str]]:
    """Yield its production server, on SQLite, and the link to a new session."""
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    (folder / "_static").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "OTREE_PRODUCTION": "1",
        "MODEL_URL": model_url,
        "GATHER_SECONDS": str(gather_seconds),
    }
    with (folder / "server.log").open("w") as log:
        options = {"cwd": folder, "env": settings, "stdout": log, "stderr": log}
        subprocess.run(["otree", "resetdb", "--noinput"], check=True, **options)
        server = psutil.Popen(["otree", "prodserver", address], **options)
    try:
        yield server, _new_session(f"http://{address}", people)
    finally:
        for process in (*server.children(), server):
            process.kill()
        server.wait()


def lost(folder: Path, people: Sequence["OtreePerson"]) -> int:
    with closing(sqlite3.connect(folder / "db.sqlite3")) as database:
        stored = {text for (text,) in database.execute("SELECT text FROM chat_message")}
    return sum(text not in stored for person in people for text in person.shown)


class OtreePerson:
    def __init__(self, http: aiohttp.ClientSession, link: str, number: int) -> None:
        self.http, self.link, self.number = http, link, number
        self.turns: list[Turn] = []
        self.shown: list[str] = []

    async def enter(self) -> None:
        async with self.http.get(self.link) as response:
            self.page = response.url
        await self._submit({"consent": "True"})
        chat = await self._submit({"partner": "An AI system"})
        path = re.findall(r'id="otree-live" data-socket-url="(.*?)"', chat)[0]
        self.socket = await self.http.ws_connect(f"{self.page.origin()}{html.unescape(path)}")
        await self._exchange(Turn("", 0))

    async def say(self) -> None:
        turn = Turn(f"Message {len(self.turns)} from {self.number}. Why?", time.perf_counter())
        self.turns.append(turn)
        await self._exchange(turn)
        self.shown.append(turn.text)

    async def finish(self) -> None:
        await self.socket.close()
        for form in ({}, {"amount": "1"}, {"naturalness": "4"}):
            await self._submit(form)
        assert "OutOfRange" in self.page.path, self.page

    async def _exchange(self, turn: Turn) -> None:
        await self.socket.send_json({"text": turn.text})
        async with asyncio.timeout(300):
            while "done" not in (
                said := json.loads(await self.socket.receive_str())["live_method_payload"]
            ):
                turn.hear(said["append"])
        self.shown.append(said["done"])

    async def _submit(self, form: dict[str, str]) -> str:
        async with self.http.post(self.page, data=form, raise_for_status=True) as response:
            self.page = response.url
            return await response.text()


def _new_session(origin: str, people: int) -> str:
    wanted = {"session_config_name": "chat", "num_participants": people}
    for _ in range(300):
        with suppress(httpx.ConnectError):
            answer = httpx.post(f"{origin}/api/sessions", json=wanted, timeout=120)
            return str(answer.raise_for_status().json()["session_wide_url"])
        time.sleep(0.1)
    sys.exit("oTree did not start.")
