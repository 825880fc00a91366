"""Checks a new entry before it is admitted. Whoever is in already needs only their link."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from anyio import CapacityLimiter, move_on_after
from anyio.to_thread import run_sync
from sqlalchemy import select

from app.errors import (
    Forbidden,
    Gone,
)
from app.participants.entry import Link, find_study, read_link
from app.recruiting.prolific import statuses
from app.recruiting.prolific.api import Prolific, RemoteSubmission
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import listed
from app.recruiting.prolific.exclusions import is_excluded
from app.recruiting.prolific.signed_links import SignedLinks
from app.storage.database import Database
from app.storage.recruiting_tables import Listing
from app.storage.tables import Participant

logger = logging.getLogger(__name__)

# Threads of their own, so that a slow Prolific can't hold up anyone's chat.
THREADS = 32
_OPEN_AGAIN = "Go back to Prolific and open the study from there."


class EntryCheck:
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
            study, link = find_study(db, name), read_link(query)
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
                        f"A link from Prolific works for two minutes. {_OPEN_AGAIN}",
                    )
                # Only the submission says whether another study is a child of ours.
                if link.study == listing.prolific_id:
                    return
        assert listing.prolific_id
        _check_submission(
            Prolific(client).submission_in(listing.prolific_id, link.submission), link
        )


def _check_submission(submission: RemoteSubmission | None, link: Link) -> None:
    if not (
        submission
        and (submission.participant or link.pid) == link.pid
        and link.study in (submission.study_id, submission.parent_study_id)
    ):
        raise Forbidden("Prolific does not recognise this link", _OPEN_AGAIN)
    known = submission.status in statuses.OF_A_SUBMISSION
    if known and submission.status not in statuses.UNDER_WAY:
        raise Gone(
            "This submission has ended",
            "Prolific shows it as returned, timed out or finished. If that is wrong, send the "
            "researchers a message through Prolific.",
        )
