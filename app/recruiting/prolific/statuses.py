"""Prolific's words for the state of a study and of a submission."""

UNPUBLISHED, ACTIVE, PAUSED, COMPLETED = "UNPUBLISHED", "ACTIVE", "PAUSED", "COMPLETED"
AWAITING_REVIEW, APPROVED, REJECTED = "AWAITING REVIEW", "APPROVED", "REJECTED"

# A study that sends nobody until it is given more places.
ENDED = (COMPLETED, AWAITING_REVIEW)

UNDER_WAY = ("RESERVED", ACTIVE)
# The participant is unpaid, and Prolific gives the place to someone else.
GIVEN_UP = ("RETURNED", "TIMED-OUT")
KEEPS_PLACE = (APPROVED, "PARTIALLY APPROVED")
PAID_IN_FULL_OR_PART = (*KEEPS_PLACE, "SCREENED OUT")
OF_A_SUBMISSION = (*UNDER_WAY, AWAITING_REVIEW, *PAID_IN_FULL_OR_PART, *GIVEN_UP, REJECTED)

_STUDY_LABELS = {
    UNPUBLISHED: "Draft",
    "SCHEDULED": "Scheduled",
    "PUBLISHING": "Publishing",
    ACTIVE: "Recruiting",
    PAUSED: "Paused",
    AWAITING_REVIEW: "Awaiting review",
    COMPLETED: "Ended",
}


def study_label(status: str) -> str:
    return _STUDY_LABELS.get(status, f"Unknown status: {status}")


def submission_label(status: str) -> str:
    if status in OF_A_SUBMISSION:
        return status.replace("-", " ").capitalize()
    return f"Unknown status: {status}"
