"""What Prolific is told about a study, in a draft that is made once however often it is asked."""

import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from app.errors import InvalidForm
from app.recruiting.prolific.api import Prolific, RemoteStudy
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, open_listing, remember
from app.recruiting.prolific.exclusions import BLOCKLISTS, blocklists, let_in
from app.recruiting.prolific.recognition import has_entrants
from app.recruiting.prolific.statuses import UNPUBLISHED
from app.recruiting.prolific.study_links import PROLIFIC_ID, codes, study_link
from app.storage.audit import log
from app.storage.tables import Status, Study
from app.studies.lifecycle import require_finished
from app.studies.records.statuses import Exit
from study.common.errors import UserError

PRESCREENERS = {
    "current-country-of-residence": "Country of residence",
    "fluent-languages": "Fluent language",
}
MAX_DESCRIPTION = 10_000
CREATING_SECONDS = 180
_RETURN_REASONS = {
    Exit.NO_CONSENT: "You chose not to take part.",
    Exit.FAILED_COMPREHENSION: "Your answers did not match the study's instructions.",
}
_CODE_TYPES = {Exit.COMPLETED: "COMPLETED", Exit.NO_CONSENT: "NO_CONSENT"}
_COMPARED = {
    "name": "title",
    "reward": "reward",
    "estimated_completion_time": "minutes",
    "total_available_places": "number of places",
    "external_study_url": "link",
}


@dataclass(frozen=True)
class Terms:
    """The part of a Prolific study that follows from ours."""

    fields: dict[str, Any]
    blocklists: list[dict[str, Any]]
    let_in: set[str]

    def differences(self, remote: RemoteStudy) -> list[str]:
        found = [
            label for name, label in _COMPARED.items() if getattr(remote, name) != self.fields[name]
        ]
        if _actions(remote.completion_codes) != _actions(self.fields["completion_codes"]):
            found.append("completion codes")
        if any(
            self._blocked(remote, name) != _selected(remote.filters, name) for name in BLOCKLISTS
        ):
            found.append("excluded participants")
        return found

    def changes(self, remote: RemoteStudy) -> dict[str, Any]:
        """Keep whatever the researcher has added to the filters on Prolific."""
        filters = [one for one in remote.filters or [] if one.get("filter_id") not in BLOCKLISTS]
        for name in BLOCKLISTS:
            if blocked := self._blocked(remote, name):
                filters.append({"filter_id": name, "selected_values": sorted(blocked)})
        return self.fields | {"filters": filters}

    def _blocked(self, remote: RemoteStudy, name: str) -> set[str]:
        return _selected(self.blocklists, name) | (_selected(remote.filters, name) - self.let_in)


def terms_of(db: Session, study: Study, origin: str) -> Terms:
    require_finished(study)
    protocol = study.current.plan.protocol
    fields = {
        # The protocol's own title may give the hypothesis away.
        "name": protocol.pages.title,
        "external_study_url": study_link(origin, study),
        "prolific_id_option": "url_parameters",
        "total_available_places": protocol.sample.target,
        "estimated_completion_time": protocol.payment.minutes,
        "reward": protocol.payment.reward_cents,
        "completion_codes": [_code(exit, code) for exit, code in codes(study).items()],
    }
    return Terms(fields, blocklists(db, study), let_in(db, study))


def prescreeners(prolific: Prolific) -> dict[str, dict[str, str]]:
    offered = prolific.filter_choices()
    return {name: offered[name] for name in PRESCREENERS if offered.get(name)}


def read_options(fields: Mapping[str, str], ticked: Callable[[str], list[str]]) -> dict[str, Any]:
    """Return the researcher's choices, as fields of a Prolific study."""
    errors = {}
    description, project = fields.get("description", "").strip(), fields.get("project", "").strip()
    if not 0 < len(description) <= MAX_DESCRIPTION:
        errors["description"] = f"Describe the study in up to {MAX_DESCRIPTION:,} characters."
    if project and not PROLIFIC_ID.fullmatch(project):
        errors["project"] = "A project's id has 24 letters and digits. Copy it from its address."

    def whole(name: str, most: int, fault: str) -> int | None:
        typed = fields.get(name, "").strip()
        if re.fullmatch("[0-9]{1,6}", typed) and 1 <= int(typed) <= most:
            return int(typed)
        if typed:
            errors[name] = f"{fault} must be a whole number from 1 to {most:,}, or empty."
        return None

    at_once = whole("at_once", 100_000, "The number of people at once")
    approval_rate = whole("approval_rate", 100, "The approval rate")
    if errors:
        raise InvalidForm(errors)
    filters: list[dict[str, Any]] = [
        {"filter_id": name, "selected_values": ticked(name)}
        for name in PRESCREENERS
        if name in fields
    ]
    if approval_rate:
        bounds = {"lower": approval_rate, "upper": 100}
        filters.append({"filter_id": "approval_rate", "selected_range": bounds})
    return {
        "description": description,
        "filters": filters,
        "submissions_config": {"max_concurrent_submissions": at_once or -1},
        **({"project": project} if project else {}),
        **({"is_external_study_url_secure": True} if "signed" in fields else {}),
    }


def create(context: ProlificContext, options: dict[str, Any], origin: str) -> None:
    with context.write() as (db, study):
        listing = open_listing(db, study)
        if listing.prolific_id:
            return
        if study.status == Status.CLOSED:
            raise UserError("This study is closed, so it can't recruit anyone.")
        if has_entrants(db, study):
            raise UserError(
                "People have already come from a Prolific study that was set up by hand. Go on "
                "running and paying that one by hand."
            )
        if listing.creating_until > time.time():
            raise UserError("The draft is being created. Reload this page in a moment.")
        asked_before = listing.internal_name is not None
        name = listing.internal_name or f"sim2human {study.name} {secrets.token_hex(4)}"
        listing.internal_name, listing.creating_until = name, time.time() + CREATING_SECONDS
        terms = terms_of(db, study, origin)
    body = options | terms.fields | {"filters": [*options["filters"], *terms.blocklists]}
    remote = None
    try:
        remote = _find_or_create(context.prolific, name, body, asked_before=asked_before)
    finally:
        with context.write() as (db, study):
            listing = open_listing(db, study)
            listing.creating_until = 0
            if remote and not listing.prolific_id:
                listing.prolific_id, study.recruiter_holds_places = remote.id, True
                remember(listing, remote)
                log(db, study, context.actor, "created the Prolific draft")


def update(context: ProlificContext, origin: str) -> None:
    remote = context.prolific.study(context.prolific_id())
    if remote.status != UNPUBLISHED:
        raise UserError("The Prolific study has been published, so its terms are fixed.")
    with context.read() as (db, study):
        changes = terms_of(db, study, origin).changes(remote)
    remote = context.prolific.change_study(remote.id, changes)
    with context.write() as (db, study):
        remember(open_listing(db, study), remote)
        log(db, study, context.actor, "updated the Prolific draft")


def discard(context: ProlificContext) -> None:
    """Let go of a draft, which may have been deleted on Prolific, so that another can be made."""
    try:
        status = context.prolific.study(context.prolific_id()).status
    except ProlificError as error:
        if error.status != 404:
            raise
        status = UNPUBLISHED
    with context.write() as (db, study):
        listing = open_listing(db, study)
        if {status, listing.status} != {UNPUBLISHED}:
            raise UserError("The Prolific study has been published, so it can't be discarded.")
        listing.prolific_id = listing.internal_name = listing.check_error = None
        study.recruiter_holds_places = False
        log(db, study, context.actor, "discarded the Prolific draft")


def _find_or_create(
    prolific: Prolific, name: str, body: dict[str, Any], *, asked_before: bool
) -> RemoteStudy:
    if asked_before and (found := prolific.find_study(name)):
        # The form may have been changed since that attempt.
        return prolific.change_study(found.id, body) if found.status == UNPUBLISHED else found
    try:
        return prolific.create_study(body | {"internal_name": name})
    except ProlificError as error:
        if not error.in_doubt:
            raise
        with suppress(ProlificError):
            if found := prolific.find_study(name):
                return found
        raise ProlificError(f"{error} Try again: a draft that was made will be found.") from None


def _code(exit: Exit, code: str) -> dict[str, Any]:
    action = {"action": "MANUALLY_REVIEW"}
    if not exit.paid:
        action = {"action": "REQUEST_RETURN", "return_reason": _RETURN_REASONS[exit]}
    return {"code": code, "code_type": _CODE_TYPES.get(exit, "OTHER"), "actions": [action]}


def _actions(codes: list[dict[str, Any]]) -> dict[str | None, list[str]]:
    return {
        one.get("code"): [action.get("action") for action in one.get("actions") or ()]
        for one in codes
    }


def _selected(filters: list[dict[str, Any]] | None, name: str) -> set[str]:
    same = (one for one in filters or [] if one.get("filter_id") == name)
    return {value for one in same for value in one.get("selected_values") or ()}
