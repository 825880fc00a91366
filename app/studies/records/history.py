"""What a participant has given: so far, or up to their study's data lock."""

from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from app.storage.tables import EVENT, Assignment, EventRecord, Form, Participant, Study
from app.studies.records.statuses import UNRECOGNISED, Exit, status_column
from study.dialogue.episode import Event
from study.protocol.participant_rows import KEPT_SCORES
from study.protocol.question_kinds.choice import ChoiceQuestion

# As KEPT_SCORES, for the chat as it stood at the lock.
KEPT_AT_LOCK = f"{KEPT_SCORES}-at-lock"
FITTING = ChoiceQuestion(
    name="fitting",
    prompt="May we also use your chat and answers to train AI models that imitate participants? "
    "You can take part, and are paid the same, either way.",
    options=("Yes", "No"),
    required=False,
)


@dataclass(frozen=True)
class History:
    participant: Participant
    status: str
    forms: list[Form]
    records: list[EventRecord]
    # Each rater's answers about their chat, by the rater's id.
    ratings: dict[int, dict[str, Any]]

    @classmethod
    def so_far(cls, participant: Participant, status: str) -> Self:
        ratings = {one.rater_id: one.answers for one in participant.ratings if one.answers}
        return cls(participant, status, participant.forms[:], participant.records[:], ratings)

    def at_lock(self) -> "History":
        """Leave out whatever came after the lock, if there has been one."""
        if (then := self.participant.at_lock) is None:
            return self
        kept = [one for one in self.forms if one.name == KEPT_AT_LOCK]
        ratings = {
            rater: {name: answers[name] for name in then.ratings[str(rater)]}
            for rater, answers in self.ratings.items()
            if str(rater) in then.ratings
        }
        forms, records = self.forms[: then.forms] + kept, self.records[: then.events]
        return History(self.participant, then.status, forms, records, ratings)

    def without_data(self) -> "History":
        return History(self.participant, self.status, [], [], {})

    @property
    def removed_as(self) -> str | None:
        """Their status, if nothing that they gave is used. This alone can change after the lock."""
        if self.participant.unrecognised_at or self.status == UNRECOGNISED:
            return UNRECOGNISED
        return Exit.WITHDRAWN.value if self.participant.withdrawn_at else None

    @property
    def events(self) -> list[Event]:
        return [EVENT.validate_python(record.event) for record in self.records]

    @property
    def answers(self) -> dict[str, dict[str, Any]]:
        answers = {form.name: form.answers for form in self.forms}
        if KEPT_AT_LOCK in answers:
            answers.setdefault(KEPT_SCORES, answers.pop(KEPT_AT_LOCK))
        return answers

    @property
    def steps(self) -> int:
        """How many forms and events they are the author or the subject of."""
        return len(self.answers.keys() - {KEPT_SCORES}) + len(self.records)


def histories(db: Session, study: Study) -> list[History]:
    """Return everyone who was assigned an arm, in that order. Previews are left out."""
    study.current.plan.require_same_data()
    parts = (Participant.forms, Participant.records, Participant.ratings, Participant.at_lock)
    query = (
        select(Participant, status_column(db, study))
        .join(Assignment)
        .where(Participant.study_id == study.id, ~Participant.preview)
        .order_by(Assignment.at, Participant.id)
        .options(*map(selectinload, parts))
    )
    return [History.so_far(participant, status) for participant, status in db.execute(query)]


def consents_to_fitting(participant: Participant) -> bool:
    return participant.answers.get("consent", {}).get(FITTING.name) == FITTING.choices[0]
