"""Saves edits. A draft takes them at once; a registered study keeps them for an amendment."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from sqlalchemy.orm import Session

from app.audit import log
from app.editor.fields import get
from app.editor.forms import SectionForm
from app.editor.sections import Section
from app.pages import InvalidForm
from app.panel.episodes import inherit, take_over
from app.settings import Settings
from app.storage.database import Database
from app.storage.tables import Status, Study, WorkingCopy
from app.studies import amendments, lifecycle
from app.studies.models import retrained_since, run_records, store_weights
from study.documents import Fault, InvalidDocument, validate
from study.errors import UserError
from study.files import digest
from study.protocol.changes import Change, changes
from study.protocol.load import ProtocolFile
from study.protocol.pins import Retrained, chosen_anew, with_new_weights
from study.protocol.plan import Plan
from study.protocol.resolution import Resolved, resolve, resolve_with_same_arms
from study.protocol.schema import STORED, UNFINISHED, Protocol
from study.tasks.chat import Chat

PLACES_LOGGED = 8


class Conflict(Exception):
    """Someone else has saved the same section since its page was opened."""


def working(study: Study) -> Protocol:
    if study.working_copy:
        return Protocol.model_validate(study.working_copy.protocol, context=STORED)
    return study.current.plan.protocol


def as_file(protocol: Protocol) -> ProtocolFile:
    """In the console, paths are relative to the server's folder of runs."""
    return ProtocolFile(protocol, Settings().runs, "The protocol")


def part(protocol: Protocol, section: Section | None = None) -> dict[str, Any]:
    data = protocol.model_dump(mode="json")
    return {".".join(path): get(data, path) for path in section.paths} if section else data


def stamp(protocol: Protocol, section: Section | None = None) -> str:
    return digest(part(protocol, section))


def faults_of(study: Study) -> list[Fault]:
    return _examine(study, working(study))[1] if study.working_copy else []


def proposed_plan(study: Study) -> Plan | None:
    """Return the plan that the working copy would become, unless it has faults."""
    resolved, _ = _examine(study, working(study))
    return resolved.plan if resolved else None


def create(
    database: Database,
    resolved: Resolved,
    *,
    actor: str,
    origin: str,
    copied: tuple[str, float] | None = None,
) -> Study:
    """`copied` is the study whose panel episodes it inherits, and how far they are public."""
    name = resolved.plan.protocol.name
    store_weights(Settings(), resolved)
    with database.write() as db:
        if lifecycle.lookup(db, name):
            raise InvalidForm({"name": "Another study has that name. Choose a new one."})
        study = lifecycle.create(db, resolved.plan, name=name, actor=actor, origin=origin)
        if copied:
            inherit(db, study, lifecycle.find(db, copied[0]), until=copied[1])
        take_over(db, study, resolved.found)
        return study


def save_section(
    database: Database, name: str, form: SectionForm, *, seen: str, actor: str
) -> None:
    try:
        _save(database, name, partial(_edited, form), form.section, seen=seen, actor=actor)
    except InvalidDocument as invalid:
        raise InvalidForm(form.errors_for(invalid.faults)) from None


def overwritten_by(form: SectionForm, present: Protocol) -> list[Change]:
    return changes(part(present, form.section), part(_edited(form, present), form.section))


def replace(database: Database, name: str, protocol: Protocol, *, seen: str, actor: str) -> None:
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


def discard(db: Session, study: Study, *, seen: str, actor: str) -> None:
    if seen != stamp(working(study)):
        raise Conflict
    if study.working_copy:
        study.working_copy = None
        log(db, study, actor, "discarded edits")


def _edited(form: SectionForm, present: Protocol) -> Protocol:
    form.apply_to(data := part(present))
    if data["task"] != Chat.name:
        data["chat"] = None
    # Checked first, so that a bad name is reported where it was typed and nowhere else.
    data = part(validate(Protocol, data, source="The protocol", context=UNFINISHED))
    _follow_renames(data, form.section.name, form.renames())
    return Protocol.model_validate(data, context=UNFINISHED)


def _save(
    database: Database,
    name: str,
    edit: Callable[[Protocol], Protocol],
    section: Section | None,
    *,
    seen: str,
    actor: str,
) -> None:
    # Finding and copying weights can be slow, so it is done outside the write, which then checks
    # that nobody has saved in the meantime.
    while True:
        with database.read() as db:
            study = lifecycle.find(db, name)
            present, based_on = working(study), study.current.number
            edited = edit(present)
            if edited == present:
                return
            if stamp(present, section) != seen:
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
                action = "edited the draft" if study.status == Status.DRAFT else "proposed a change"
                log(db, study, actor, action, _places(present, edited))
                return


def _examine(study: Study, protocol: Protocol) -> tuple[Resolved | None, list[Fault]]:
    faults = amendments.obstacles(study, protocol)
    if any(fault.location[0] in ("scenarios", "chat") for fault in faults):
        return None, faults
    earlier, file, locked = study.current.plan, as_file(protocol), study.status != Status.DRAFT
    try:
        if locked and amendments.serves_alike(earlier.protocol, protocol):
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
        study.working_copy.protocol = edited.model_dump(mode="json")
    else:
        study.working_copy = WorkingCopy(protocol=edited.model_dump(mode="json"))


def _places(before: Protocol, after: Protocol) -> str:
    places = list({one.place: None for one in changes(part(before), part(after))})
    more = f", and {len(places) - PLACES_LOGGED} more" * (len(places) > PLACES_LOGGED)
    return ", ".join(places[:PLACES_LOGGED]) + more


def _follow_renames(data: dict[str, Any], section: str, renames: Mapping[str, str]) -> None:
    def renamed(name: str) -> str:
        return renames.get(name, name)

    if section == "arms":
        for contrast in data["contrasts"]:
            contrast["control"] = renamed(contrast["control"])
            contrast["arms"] = contrast["arms"] and [renamed(arm) for arm in contrast["arms"]]
    elif section == "outcomes":
        for contrast in data["contrasts"]:
            contrast["outcome"] = renamed(contrast["outcome"])
    elif section == "questionnaire":
        data["randomisation"]["strata"] = [renamed(one) for one in data["randomisation"]["strata"]]
        analysis = data["analysis"]
        analysis["covariates"] = [renamed(one) for one in analysis["covariates"]]
    elif section in ("survey", "ratings", "scales"):
        for scale in data["scales"] if section != "scales" else ():
            scale["items"] = [renamed(one) for one in scale["items"]]
        for outcome in data["outcomes"]:
            if renamed(source := outcome["source"] or outcome["name"]) != source:
                outcome["source"] = renamed(source)
