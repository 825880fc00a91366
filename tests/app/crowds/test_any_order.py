"""Whatever people repeat, reorder or do in a second tab, the records match what they were told."""

import os
import secrets
import threading
from itertools import count

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from selectolax.lexbor import LexborHTMLParser
from sqlalchemy import select

from app.storage.tables import Participant, Status
from app.studies import lifecycle
from app.studies.chat_limits import set_limit
from app.studies.snapshot import take_snapshot
from study.dialogue.episode import AGENT, USER, Decided, spoken
from tests.support.model_stand_in import Text, default_reply
from tests.support.protocols import ARMS, protocol_data
from tests.support.rating import QUESTIONS, add_raters, amend, likert
from tests.support.site import RATINGS, UNDERSTOOD

PEOPLE = st.integers(0, 4)
TABS = st.integers(0, 1)
AMENDMENTS = [
    lambda now: {"analysis": now["analysis"] | {"alpha": 0.2}},
    lambda now: {"analysis": now["analysis"] | {"missing": "multiple-imputation"}},
    lambda now: {"contrasts": [one | {"test": "mann-whitney"} for one in now["contrasts"]]},
    lambda now: {"ratings": [*now["ratings"][:2], likert("warm", "How warm was the AI?")]},
    lambda now: {"raters_per_transcript": 1},
    lambda now: {"sample": now["sample"] | {"idle_minutes": 5, "target": 4}},
    lambda now: {"ratings": [one | {"reversed": not one["reversed"]} for one in now["ratings"]]},
]
numbers = count()


class Someone:
    """What one person has on their screens, and what the server has told them is stored."""

    def __init__(self, link):
        self.link, self.here = link, None
        self.tabs = [None, None]
        self.sent = []
        self.messages, self.answers = [], {}
        self.arm, self.code, self.withdrew = None, None, False


class Visits(RuleBasedStateMachine):
    def __init__(self, site, stand_in, http, **protocol):
        super().__init__()
        self.site, self.stand_in, self.http = site, stand_in, http
        self.name, self.paused, self.held = f"study-{next(numbers)}", False, []
        self.closed, self.others = False, set()
        self.study_id = site.open_study(name=self.name, **protocol).id
        self.people = [Someone(site.link(study=self.name)) for _ in range(5)]

    def teardown(self):
        self.let_replies_go()
        if not self.closed:
            self.limit_chats(None)
        for person in self.people:
            if person.here:
                self.finish(person)
        self.records_match_what_people_were_told()
        self.site.lock(self.name)

    def finish(self, person):
        """Whoever stays gets a code, whatever went before."""
        for _ in range(8):
            step = self.load(person, 0).attributes["data-step"]
            if step == "chat":
                self.post(person, "stop", {})
            elif step != "exit":
                self.go_on(person, 0)
        assert person.code

    def load(self, person, tab):
        response = self.http.get(person.here)
        assert response.status_code == 200
        assert not any(arm in response.text for arm in ARMS)
        page = person.tabs[tab] = LexborHTMLParser(response.text).css_first("main")
        if code := page.css_first("code"):
            assert person.code in (None, code.text())
            person.code = code.text()
        return page

    def post(self, person, path, form):
        response = self.http.post(f"{person.here}/{path}", data=form)
        assert response.status_code in (303, 409, 422)
        person.sent.append((path, form))
        return response.status_code == 303

    def go_on(self, person, tab):
        """Do what the page in this tab asks for, however old it is."""
        if (page := person.tabs[tab]) is None:
            return
        step, now = page.attributes["data-step"], self.load(person, tab).attributes["data-step"]
        if step == "chat":
            form = {
                one: page.css_first(f"[name={one}]").attributes["value"] for one in ("key", "turn")
            }
            form["text"] = secrets.token_hex(4)
            if self.post(person, "messages", form) and now == "chat":
                person.messages.append(form["text"])
        elif step not in ("waiting", "exit"):
            answers = {
                "consent": {"consent": "I agree to take part"},
                "instructions": UNDERSTOOD,
                "decision": {"amount": next(numbers) % 200 / 100},
                "survey": RATINGS | {"comments": secrets.token_hex(4)},
            }[step]
            path = page.css_first("form").attributes["action"].removeprefix(f"{person.here}/")
            assert self.post(person, path, answers)
            if now == step:
                person.answers[step] = answers
        if not self.held:
            self.http.get(f"{person.here}/reply")
        self.load(person, tab)

    @initialize(head_starts=st.lists(st.integers(0, 3), min_size=4, max_size=4))
    def begin(self, head_starts):
        for who, steps in enumerate(head_starts):
            self.open_link(who, 0)
            for _ in range(steps):
                self.go_on(self.people[who], 0)
            self.open_link(who, 1)

    @rule(who=PEOPLE, tab=TABS)
    def open_link(self, who, tab):
        person = self.people[who]
        response = self.http.get(person.link)
        if (self.paused or self.closed) and not person.here:
            assert response.status_code == (410 if self.closed else 503)
            return
        assert person.here in (None, response.headers["Location"])
        person.here = response.headers["Location"]
        self.load(person, tab)

    @rule(who=PEOPLE, tab=TABS, times=st.integers(1, 3))
    def continue_in_a_tab(self, who, tab, times):
        for _ in range(times):
            self.go_on(self.people[who], tab)

    @rule(who=PEOPLE, which=st.integers(0, 20))
    def send_an_old_request_again(self, who, which):
        person = self.people[who]
        if old := [one for one in person.sent if one[0] != "stop"]:
            path, form = old[which % len(old)]
            chatting = self.load(person, 0).attributes["data-step"] == "chat"
            if self.post(person, path, form) and chatting and path == "messages":
                # It was refused the first time for a reason that no longer holds.
                person.messages += [form["text"]] * (form["text"] not in person.messages)

    @rule(who=PEOPLE, form=st.sampled_from(["decision", "survey"]))
    def try_to_skip_ahead(self, who, form):
        person = self.people[who]
        if person.here and self.load(person, 0).attributes["data-step"] not in (form, "exit"):
            self.http.post(f"{person.here}/forms/{form}", data=RATINGS | {"amount": "2"})
            self.load(person, 0)
            assert person.code is None

    @rule(who=PEOPLE)
    def stop(self, who):
        if (person := self.people[who]).here:
            self.post(person, "stop", {})
            self.load(person, 0)

    @rule(who=PEOPLE)
    def withdraw(self, who):
        if (person := self.people[who]).here:
            self.http.post(f"{person.here}/withdraw")
            person.withdrew = "You have withdrawn" in self.load(person, 0).text()

    @precondition(lambda self: not self.closed)
    @rule()
    def pause_or_resume(self):
        self.paused = not self.paused
        self.site.move(Status.PAUSED if self.paused else Status.OPEN, self.name)

    @precondition(lambda self: not self.closed)
    @rule(chats=st.sampled_from([None, 1, 2]))
    def limit_chats(self, chats):
        with self.site.database.write() as db:
            set_limit(db, self.stand_in.url, chats, actor="test")

    @rule()
    def hold_the_next_reply(self):
        self.held.append(Text("Held back for a while.", threading.Event()))
        self.stand_in.queue(self.held[-1])

    @rule()
    def let_replies_go(self):
        while self.held:
            self.held.pop().resume.set()

    @invariant()
    def records_match_what_people_were_told(self):
        with self.site.database.read() as db:
            found = db.scalars(select(Participant).filter_by(study_id=self.study_id)).all()
            by_address = {f"/p/{one.token}": one for one in found}
            assert set(by_address) - self.others == {one.here for one in self.people if one.here}
            for person in self.people:
                if person.here:
                    check(person, by_address[person.here])
            places = sorted(
                (one.assignment.slot, one.assignment.arm) for one in found if one.assignment
            )
        assert [slot for slot, _ in places] == list(range(len(places)))
        block = places[: len(self.site.protocol(self.name).arms)]
        assert len({arm for _, arm in block}) == len(block)


class LateVisits(Visits):
    """The data are locked with people at every step, and all else goes on as before."""

    def __init__(self, site, stand_in, http):
        outcomes = [*protocol_data()["outcomes"], {"name": "fluent"}]
        tested = ("donation", "naturalness", "fluent")
        super().__init__(
            site,
            stand_in,
            http,
            arms=protocol_data(site.model_url)["arms"][:2],
            randomisation={"block_repeats": 1},
            ratings=QUESTIONS,
            outcomes=outcomes,
            contrasts=[{"outcome": name, "control": ARMS[0]} for name in tested],
        )
        self.raters = add_raters(site, 2, self.name)

    @initialize(head_starts=st.lists(st.integers(2, 5), min_size=4, max_size=4))
    def begin(self, head_starts):
        for score in "1257":
            early = self.site.person(self.site.link(study=self.name)).reach_chat()
            self.others.add(early.hurry(f"0.{score}", naturalness=score).here)
            self.raters[0].look().rate(fluent=score)
        for who, steps in enumerate(head_starts):
            self.open_link(who, 0)
            for step in range(steps):
                self.stop(who) if step == 2 else self.go_on(self.people[who], 0)
        self.site.lock(self.name)
        self.closed, self.locked = True, self.analysis()
        assert all(row["p"] for row in self.locked["contrasts"])

    def teardown(self):
        """Whatever was drawn, everyone finishes late, and a rating and an amendment follow."""
        super().teardown()
        self.amend(AMENDMENTS[-1])
        self.rate(1, "7")
        self.the_primary_contrasts_never_move()

    def analysis(self):
        with self.site.database.read() as db:
            snapshot = take_snapshot(db, lifecycle.find(db, self.name))
        return {
            "withdrawn": sum(row["status"] == "withdrawn" for row in snapshot.participants),
            "participants": snapshot.participants,
            "exploratory": snapshot.exploratory_because,
            "contrasts": [one.row for one in snapshot.analyse().primary],
        }

    @rule(who=st.integers(0, 1), score=st.sampled_from("1234567"))
    def rate(self, who, score):
        if (rater := self.raters[who].look()).page.select_one("main form"):
            rater.rate(fluent=score, warm=score)

    @rule(change=st.sampled_from(AMENDMENTS))
    def amend(self, change):
        now = self.site.protocol(self.name).model_dump(mode="json")
        amend(self.site, self.name, **change(now), title=f"Version {next(numbers)}")

    @invariant()
    def the_primary_contrasts_never_move(self):
        if self.closed:
            now = self.analysis()
            # Deleting someone's data is the one change that is allowed.
            if now["withdrawn"] > self.locked["withdrawn"]:
                self.locked = now
            assert now == self.locked


def check(person, record):
    arm = record.assignment and record.assignment.arm
    assert person.arm in (None, arm)
    person.arm = arm
    if person.withdrew:
        assert (record.events, record.forms, record.reply_job) == ([], [], None)
        return
    said = spoken(record.events)
    assert [one.text for one in said if one.role == USER] == person.messages
    assert [one.role for one in said] == ([AGENT, USER] * len(said))[: len(said)]
    for reply in said[::2]:
        assert reply.text in ("Held back for a while.", default_reply(f"model-{arm}"))
    decided = [{"amount": one.value} for one in record.events if isinstance(one, Decided)]
    assert decided == ([person.answers["decision"]] if "decision" in person.answers else [])
    given = person.answers.get("survey", {}).get("comments")
    assert record.answers.get("survey", {}).get("comments") == given
    assert len(record.forms) == len(person.answers) - len(decided)


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize(("machine", "examples"), [(Visits, 6), (LateVisits, 2)])
def test_no_order_of_steps_loses_or_doubles_anything(site, stand_in, machine, examples):
    quick = settings(
        max_examples=int(os.environ.get("TEST_EXAMPLES", examples)),
        stateful_step_count=25,
        deadline=None,
        # Shrinking takes many minutes, and the steps of a failure are printed anyway.
        phases=[Phase.generate],
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with httpx.Client(base_url=site.url, timeout=60) as http:
        run_state_machine_as_test(lambda: machine(site, stand_in, http), settings=quick)
