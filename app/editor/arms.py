"""Puts an arm that was chosen elsewhere into a protocol, with the checks of the editor's forms."""

from app.editor import drafts
from app.editor.forms import WAS, SectionForm
from app.editor.sections import SECTIONS
from app.storage.database import Database
from app.storage.tables import Status
from app.studies import lifecycle
from study.documents import validate
from study.errors import UserError
from study.protocol.load import BUILT_IN, read_protocol
from study.protocol.schema import Arm, Protocol


def add_arm(database: Database, name: str, arm: Arm, *, actor: str) -> None:
    section = SECTIONS["arms"]
    while True:
        with database.read() as db:
            study = lifecycle.find(db, name)
            if study.status != Status.DRAFT or study.is_copy:
                raise UserError(f"{name} is not a draft. Change its arms by an amendment.")
            present = drafts.working(study)
        form = SectionForm.showing(
            section, drafts.part(present.model_copy(update={"arms": (*present.arms, arm)}))
        )
        form.items[-1][WAS] = ""
        try:
            seen = drafts.stamp(present, section)
            return drafts.save_section(database, name, form, seen=seen, actor=actor)
        except drafts.Conflict:
            # Adding to what someone else has just saved overwrites none of it.
            continue


def two_armed(task: str, *, name: str, arm: Arm, control: Arm) -> Protocol:
    """Return the task's built-in protocol, with these in place of its arms."""
    if task not in BUILT_IN:
        raise UserError(f"The task {task} has no built-in protocol. Create a draft for it first.")
    data = drafts.part(read_protocol(BUILT_IN[task]))
    data |= {
        "name": name,
        "title": f"{arm.name} against {control.name}",
        "hypotheses": [f"{arm.name} and {control.name} differ on the primary outcomes."],
        "arms": [one.model_dump(mode="json") for one in (control, arm)],
        "contrasts": [one | {"control": control.name, "arms": None} for one in data["contrasts"]],
    }
    return validate(Protocol, data, source="The protocol")
