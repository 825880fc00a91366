"""The ways out of a study. Being paid, filling a place and being analysed are separate matters."""

import hmac
from enum import StrEnum


class Exit(StrEnum):
    COMPLETED = "completed"
    STOPPED_EARLY = "stopped_early"
    POLICY_FAILURE = "policy_failure"
    TECHNICAL_FAILURE = "technical_failure"
    WITHDRAWN = "withdrawn"
    FULL = "full"
    KEPT_WAITING = "kept_waiting"
    FAILED_COMPREHENSION = "failed_comprehension"
    NO_CONSENT = "no_consent"

    @property
    def paid(self) -> bool:
        return self not in (Exit.NO_CONSENT, Exit.FAILED_COMPREHENSION)

    @property
    def fills_place(self) -> bool:
        return self in (Exit.COMPLETED, Exit.STOPPED_EARLY, Exit.POLICY_FAILURE)

    @property
    def shown_as(self) -> "Exit":
        if self is Exit.KEPT_WAITING:
            return Exit.FULL
        # A code of its own would tell Prolific's records something about the arm.
        return Exit.TECHNICAL_FAILURE if self is Exit.POLICY_FAILURE else self


def completion_code(seed: str, exit: Exit) -> str:
    return hmac.new(seed.encode(), exit.shown_as.encode(), "sha256").hexdigest()[:8].upper()
