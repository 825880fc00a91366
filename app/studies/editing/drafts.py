"""Saves edits. A draft takes them at once; a registered study keeps them for an amendment."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy.orm import Session

from app.errors import InvalidForm
from app.jobs.processes import LocalServer
from app.settings import Settings
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import KeptChat, Status, Study, WorkingCopy
from app.studies import amendments, lifecycle
from app.studies.creation import create_draft
from app.studies.editing import merging
from app.studies.editing.forms import SectionForm
from app.studies.editing.sections import Section, follow_renames, sections_for
from app.studies.preflight import serves_alike
from app.studies.readiness import retrained_since, run_records, store_weights
from app.studies.records.panel_episodes import inherit, public_until, take_over
from study.common.documents import Fault, InvalidDocument, validate
from study.common.errors import UserError
from study.common.files import digest
from study.protocol.changes import changes
from study.protocol.load import ProtocolFile
from study.protocol.pins import Retrained, chosen_anew, with_new_weights
from study.protocol.resolution import Resolved, resolve, resolve_with_same_arms
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STORED, STUDY_NAME, STUDY_NAME_RULE, Protocol

PLACES_LOGGED = 8


class Conflict(UserError):
    """The edit would undo something that was saved after its page was opened."""

    def __init__(self) -> None:
        super().__init__(
            "Someone else has changed the protocol since you opened this page. Read it again first."
        )


def working(study: Study) -> Protocol:
    if study.working_copy:
        return Protocol.model_validate(study.working_copy.protocol, context=STORED)
    return study.current.plan.protocol


def is_unfinished(study: Study) -> bool:
    """Whether it is a draft whose latest edits have faults, so that its plan is out of date."""
    return study.status == Status.DRAFT and study.working_copy is not None


def as_file(protocol: Protocol) -> ProtocolFile:
    """In the console, paths are relative to the server's folder of runs."""
    return ProtocolFile(protocol, Settings().runs, "The protocol")


def as_data(protocol: Protocol) -> dict[str, Any]:
    return protocol.model_dump(mode="json")


def stamp(protocol: Protocol) -> str:
    return digest(as_data(protocol))


def faults_of(study: Study) -> list[Fault]:
    return _examine(study, working(study))[1] if study.working_copy else []


def proposed_plan(study: Study) -> ResolvedProtocol | None:
    """Return the plan that the working copy would become, unless it has faults."""
    resolved, _ = _examine(study, working(study))
    return resolved.plan if resolved else None


def name_errors(name: str) -> dict[str, str]:
    """Return the form's errors for the name of a new study."""
    return {} if re.fullmatch(STUDY_NAME, name) else {"name": STUDY_NAME_RULE}


def create(database: Database, protocol: Protocol, *, name: str, actor: str, origin: str) -> None:
    """`origin` says, for the log, where the protocol came from."""
    resolved = resolve(as_file(protocol.model_copy(update={"name": name})))
    with _creating(database, resolved, actor, origin) as (db, study):
        take_over(db, study, resolved.found)


def copy(database: Database, source_name: str, *, name: str, actor: str) -> None:
    """The copy keeps its source's weights, its panel's episodes and any unfinished edits."""
    with database.read() as db:
        source = lifecycle.find(db, source_name)
        plan, records, until = source.current.plan, run_records(source), public_until(db, source)
        unfinished = working(source) if is_unfinished(source) else None
    file = as_file(plan.protocol.model_copy(update={"name": name}))
    resolved = resolve(file, earlier=plan, records=records)
    with _creating(database, resolved, actor, f"As a copy of {source.name}.") as (db, study):
        inherit(db, study, lifecycle.find(db, source_name), until=until)
        take_over(db, study, resolved.found)
        if unfinished:
            study.working_copy = WorkingCopy(protocol=as_data(unfinished) | {"name": name})


@contextmanager
def _creating(
    database: Database, resolved: Resolved, actor: str, origin: str
) -> Iterator[tuple[Session, Study]]:
    if errors := name_errors(name := resolved.plan.protocol.name):
        raise InvalidForm(errors)
    store_weights(Settings(), resolved)
    with database.write() as db:
        if lifecycle.lookup(db, name):
            raise InvalidForm({"name": "Another study has that name. Choose a new one."})
        yield db, create_draft(db, resolved.plan, name=name, actor=actor, origin=origin)


def save_section(database: Database, name: str, form: SectionForm, *, actor: str) -> None:
    """What others have saved meanwhile is merged into `form`, whose boxes any errors name."""
    try:
        _save(database, name, partial(_edited, form), form.section, seen=None, actor=actor)
    except InvalidDocument as invalid:
        raise InvalidForm(form.errors_for(invalid.faults)) from None


def conflicts(form: SectionForm, present: Protocol) -> list[merging.MergeConflict]:
    if form.section.name not in sections_for(present):
        return []
    return merging.conflicts(form, SectionForm.showing(form.section, as_data(present)))


def replace(database: Database, name: str, protocol: Protocol, *, seen: str, actor: str) -> None:
    with database.read() as db:
        # The file may be an export's, which has aliases for paths and private addresses.
        protocol = lifecycle.find(db, name).current.aliases.restore(protocol)

    def edit(present: Protocol) -> Protocol:
        return protocol.model_copy(update={"name": present.name})

    _save(database, name, edit, None, seen=seen, actor=actor)


def retrained(study: Study) -> list[Retrained]:
    return retrained_since(study, as_file(working(study)))


def use_new_weights(
    database: Database, name: str, keys: Collection[str], *, seen: str, actor: str
) -> None:
    with database.read() as db:
        chosen = [one for one in retrained(lifecycle.find(db, name)) if one.key in keys]
    if not keys:
        raise UserError("Tick each arm or simulator that should get the new weights.")
    if len(chosen) < len(keys):
        raise UserError("A folder has changed again since you opened this page. Choose again.")
    _save(database, name, partial(with_new_weights, chosen=chosen), None, seen=seen, actor=actor)


def record_amendment(
    database: Database, local: LocalServer, name: str, *, seen: str, reason: str, actor: str
) -> None:
    """Put the proposed changes in force. `seen` is the stamp of those that the researcher read."""
    with database.read() as db:
        proposed = working(lifecycle.find(db, name))
    if seen != stamp(proposed):
        raise UserError("The proposed changes are no longer those that you read. Read them again.")
    amendments.amend(database, local, name, as_file(proposed), reason=reason, actor=actor)


def discard(db: Session, study: Study, *, seen: str, actor: str) -> None:
    if seen != stamp(working(study)):
        raise Conflict
    if study.working_copy:
        study.working_copy = None
        log(db, study, actor, "discarded edits")


def _edited(form: SectionForm, present: Protocol) -> Protocol:
    if form.section.name not in sections_for(present):
        problem = f"Someone has changed the task to {present.task}, which has no such part."
        raise InvalidForm({"": f"{problem} Change it back in another tab, then save this again."})
    # Such as a form that was sent twice.
    if _filled_in(form, present) == present:
        return present
    saved = SectionForm.showing(form.section, as_data(present))
    if not merging.rebase(form, saved):
        raise Conflict
    # Checked first, so that a bad name is reported where it was typed and nowhere else.
    data = as_data(_filled_in(form, present))
    follow_renames(data, form.section.name, form.renames(saved))
    return Protocol.model_validate(data)


def _filled_in(form: SectionForm, present: Protocol) -> Protocol:
    form.apply_to(data := as_data(present))
    return validate(Protocol, data, source="The protocol")


def _with_kept_chat(db: Session, study: Study, edited: Protocol) -> Protocol:
    """The `[chat]` table goes when the task changes, and comes back if the task does."""
    if not edited.defines_chat:
        return edited.model_copy(update={"chat": None})
    if not edited.chat and (kept := db.get(KeptChat, study.id)):
        return Protocol.model_validate(as_data(edited) | {"chat": kept.settings}, context=STORED)
    return edited


def _save(
    database: Database,
    name: str,
    edit: Callable[[Protocol], Protocol],
    section: Section | None,
    *,
    seen: str | None,
    actor: str,
) -> None:
    """`seen` is the stamp that an edit of the whole protocol began from."""
    # Finding and copying weights can be slow, so it is done outside the write, which then checks
    # that nobody has saved in the meantime.
    while True:
        with database.read() as db:
            study = lifecycle.find(db, name)
            present, based_on = working(study), study.current.number
            edited = _with_kept_chat(db, study, edit(present))
            # A fault can be mended outside the editor, as when a run's folder is put back.
            if edited == present and (not is_unfinished(study) or faults_of(study)):
                return
            if edited != present and seen not in (None, stamp(present)):
                raise Conflict
            if study.working_copy:
                edited = chosen_anew(present, edited, study.current.plan, Settings().runs)
            resolved, faults = _examine(study, edited)
        # A fault in another section is no reason to refuse this one: one of two has to go first.
        if here := [one for one in faults if section is None or section.holds(one.location)]:
            raise InvalidDocument("The protocol", here)
        if resolved and study.status == Status.DRAFT:
            store_weights(Settings(), resolved)
        with database.write() as db:
            lifecycle.lock(db, study := lifecycle.find(db, name))
            if (working(study), study.current.number) == (present, based_on):
                _store(db, study, edited, resolved)
                if present.chat and not edited.chat:
                    db.merge(KeptChat(study_id=study.id, settings=present.chat.model_dump()))
                action = "edited the draft" if study.status == Status.DRAFT else "proposed a change"
                log(db, study, actor, action, _places(present, edited))
                return


def _examine(study: Study, protocol: Protocol) -> tuple[Resolved | None, list[Fault]]:
    faults = amendments.obstacles(study, protocol)
    if any(fault.location[0] in ("scenarios", "chat") for fault in faults):
        return None, faults
    earlier, file, locked = study.current.plan, as_file(protocol), study.status != Status.DRAFT
    try:
        if locked and serves_alike(earlier.protocol, protocol):
            resolved = resolve_with_same_arms(file, earlier)
        else:
            resolved = resolve(file, earlier=earlier, records=run_records(study), keep_pool=locked)
    except InvalidDocument as invalid:
        return None, [*faults, *invalid.faults]
    return None if faults else resolved, faults


def _store(db: Session, study: Study, edited: Protocol, resolved: Resolved | None) -> None:
    if study.status == Status.DRAFT and resolved and edited != study.current.plan.protocol:
        lifecycle.add_version(db, study, resolved.plan)
        take_over(db, study, resolved.found)
    if edited == study.current.plan.protocol:
        study.working_copy = None
    elif study.working_copy:
        study.working_copy.protocol = as_data(edited)
    else:
        study.working_copy = WorkingCopy(protocol=as_data(edited))


def _places(before: Protocol, after: Protocol) -> str:
    places = list({one.place: None for one in changes(as_data(before), as_data(after))})
    if len(places) > PLACES_LOGGED:
        places[PLACES_LOGGED:] = [f"and {len(places) - PLACES_LOGGED} more"]
    return ", ".join(places)
