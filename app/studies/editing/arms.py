"""Puts an arm that was chosen elsewhere into a protocol, with the checks of the editor's forms."""

from app.storage.database import Database
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.editing import drafts
from app.studies.editing.forms import WAS, SectionForm
from app.studies.editing.sections import SECTIONS
from study.common.errors import UserError
from study.protocol.load import BUILT_IN, checked_protocol, read_protocol
from study.protocol.schema import Arm, Protocol


def add_arm(database: Database, name: str, arm: Arm, *, actor: str) -> None:
    with database.read() as db:
        study = lifecycle.find(db, name)
        if study.status != Status.DRAFT or study.is_copy:
            raise UserError(f"{name} is not a draft. Change its arms by an amendment.")
        data = drafts.as_data(drafts.working(study))
    form = SectionForm.showing(SECTIONS["arms"], data)
    (row,) = SectionForm.showing(form.section, {"arms": [arm.model_dump(mode="json")]}).items
    form.items.append(row | {WAS: ""})
    try:
        drafts.save_section(database, name, form, actor=actor)
    except drafts.Conflict:
        raise UserError(f"Someone has just added an arm {arm.name!r}. Use another name.") from None


def two_armed(task: str, *, name: str, arm: Arm, control: Arm) -> Protocol:
    """Return the task's built-in protocol, with these in place of its arms."""
    if task not in BUILT_IN:
        raise UserError(f"The task {task} has no built-in protocol. Create a draft for it first.")
    data = drafts.as_data(read_protocol(BUILT_IN[task]))
    data |= {
        "name": name,
        "title": f"{arm.name} against {control.name}",
        "hypotheses": [f"{arm.name} and {control.name} differ on the primary outcomes."],
        "arms": [one.model_dump(mode="json") for one in (control, arm)],
        "contrasts": [one | {"control": control.name, "arms": None} for one in data["contrasts"]],
    }
    return checked_protocol(data, source="The protocol")
