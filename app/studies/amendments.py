"""The one way in which a registered protocol changes."""

from dataclasses import dataclass, replace
from itertools import pairwise

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.settings import Settings
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Amendment, Assignment, Participant, ProtocolVersion, Status, Study
from app.studies import lifecycle, mask, spending
from app.studies.chat_limits import carry_over, hold_slots, waiting_since
from app.studies.preflight import run_for_amendment, serves_alike
from app.studies.readiness import run_records, store_weights
from app.studies.records.counts import count
from app.studies.records.panel_episodes import take_over
from study.common.documents import Fault, InvalidDocument
from study.common.errors import UserError
from study.protocol.amending import as_registered, forbidden, weights_mixed_up
from study.protocol.changes import Change, plan_changes
from study.protocol.coherence import incoherences
from study.protocol.load import ProtocolFile
from study.protocol.pins import with_functions_pinned
from study.protocol.questions import clean_text
from study.protocol.resolution import Resolved, resolve, resolve_with_same_arms
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol

MAX_REASON_CHARACTERS = 2000


@dataclass(frozen=True)
class Amended:
    version: ProtocolVersion
    record: Amendment
    changes: list[Change]
    published_changes: list[Change]

    @property
    def affects_analysis(self) -> bool:
        return any(one.affects_analysis for one in self.changes)

    @property
    def is_after_lock(self) -> bool:
        lock = self.version.study.data_lock
        return lock is not None and self.version.number > lock.version.number

    @property
    def makes_exploratory(self) -> bool:
        return self.record.after_unblinding and self.affects_analysis and not self.is_after_lock


def amendments(study: Study) -> list[Amended]:
    return [
        Amended(
            version,
            version.amendment,
            plan_changes(before.plan, version.plan),
            plan_changes(before.published_plan, version.published_plan),
        )
        for before, version in pairwise(study.registered_versions)
        if version.amendment
    ]


def why_exploratory(db: Session, study: Study) -> str | None:
    if study.is_pilot:
        return "this is a pilot"
    if any(one.makes_exploratory for one in amendments(study)):
        return "the design or the analysis was amended after unblinding"
    looked = study.status == Status.CLOSED and lifecycle.unblindings(db, study)
    if looked and (counts := count(db, study)).finished < counts.target:
        return "the study was unblinded, and then closed short of its target"
    return None


def enrolled(db: Session, study: Study) -> int:
    assigned = select(func.count(Assignment.slot)).filter_by(study_id=study.id)
    return db.scalar(assigned) or 0


def obstacles(study: Study, proposed: Protocol) -> list[Fault]:
    """Say what keeps a protocol from being put in force for this study."""
    faults = incoherences(proposed)
    if _has_opened(study):
        versions = [one.plan.protocol for one in study.registered_versions]
        faults += forbidden(versions, proposed, closed=study.status == Status.CLOSED)
    return faults


def _has_opened(study: Study) -> bool:
    return study.status not in (Status.DRAFT, Status.REGISTERED)


def read_reason(typed: str) -> str:
    if not 0 < len(reason := clean_text(typed)) <= MAX_REASON_CHARACTERS:
        raise UserError(f"Give the reason, in up to {MAX_REASON_CHARACTERS:,} characters.")
    return reason


def amend(
    database: Database,
    local: LocalServer,
    name: str,
    file: ProtocolFile,
    *,
    reason: str,
    actor: str,
) -> None:
    reason = read_reason(reason)
    with database.read() as db:
        study = lifecycle.find(db, name)
        based_on, earlier = study.current.number, study.current.plan
        versions = [one.plan for one in study.registered_versions]
        # The file may be an export's, and may have another name than the study was created under.
        proposed = study.current.aliases.restore(file.protocol)
        file = replace(file, protocol=proposed.model_copy(update={"name": earlier.protocol.name}))
        file = replace(file, protocol=with_functions_pinned(file, earlier))
        _check(study, file.protocol)
        records = run_records(study)
    resolved = _amended(earlier, records, file)
    if not serves_alike(earlier.protocol, file.protocol):
        resolved = replace(resolved, plan=as_registered(versions, resolved.plan))
    with (
        mask.recording_failed_arms(database, name, actor=actor),
        spending.on_preflights(database, study.id),
    ):
        resolved = replace(resolved, plan=run_for_amendment(earlier, resolved.plan, local))
    if not plan_changes(earlier, resolved.plan):
        raise UserError("That is the protocol already in force, so there is nothing to amend.")
    with database.write() as db:
        lifecycle.lock(db, study := lifecycle.find(db, name))
        if study.current.number != based_on:
            raise UserError("Someone else has just amended the study. Read their change first.")
        _check(study, file.protocol)
        if _has_opened(study) and (faults := list(weights_mixed_up(versions, resolved.plan))):
            raise InvalidDocument("The amendment", faults)
        spending.require_priced(study, resolved.plan)
        lifecycle.add_version(db, study, resolved.plan, registered=True)
        take_over(db, study, resolved.found)
        carry_over(db, earlier, resolved.plan, actor=actor)
        study.working_copy = None
        study.current.amendment = Amendment(
            author=actor,
            reason=reason,
            enrolled=enrolled(db, study),
            after_unblinding=not lifecycle.is_masked(db, study),
        )
        _move_unassigned_to_latest(db, study)
        log(db, study, actor, "amended the protocol", reason)


def _check(study: Study, proposed: Protocol) -> None:
    if study.is_copy or study.status == Status.DRAFT:
        raise UserError(f"{study.name!r} is not registered, so there is nothing to amend.")
    # Left as they are, those edits would later undo this amendment.
    if study.working_copy and study.working_copy.protocol != proposed.model_dump(mode="json"):
        raise UserError("Other changes are proposed in the console. Record or discard them first.")
    if faults := obstacles(study, proposed):
        raise InvalidDocument("The amendment", faults)


def _move_unassigned_to_latest(db: Session, study: Study) -> None:
    """Those who have met nothing that was amended go on under the new version."""
    under_way = select(Participant).where(
        Participant.study_id == study.id, Participant.exit.is_(None)
    )
    pages = study.current.plan.protocol.model_dump(exclude={"arms"})
    for person in db.scalars(under_way.with_for_update(of=Participant, skip_locked=True)).all():
        if not (person.preview or person.assignment) and (
            not person.forms or person.plan.protocol.model_dump(exclude={"arms"}) == pages
        ):
            person.version = study.current
        # They keep their slots, or their place in the queue, on the arms' new servers.
        if person.chat_slots:
            hold_slots(person, waiting_since=waiting_since(person))


def _amended(earlier: ResolvedProtocol, records: dict[str, str], file: ProtocolFile) -> Resolved:
    if serves_alike(earlier.protocol, file.protocol):
        resolved = resolve_with_same_arms(file, earlier)
    elif earlier.task_has_changed:
        raise UserError(
            "The task's prompts, limits or data differ from those registered, so the arms and "
            "scenarios can't be amended. Restore them first."
        )
    else:
        resolved = resolve(file, earlier=earlier, records=records, keep_pool=True)
    store_weights(Settings(), resolved)
    return resolved
