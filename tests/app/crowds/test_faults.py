"""A crowd takes the study while its parts fail. TEST_CROWD=320 runs it at full size."""

import asyncio
import json
import os
import random
import sys
from collections import Counter
from contextlib import ExitStack

import pytest
import uvloop
from sqlalchemy import select

from app.storage.tables import Participant, Status
from app.studies import lifecycle
from app.studies.chat_limits import set_limit
from study.dialogue.episode import AGENT, spoken
from tests.support.cli import sim2human
from tests.support.crowd.model import FAULTS, CrowdModel
from tests.support.crowd.person import CrowdPerson, browser
from tests.support.crowd.served import Served
from tests.support.needs import require
from tests.support.postgres import Postgres, find_initdb
from tests.support.protocols import ARMS
from tests.support.site import read_csv

SIZE, TURNS = int(os.environ.get("TEST_CROWD", "20")), 5
# Two forms, the turns, and two more forms.
STEPS = TURNS + 4


async def take_part(origin, number, people, trouble):
    async with browser() as http:
        people.append(person := CrowdPerson(http, origin, number))
        person.drops_out = number % 10 == 9
        await asyncio.sleep(person.rng.uniform(0, 3))
        await person.enter()
        for _ in range(person.rng.randrange(TURNS) if person.drops_out else TURNS):
            await asyncio.sleep(person.rng.uniform(0, 1))
            if person.step == "chat":
                await person.say()
        if number % 10 == 0:
            # So that some are still there for the last fault, however slow the machine.
            await asyncio.wait([trouble])
            await person.say()
        if not person.drops_out:
            await person.finish()
        elif person.step == "chat":
            # They close the tab in the middle of a reply.
            last_words = asyncio.create_task(person.say())
            await asyncio.sleep(0.3)
            last_words.cancel()
            await asyncio.gather(last_words, return_exceptions=True)


async def make_trouble(served, postgres, people, backup):
    rng = random.Random(0)

    async def until(share):
        while sum(len(one.answers) + len(one.turns) for one in people) < share * STEPS * SIZE:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def move(status):
        with served.write() as db:
            lifecycle.move(db, lifecycle.find(db, "persuasion"), status, actor="test")

    await until(0.03)
    await asyncio.to_thread(move, Status.PAUSED)
    await asyncio.sleep(1)
    await asyncio.to_thread(move, Status.OPEN)
    for share in (0.15, 0.35, 0.55, 0.8):
        await until(share)
        await asyncio.to_thread(served.kill_a_worker, rng)
        if share == 0.35:
            command = [sys.executable, "-m", "app.cli", "backup", "--out", backup]
            saving = await asyncio.create_subprocess_exec(
                *command, env=os.environ | served.environment
            )
            assert await saving.wait() == 0
        if postgres and share in (0.15, 0.55):
            await until(share + 0.1)
            await asyncio.to_thread(postgres.crash)
            await asyncio.sleep(1)
            await asyncio.to_thread(postgres.start)


async def launch(served, postgres, backup):
    async with CrowdModel(tokens=20, fault_share=0.15) as model:
        served.open_study(model.url, timeout_seconds=2)
        with served.write() as db:
            set_limit(db, model.url, SIZE // 2, actor="test")
        people = []
        with served:
            async with asyncio.timeout(300 + SIZE), asyncio.TaskGroup() as all_at_once:
                trouble = all_at_once.create_task(make_trouble(served, postgres, people, backup))
                for number in range(SIZE):
                    all_at_once.create_task(take_part(served.url, number, people, trouble))
    return people, model


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_nothing_is_lost_or_doubled_while_parts_fail(database, home, tmp_path, monkeypatch):
    backup = tmp_path / "backup.zip"
    with ExitStack() as stack:
        postgres, served = None, Served(home)
        if database == "postgresql":
            require(find_initdb(), "PostgreSQL")
            postgres = stack.enter_context(Postgres(fsync=True))
            served = Served(home, database_url=postgres.new_database(), workers=2)

        people, model = uvloop.run(launch(served, postgres, backup))

        assert served.discrepancies(people) == []
        with served.write() as db:
            stored = {one.prolific_pid: one for one in db.scalars(select(Participant))}
            chats = {pid: spoken(one.events) for pid, one in stored.items()}
    setbacks = sum((person.setbacks for person in people), Counter())
    figures = {
        "exits": Counter(one.exit for one in stored.values()),
        "messages": sum(map(len, chats.values())),
        "waited in line": sum(bool(one.places) for one in people),
        "requests sent again": setbacks,
        "the model's faults": model.faults,
    }
    print(database, figures)

    assert set(FAULTS) <= set(model.faults)
    assert setbacks["connection"]
    assert figures["waited in line"]
    assert len(stored) == SIZE
    slots = sorted((one.assignment.slot, one.assignment.arm) for one in stored.values())
    assert [slot for slot, _ in slots] == list(range(SIZE))
    for start in range(0, SIZE, 4):
        assert sorted(arm for _, arm in slots[start : start + 4]) == list(ARMS)
    for person in people:
        record = stored[person.pid]
        asked = {name for turn in person.turns for name in model.models.get(turn.text, ())}
        assert asked <= {f"model-{record.assignment.arm}"}
        assert {
            one.text for one in chats[person.pid] if one.role == AGENT
        } <= model.finished_replies
        if not person.drops_out:
            assert record.exit == "completed"
            assert [one.text for one in chats[person.pid][1::2]] == [
                turn.text for turn in person.turns
            ]
    assert len({person.code for person in people if not person.drops_out} - {None, ""}) == 1

    log = served.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line for line in lines if "trace" in line] == []
    secrets = [one for record in stored.values() for one in (record.token, record.prolific_pid)]
    assert [one for one in (*secrets, "Why?", "Reply-") if one in log] == []

    monkeypatch.setenv("SIM2HUMAN_HOME", str(tmp_path / "restored"))
    for command in (("restore", backup), ("export", "persuasion", "--out", tmp_path / "export")):
        result = sim2human(*command)
        assert result.status == 0, result.stderr
    verified = sim2human("verify", tmp_path / "export")
    assert verified.status == 0, verified.stdout
    saved = read_csv(tmp_path / "export/messages.csv")
    final = {stored[pid].pseudonym: [one.text for one in chat] for pid, chat in chats.items()}
    assert 0 < len(saved) < sum(map(len, final.values()))
    assert all(final[row["participant"]][int(row["position"])] == row["text"] for row in saved)
