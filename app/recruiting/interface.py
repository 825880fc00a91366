"""What the rest of the app asks of a way to recruit people.

A recruiter also brings routes of its own: the address at which people enter, which ends in
`app.participants.entry.admit`, and its tabs in the console.
"""

from abc import ABC, abstractmethod

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from app.storage.tables import Participant, Study


class Recruiter(ABC):
    # As in a protocol's `sample.recruitment`, and in `Participant.recruiter`.
    name: str
    # Its tabs, under a study's address in the console.
    recruit_tab: str
    payments_tab: str | None = None
    # Where people hand in a completion code, which is added to its end. None if they get no code.
    completion_address: str | None = None
    # The title and advice with which it turns someone away, for an ethics board to read.
    refusal: tuple[str, str]

    @abstractmethod
    def how_to_invite(self, study_name: str) -> str:
        """Tell a researcher at the command line how people reach a study that has just opened."""

    @abstractmethod
    def known_as(self, key: str) -> ColumnElement[bool]:
        """Match the participants whom it knows by this id or token."""

    @abstractmethod
    def forget_study(self, db: Session, study: Study) -> None:
        """Delete all that could lead from a person to their row in this study."""

    def forget_person(self, db: Session, participant: Participant) -> None:
        """Delete what it holds about someone who withdraws, except what is needed to pay them."""
        return

    def notice(self, db: Session, study: Study) -> str | None:
        """Return a sentence for the Overview if its recruiting is out of step with the study."""
        return None

    def unchecked(self, db: Session, study: Study) -> int:
        """Return how many people have an arm though it has not yet vouched for their ids."""
        return 0

    def unsettled(self, db: Session, study: Study) -> str | None:
        """Return a sentence if anyone is owed money through it, or may be."""
        return None
