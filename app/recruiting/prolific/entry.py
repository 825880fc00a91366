"""From a study link to a participant. Anyone can type such a link, so its ids are checked."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from anyio import CapacityLimiter, move_on_after
from anyio.to_thread import run_sync
from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session, lazyload

from app.errors import BadRequest, Forbidden, Gone, NotFound, TooMany
from app.jobs.processes import LocalServer
from app.participants import journey
from app.participants.entry import admit, check_admitting, new_token
from app.recruiting.prolific import statuses
from app.recruiting.prolific.api import Prolific, RemoteSubmission
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import RECRUITER, is_recruiter_of, listed
from app.recruiting.prolific.exclusions import is_excluded
from app.recruiting.prolific.study_links import (
    OPEN_AGAIN,
    PROLIFIC_ID,
    Link,
    SignedLinks,
    read_link,
)
from app.storage.database import Database
from app.storage.recruiting_tables import Listing
from app.storage.tables import Participant, Study
from app.studies import lifecycle

logger = logging.getLogger(__name__)

# Threads of their own, so that a slow Prolific can't hold up anyone's chat.
THREADS = 32
PREVIEWS_AN_HOUR = 60
ALREADY_BEGUN = (
    "You have already begun this study",
    "It was begun under another Prolific submission, and each person can take part once. Use "
    "your first link to go on, or return this submission on Prolific.",
)
_SAME_PERSON = (
    select(Participant)
    .filter_by(
        study_id=bindparam("study"), prolific_pid=bindparam("pid"), preview=bindparam("preview")
    )
    .options(lazyload("*"))
)


class EntryCheck:
    """Asks Prolific about a new entry, before `enter`. Whoever is in needs only their link."""

    patience_seconds: float = 8

    def __init__(self, database: Database, prolific: Prolific, pages: Executor) -> None:
        self._database, self._prolific, self._pages = database, prolific, pages
        self._signed_links = SignedLinks()
        self._threads = CapacityLimiter(THREADS)

    async def check(self, name: str, query: Mapping[str, str]) -> None:
        """Raise a Refusal for an entry that is known to be wrong.

        When Prolific can't tell us, the entry is let in. A real participant who was turned away
        would lose their pay, while made-up ids are struck out at the next check.
        """
        loop = asyncio.get_running_loop()
        link, listing = await loop.run_in_executor(self._pages, self._look_up, name, query)
        if listing is None:
            return
        token, cause = query.get("prolific_token", ""), "Prolific took too long."
        with move_on_after(self.patience_seconds):
            try:
                await run_sync(
                    self._ask, link, listing, token, limiter=self._threads, abandon_on_cancel=True
                )
                return
            except ProlificError as error:
                cause = str(error)
        logger.warning("Someone entered %s unchecked. %s", name, cause)

    def _look_up(self, name: str, query: Mapping[str, str]) -> tuple[Link, Listing | None]:
        """Return the listing too, if Prolific must vouch for this link."""
        with self._database.read() as db:
            study, link = _find_study(db, name), read_link(query)
            admitted = select(Participant.id).filter_by(
                study_id=study.id, prolific_pid=link.pid, prolific_submission=link.submission
            )
            if link.preview or study.simulated or db.scalar(admitted):
                return link, None
            if is_excluded(db, study, link.pid):
                raise Forbidden(
                    "You have taken part in a related study",
                    "Thank you, but each person can take part in only one of them. Please return "
                    "this submission on Prolific. It will not be rejected.",
                )
            return link, listed(db, study)

    def _ask(self, link: Link, listing: Listing, token: str) -> None:
        client = replace(self._prolific.client, attempts=2, timeout_seconds=self.patience_seconds)
        if listing.signed:
            # Without the keys, the submission itself can still be looked up.
            with suppress(ProlificError):
                if not self._signed_links.vouches_for(client, token, link, study_url=listing.link):
                    raise Forbidden(
                        "This link has expired",
                        f"A link from Prolific works for two minutes. {OPEN_AGAIN}",
                    )
                # Only the submission says whether another study is a child of ours.
                if link.study == listing.prolific_id:
                    return
        assert listing.prolific_id
        _check_submission(
            Prolific(client).submission_in(listing.prolific_id, link.submission), link
        )


def enter(db: Session, name: str, query: Mapping[str, str], local: LocalServer) -> Participant:
    """Admit the person whom a study link names, or find them if they have opened it before."""
    study, link = _find_study(db, name), read_link(query)
    known = _known(db, study, link)
    if known is None:
        lifecycle.lock(db, study)
        known = _known(db, study, link)
    if known is None:
        if not (is_recruiter_of(study) or study.simulated):
            raise Forbidden(
                "This study is by invitation", "Use the link that the researchers gave you."
            )
        check_admitting(study, local)
        if link.preview:
            _check_previews(db, study)
        else:
            _check_ids(db, study, link)
        return admit(
            db,
            study,
            RECRUITER,
            preview=link.preview,
            prolific_pid=link.pid,
            prolific_study=link.study,
            prolific_submission=link.submission,
        )
    if known.prolific_submission != link.submission:
        known = journey.find(db, known.token, lock=True)
        if known.forms or known.exit:
            raise Forbidden(*ALREADY_BEGUN)
        # They only looked, and Prolific has since given them a new submission.
        lifecycle.lock(db, study)
        check_admitting(study, local)
        if not link.preview:
            _check_ids(db, study, link)
        known.prolific_submission, known.token = link.submission, new_token()
        known.prolific_study, known.unrecognised_at = link.study, None
        known.version = study.current
        known.arrived_at = known.idle_since = time.time()
    return known


def _find_study(db: Session, name: str) -> Study:
    if study := lifecycle.lookup(db, name):
        return study
    raise NotFound("We can't find this study", f"The link may have been cut short. {OPEN_AGAIN}")


def _known(db: Session, study: Study, link: Link) -> Participant | None:
    return db.scalar(_SAME_PERSON, {"study": study.id, "pid": link.pid, "preview": link.preview})


def _check_ids(db: Session, study: Study, link: Link) -> None:
    """Refuse ids that Prolific can't have sent. The caller holds the study's lock."""
    if not PROLIFIC_ID.fullmatch(link.pid):
        raise BadRequest("This link is not valid", f"Its PROLIFIC_PID is not valid. {OPEN_AGAIN}")
    holder = select(Participant.id).filter_by(
        study_id=study.id, prolific_submission=link.submission, unrecognised_at=None
    )
    if db.scalar(holder.limit(1)):
        raise Forbidden(
            "This link has been used by someone else",
            f"Each link is for one person. {OPEN_AGAIN}",
        )


def _check_previews(db: Session, study: Study) -> None:
    """Nobody vouches for a preview's ids, and its chat costs as much as any other."""
    recent = select(func.count(Participant.id)).filter_by(study_id=study.id, preview=True)
    recent = recent.where(Participant.arrived_at > time.time() - 3600)
    if db.scalars(recent).one() >= PREVIEWS_AN_HOUR:
        raise TooMany(
            "This study has had too many previews",
            f"The limit is {PREVIEWS_AN_HOUR} an hour. Try again later, or preview it from the "
            "console.",
        )


def _check_submission(submission: RemoteSubmission | None, link: Link) -> None:
    if not (
        submission
        and (submission.participant or link.pid) == link.pid
        and link.study in (submission.study_id, submission.parent_study_id)
    ):
        raise Forbidden("Prolific does not recognise this link", OPEN_AGAIN)
    known = submission.status in statuses.OF_A_SUBMISSION
    if known and submission.status not in statuses.UNDER_WAY:
        raise Gone(
            "This submission has ended",
            "Prolific shows it as returned, timed out or finished. If that is wrong, send the "
            "researchers a message through Prolific.",
        )
