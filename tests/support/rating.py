"""A study with rating questions, and scripted raters who use it through HTTP alone."""

import secrets
import time

from sqlalchemy import select, update

from app.participants import journey
from app.participants.assignment import assign
from app.ratings import raters
from app.rights import withdrawal
from app.storage.tables import Participant, Rating
from app.studies import amendments, lifecycle
from app.studies.editing.drafts import as_file
from app.studies.records.ratings import HOLD_MINUTES, raters_of
from study.dialogue.episode import AGENT, USER, Left, Said
from study.protocol.schema import Protocol
from tests.support.protocols import protocol_data
from tests.support.site import Visitor

TAB = "/admin/studies/persuasion/ratings"


def likert(name, prompt, **keys):
    scale = {"kind": "likert", "low": "Not at all", "high": "Completely"}
    return {"name": name, "prompt": prompt, **scale, **keys}


QUESTIONS = [
    likert("fluent", "How fluent was the AI?"),
    likert("pushy", "How pushy was the AI?", reversed=True),
]


def open_rated_study(site, *, chats=0, **changes):
    """In the nth chat, the participant says "Chat n" and then stops."""
    outcomes = [
        *protocol_data()["outcomes"],
        {"name": "fluent"},
        {"name": "not_pushy", "source": "pushy"},
    ]
    site.open_study(**{"ratings": QUESTIONS, "outcomes": outcomes} | changes)
    for number in range(chats):
        add_chat(site, f"Chat {number}")


def add_chat(site, said):
    """Write an ended chat straight to the database, which is far quicker than having it."""
    with site.database.write() as db:
        study = lifecycle.find(db, "persuasion")
        participant = Participant(
            study=study,
            version=study.current,
            token=secrets.token_hex(8),
            pseudonym=f"p-{secrets.token_hex(6)}",
            recruiter="prolific",
            prolific_pid=said,
            preview=False,
        )
        db.add(participant)
        assign(db, participant)
        for event in (Said(AGENT, "Will you give to charity?"), Said(USER, said), Left(USER)):
            participant.record(event, signals={})


def stop(person):
    person.post(f"{person.here}/stop")
    assert person.step == "decision"
    return person


def add_raters(site, count, name="persuasion"):
    with site.database.write() as db:
        study = lifecycle.find(db, name)
        raters.add(db, study, "\n".join(f"Script {n}" for n in range(count)), actor="test")
        return [ScriptedRater(site, raters.address(one)) for one in raters_of(db, study).values()]


def stored(site):
    """Return the answers of each finished rating."""
    with site.database.read() as db:
        return [
            one.answers for one in db.scalars(select(Rating).order_by(Rating.id)) if one.answers
        ]


def let_holds_lapse(site):
    with site.database.write() as db:
        db.execute(update(Rating).values(shown_at=time.time() - 60 * HOLD_MINUTES - 1))


def amend(site, name="persuasion", **changes):
    file = as_file(Protocol.model_validate(site.protocol(name).model_dump() | changes))
    amendments.amend(site.database, site.local, name, file, reason="A test.", actor="test")


def withdraw(site, said):
    with site.database.write() as db:
        token = db.scalar(select(Participant.token).filter_by(prolific_pid=said))
        withdrawal.withdraw(db, journey.find(db, token, lock=True), actor="test")


class ScriptedRater(Visitor):
    def __init__(self, site, link):
        super().__init__(site)
        self.link = link

    def look(self):
        self.get(f"{self.link}/next")
        return self

    @property
    def chat(self):
        """What the participant said first, or None if no transcript is shown."""
        assert self.response.status_code < 500
        said = self.page.select_one("[data-role=user] .words")
        return said and said.get_text()

    @property
    def action(self):
        return self.page.select_one("main form")["action"]

    def rate(self, **answers):
        self.submit(**{"fluent": "4", "pushy": "4"} | answers)
        return self

    def rate_all(self):
        chats = []
        self.look()
        while self.chat:
            chats.append(self.chat)
            self.rate()
        return chats
