"""An open study, its owner, and the stand-in for Prolific."""

from contextlib import contextmanager

from sqlalchemy import select, update

from app.participants import journey
from app.participants.assignment import assign
from app.recruiting import recruiters
from app.storage.recruiting_tables import Batch
from app.storage.tables import LogEntry, Participant
from app.studies import lifecycle
from app.studies.records.statuses import Exit, status_column
from tests.support.site import Visitor

HERE = "/admin/studies/persuasion"
PAYMENT = {"reward": 2.0, "currency": "USD", "minutes": 10, "decision": "hypothetical"}
UNASSIGNED = (Exit.NO_CONSENT, Exit.FAILED_COMPREHENSION, Exit.FULL)


class Lab:
    def __init__(self, site, prolific=None, *, target=8, name="persuasion", **payment):
        self.site, self.prolific, self.name = site, prolific, name
        self.here = f"/admin/studies/{name}"
        site.open_study(name=name, sample={"target": target}, payment=PAYMENT | payment)
        site.app.state.context.prolific.client.first_wait_seconds = 0.001
        self.owner = site.researcher()
        self.open("payments")
        self.csrf = self.owner.page.select_one("[name=csrf]")["value"]

    def open(self, path):
        self.owner.get(f"{self.here}/{path}")
        return self.owner

    def post(self, path, **fields):
        self.owner.post(f"{self.here}/{path}", csrf=self.csrf, **fields)
        return self.owner

    def second_tab(self, site=None):
        """The same page in the same session, which another worker may serve."""
        tab = Visitor(site or self.site)
        tab.cookies, tab.page = self.owner.cookies, self.owner.page
        return tab

    def create(self, **fields):
        return self.post("recruit/create", **{"description": "A short chat."} | fields)

    def publish(self, **fields):
        self.create(**fields)
        self.open("recruit/publish").submit()
        return self

    def take_part(self, exit=Exit.COMPLETED, *, bonus=0, minutes=10, hand_in=True, child=None):
        """Enter by the real link, skip to an exit, and hand its code in."""
        submission = self.prolific.start(child=child)
        submission.person = self.leave(self.site.person(submission.link), exit, bonus=bonus)
        if hand_in:
            self.prolific.complete(submission, submission.person.reload().code, minutes=minutes)
        return submission

    def leave(self, person, exit=Exit.COMPLETED, *, bonus=0):
        with self.site.database.write() as db:
            participant = self.participant(db, person)
            if exit not in UNASSIGNED:
                assign(db, participant)
            journey.leave(participant, exit)
            participant.bonus_cents = bonus
        return person

    def go_quiet(self, person, *, hours=2):
        """Make it that long since they arrived, joined any line, and were last heard from."""
        with self.site.database.write() as db:
            participant = self.participant(db, person)
            participant.arrived_at -= 3600 * hours
            participant.idle_since -= 3600 * hours
            for seat in participant.chat_slots:
                seat.waiting_since = seat.waiting_since and seat.waiting_since - 3600 * hours
        return person

    def status_of(self, person):
        with self.site.database.read() as db:
            participant = self.participant(db, person)
            status = select(status_column(db, participant.study))
            return db.scalar(status.where(Participant.id == participant.id))

    def unblind(self):
        with self.site.database.write() as db:
            lifecycle.unblind(db, lifecycle.find(db, self.name), actor="owner", reason="To pay.")

    def participant(self, db, person):
        return journey.find(db, person.here.removeprefix("/p/"))

    def amend(self, **parts):
        with self.site.database.write() as db:
            study = lifecycle.find(db, self.name)
            plan = study.current.plan
            changed = {k: getattr(plan.protocol, k).model_copy(update=v) for k, v in parts.items()}
            protocol = plan.protocol.model_copy(update=changed)
            amended = plan.model_copy(update={"protocol": protocol})
            lifecycle.add_version(db, study, amended, registered=True)

    def rows(self):
        """Return the Payments tab's cells, by Prolific ID."""
        return {pid: cells for pid, *cells in self.owner.table("#accounts")[1:]}

    def owed(self, group):
        return self.open("payments").page.select_one(f"#owed-{group} .sum").get_text()

    @contextmanager
    def without_token(self):
        client = self.site.app.state.context.prolific.client
        token, client.token = client.token, None
        yield
        client.token = token

    @property
    def path(self):
        """The page that the owner is on, as `open` takes it."""
        return self.owner.response.url.path.removeprefix(f"{self.here}/")

    def wait_an_hour(self):
        with self.site.database.write() as db:
            db.execute(update(Batch).values(at=Batch.at - 3600))

    def unsettled(self):
        with self.site.database.read() as db:
            return recruiters.unsettled(db, lifecycle.find(db, self.name))

    def log(self):
        with self.site.database.read() as db:
            entries = db.scalars(select(LogEntry).order_by(LogEntry.id))
            return [f"{one.actor} {one.action} {one.detail}".strip() for one in entries]
