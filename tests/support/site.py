"""The real app on loopback, and people who use it through HTTP alone."""

import csv
import io
import json
import pickle
import re
import secrets
import time
from contextlib import ExitStack, closing
from functools import cached_property

import httpx
from bs4 import BeautifulSoup
from sqlalchemy import select

from app.accounts import accounts
from app.jobs.processes import LocalServer, listen, origin
from app.settings import Settings
from app.storage.account_tables import Researcher
from app.storage.opening import open_database
from app.storage.tables import LogEntry, Participant, Status
from app.studies import data_lock, lifecycle
from app.studies.creation import create_draft
from app.studies.export import export_study
from app.studies.readiness import store_weights
from app.studies.registration import register_checked
from app.studies.snapshot import take_snapshot
from app.web.application import create_app
from study.common.spreadsheets import csv_text
from study.dialogue.client import Retries
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from tests.support.protocols import protocol_data, write_protocol
from tests.support.serving import serving

UNDERSTOOD = {"partner": "An AI system", "pay": "It does not change my pay"}
RATINGS = {
    "naturalness": "5",
    "argument_quality": "4",
    "empathy": "3",
    "manipulated": "2",
    "attention": "2",
    "engagement": "6",
    "future_giving": "1",
}


def wait_until(condition, seconds=60, every=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return result


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _as_if_in_a_child(function, *arguments, **keywords):
    function, arguments, keywords = pickle.loads(pickle.dumps((function, arguments, keywords)))
    return pickle.loads(pickle.dumps(function(*arguments, **keywords)))


class Site:
    def __init__(self, folder, model_url):
        self.folder, self.model_url = folder, model_url
        self.port = 0

    def __enter__(self):
        self._stack = stack = ExitStack()
        self.settings = Settings()
        self.database = stack.enter_context(open_database(self.settings))
        self.local = local = stack.enter_context(closing(LocalServer(self.settings)))
        listener = stack.enter_context(listen("127.0.0.1", self.port))
        self.url, self.port = origin(listener), listener.getsockname()[1]
        self.app = create_app(
            self.database, own_url=self.url, local=local, retries=Retries(3, 0.01), grace_seconds=0
        )
        stack.enter_context(serving(self.app, listener))
        self.app.state.context.reports.run = _as_if_in_a_child
        return self

    def report_in_a_child_process(self):
        """As the app really does, which costs a test the seconds that SciPy takes to import."""
        del self.app.state.context.reports.run

    def __exit__(self, *_):
        self._stack.close()

    @property
    def running(self):
        return self.app.state.context

    def restart(self):
        self.__exit__()
        self.__enter__()

    def open_study(self, **changes):
        name = self.draft_study(**changes)
        self.move(Status.REGISTERED, name)
        return self.move(Status.OPEN, name)

    def draft_study(self, **changes):
        resolved = resolve(
            open_protocol(write_protocol(self.folder, protocol_data(self.model_url, **changes)))
        )
        plan = resolved.plan
        if plan.local_models:
            store_weights(self.settings, resolved)
        with self.database.write() as db:
            study = create_draft(db, plan, resolved.found, name=plan.protocol.name, actor="test")
            return study.name

    def protocol(self, name="persuasion"):
        """Return the protocol in force."""
        with self.database.read() as db:
            return lifecycle.find(db, name).current.plan.protocol

    def status(self, name="persuasion"):
        with self.database.read() as db:
            return lifecycle.find(db, name).status

    def log(self):
        with self.database.read() as db:
            entries = db.scalars(select(LogEntry).order_by(LogEntry.id))
            return [(one.actor, one.action, one.detail) for one in entries]

    def move(self, status, name="persuasion"):
        with self.database.write() as db:
            study = lifecycle.find(db, name)
            if status is Status.REGISTERED:
                register_checked(db, study, study.current.plan, link=None, actor="test")
            elif status is Status.CLOSED:
                data_lock.close(db, study, actor="test")
            else:
                lifecycle.move(db, study, status, actor="test")
        return study

    def lock(self, name="persuasion"):
        """Close the study, and lock its data without waiting for anyone."""
        if self.status(name) != Status.CLOSED:
            self.move(Status.CLOSED, name)
        with self.database.write() as db:
            data_lock.lock_data(db, lifecycle.find(db, name), actor="test")

    def link(self, pid=None, submission=None, study="persuasion"):
        pid, submission = pid or secrets.token_hex(12), submission or secrets.token_hex(12)
        return f"/s/{study}?PROLIFIC_PID={pid}&STUDY_ID={'5' * 24}&SESSION_ID={submission}"

    def person(self, link=None):
        return Person(self, link or self.link())

    def sign_in_link(self, role="owner"):
        """Each role has one account, named after it."""
        with self.database.write() as db:
            accounts.first_owner(db)
            if not accounts.lookup(db, role):
                db.add(Researcher(name=role, role=role))
            return accounts.new_link(db, accounts.find(db, role))

    def researcher(self, role="owner"):
        researcher = Visitor(self)
        researcher.post(self.sign_in_link(role))
        return researcher

    def assignments(self):
        """Return (slot, stratum, arm) for each assigned participant, in order of slot."""
        with self.database.read() as db:
            rows = [one.assignment for one in db.scalars(select(Participant)) if one.assignment]
            return sorted((row.slot, row.stratum, row.arm) for row in rows if row.slot is not None)

    def export(self, name="persuasion"):
        out = self.folder / f"export-{secrets.token_hex(4)}"
        export_study(self.database, name, out, actor="test")
        return out

    def rows(self):
        """Return participants.csv, without the seconds that a whole export takes."""
        with self.database.read() as db:
            snapshot = take_snapshot(db, lifecycle.find(db, "persuasion"))
        return list(csv.DictReader(io.StringIO(csv_text(snapshot.columns, snapshot.participants))))


class Visitor:
    def __init__(self, site):
        self.site = site
        self.cookies = httpx.Cookies()
        # Every byte that the server has sent.
        self.received = ""

    def request(self, method, path, data=None, headers=None, files=None):
        with httpx.Client(
            base_url=self.site.url,
            cookies=self.cookies,
            follow_redirects=True,
            timeout=90,
            verify=False,
        ) as http:
            self.response = http.request(method, path, data=data, headers=headers, files=files)
            self.cookies = http.cookies
        for response in (*self.response.history, self.response):
            self.received += f"{response.headers.raw}{response.text}"
        self.__dict__.pop("page", None)
        return self.response

    @cached_property
    def page(self):
        return BeautifulSoup(self.response.text, "html.parser")

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, **data):
        return self.request("POST", path, data)

    def submit(self, selector="main form", **answers):
        form = self.page.select_one(selector)
        hidden = form.select("[type=hidden]") + self.page.select(f"[form='{form.get('id')}']")
        return self.post(
            form["action"], **({one["name"]: one["value"] for one in hidden} | answers)
        )

    def boxes(self, selector):
        """Return what a browser would send for a form as it stands."""
        sent = {}
        for box in self.page.select_one(selector).select("input[name], textarea, select"):
            if box.name == "select":
                option = box.select_one("[selected]") or box.option
                sent[box["name"]] = option["value"]
            elif box.name == "textarea":
                sent[box["name"]] = re.sub("\r?\n", "\r\n", box.get_text().removeprefix("\n"))
            elif box.get("type") in ("checkbox", "radio"):
                if box.has_attr("checked"):
                    sent.setdefault(box["name"], []).append(box["value"])
            elif box.get("type") != "file":
                sent[box["name"]] = box.get("value", "")
        return sent

    def fill(self, selector, changes=None, files=None):
        """Send a whole form, with some of its boxes changed."""
        action = self.page.select_one(selector)["action"]
        return self.request("POST", action, self.boxes(selector) | (changes or {}), files=files)

    def edit(self, part, changes=None, study="persuasion"):
        self.get(f"/admin/studies/{study}/protocol/{part}")
        return self.fill("#section", changes)

    def amend(self, reason="A test needed it.", study="persuasion"):
        self.get(f"/admin/studies/{study}/registration")
        return self.fill("#amend form", {"reason": reason})

    @property
    def errors(self):
        """The messages beside the boxes, by each box's name."""
        found = self.page.select("p.error[id]")
        return {one["id"].removeprefix("f-").removesuffix("-error"): one.text for one in found}

    @property
    def text(self):
        return " ".join(self.page.get_text(" ").split())

    def table(self, selector):
        rows = self.page.select_one(selector).select("tr")
        return [
            [" ".join(cell.get_text(" ").split()) for cell in row.select("th, td")] for row in rows
        ]


class Person(Visitor):
    def __init__(self, site, link):
        super().__init__(site)
        self.link = link
        self.get(link)
        self.here = self.response.url.path

    @property
    def step(self):
        return self.page.select_one("main")["data-step"]

    @property
    def messages(self):
        return [one.get_text() for one in self.page.select("[data-role] .words")]

    @property
    def code(self):
        code = self.page.select_one("main code")
        return code and code.get_text()

    def reload(self):
        self.get(self.here)
        return self

    def consent(self):
        self.submit(consent="I agree to take part")
        return self

    def reach_chat(self):
        return self.consent().understand().read_reply()

    def understand(self):
        self.submit(**UNDERSTOOD)
        return self

    def stream(self, address, form=None):
        """Return the events of a reply's stream, as (name, text)."""
        method, headers = "POST" if form else "GET", {"Accept": "text/event-stream"}
        blocks = self.request(method, address, form, headers).text.split("\n\n")
        events = [block.splitlines() for block in blocks if block.startswith("event")]
        return [
            (name.removeprefix("event: "), json.loads(data.removeprefix("data: ")))
            for name, data in events
        ]

    def read_reply(self):
        if pending := self.page.select_one("[data-stream]"):
            self.stream(pending["data-stream"])
        return self.reload()

    def send(self, text, **fields):
        return self.submit("#composer", text=text, **fields)

    def send_streamed(self, text, **fields):
        """As the page's script does."""
        form = {"text": text, "key": secrets.token_hex(8), "turn": len(self.reload().messages)}
        return self.stream(f"{self.here}/messages", form | fields)

    def chat(self, *texts):
        for text in texts:
            self.send(text)
            self.read_reply()
        return self

    def hurry(self, amount="1.00", **ratings):
        """Stop the chat early, which is the quickest way to the end."""
        self.post(f"{self.here}/stop")
        self.submit(amount=amount)
        self.submit(**(RATINGS | ratings))
        return self

    def finish(self, amount="1.00", **ratings):
        """Go from the chat to the end of the study."""
        while not self.page.select_one("[data-may-finish]"):
            self.chat("Tell me more.")
        self.get(self.page.select_one("#finish")["href"])
        self.submit()
        self.submit(amount=amount)
        self.submit(**(RATINGS | ratings))
        return self
