"""`sim2human serve` as a real process, with a study open, and a check of what it has stored."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import psutil
from sqlalchemy import select

from app.settings import Settings
from app.storage.opening import open_database
from app.storage.tables import Participant, Status
from app.studies import lifecycle
from app.studies.creation import create_draft
from app.studies.readiness import store_weights
from app.studies.registration import register_checked
from study.dialogue.episode import Decided, spoken
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from tests.support.protocols import protocol_data, write_protocol
from tests.support.site import wait_until


class Served:
    def __init__(self, home, *, database_url=None, workers=1):
        self.settings = Settings(home=home, database_url=database_url)
        self.workers, self.port = workers, 0
        self.log = home / "server.log"
        self.environment = {
            "SIM2HUMAN_HOME": str(home),
            "SIM2HUMAN_DATABASE_URL": database_url or "",
        }

    def open_study(self, model_url, *, timeout_seconds=30, **changes):
        data = protocol_data(model_url, **({"sample": {"target": 100_000}} | changes))
        for arm in data["arms"]:
            arm.get("endpoint", {})["timeout_seconds"] = timeout_seconds
        resolved = resolve(open_protocol(write_protocol(self.settings.make_home(), data)))
        if (plan := resolved.plan).local_models:
            store_weights(self.settings, resolved)
        with self.write() as db:
            study = create_draft(db, plan, name="persuasion", actor="test")
            register_checked(db, study, study.current.plan, link=None, actor="test")
            db.flush()
            lifecycle.move(db, study, Status.OPEN, actor="test")

    @contextmanager
    def write(self):
        with open_database(self.settings) as database, database.write() as db:
            yield db

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--port", str(self.port), "--workers", str(self.workers)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "app.cli", "serve", *options],
                env=os.environ | self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        printed = re.search(r":(\d+)/admin", self.process.stdout.readline())
        assert printed, self.log.read_text()
        self.port = int(printed[1])
        self.url = f"http://127.0.0.1:{self.port}"
        assert httpx.get(f"{self.url}/healthz", timeout=90, verify=False).status_code == 200

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate(timeout=60)

    def worker_processes(self):
        main = psutil.Process(self.process.pid)
        return list(filter(_is_a_worker, main.children())) if self.workers > 1 else [main]

    def kill_a_worker(self, rng):
        rng.choice(wait_until(self.worker_processes)).kill()
        if self.workers == 1:
            # As the system's service manager would.
            self.process.communicate()
            time.sleep(0.2)
            self.start()

    def discrepancies(self, people):
        with open_database(self.settings) as database, database.read() as db:
            return discrepancies(db, people)


def discrepancies(db, people):
    """Compare the participants' own logs with the database, and describe each difference."""
    found, stored = [], {}
    mine = Participant.prolific_pid.in_([person.pid for person in people])
    for participant in db.scalars(select(Participant).where(mine)):
        if stored.setdefault(participant.prolific_pid, participant) is not participant:
            found.append(f"{participant.prolific_pid} is two participants")
    for person in people:
        participant = stored.get(person.pid)
        events = participant.events if participant else []
        chat = [(one.role, one.text) for one in spoken(events)]
        answers = participant.answers if participant else {}
        decisions = [{"amount": one.value} for one in events if isinstance(one, Decided)]
        answers |= {"decision": decisions[0]} if len(decisions) == 1 else {}
        missing = {
            message
            for shown in person.shown
            for position, message in enumerate(shown)
            if list(map(_without_markup, chat[position : position + 1]))
            != [_without_markup(message)]
        }
        found += [f"{person.number} lost {message}" for message in missing]
        found += [f"{person.number} has {one} twice" for one, n in Counter(chat).items() if n > 1]
        found += [
            f"{person.number} lost the answers to {form}"
            for form, given in person.answers.items()
            if not given.items() <= answers.get(form, {}).items()
        ]
    return found


def _without_markup(message):
    role, text = message
    return role, text if role == "user" else re.findall(r"Reply-\d+|[A-Za-z]+", text)


def _is_a_worker(process):
    try:
        return "worker" in process.cmdline()
    except psutil.NoSuchProcess:
        # It has been killed, and its supervisor has yet to notice.
        return False
