"""Takes a run's checkpoint into a study, as an arm."""

from collections.abc import Mapping

from sqlalchemy import select

from app.errors import InvalidForm
from app.runs.catalogue import Entry, State, every_run, find_run
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle
from app.studies.editing import drafts
from app.studies.editing.forms import WAS, SectionForm
from app.studies.editing.sections import SECTIONS
from study.common.documents import InvalidDocument
from study.common.errors import UserError
from study.protocol.load import BUILT_IN, checked_protocol, read_protocol
from study.protocol.questions import clean_text
from study.protocol.schema import Arm, Protocol
from study.runs.manifest import Checkpoint
from study.simulators.weights import ADAPTER_FILES

MAX_NAME = 80


def possible_drafts(database: Database, run: Entry) -> list[str]:
    with database.read() as db:
        found = db.scalars(select(Study).filter_by(status=Status.DRAFT).order_by(Study.id.desc()))
        return [
            one.name
            for one in found
            if not (one.is_copy or one.archived) and drafts.working(one).task == run.task
        ]


def possible_controls(run: Entry) -> list[str]:
    finished = (one for one in every_run() if one.state is State.FINISHED)
    return [one.name for one in finished if one.task == run.task and one.name != run.name]


def usable_checkpoints(run: Entry) -> list[Checkpoint]:
    """A copy of a run may have left some checkpoints' files behind."""
    return [
        one
        for one in (run.summary.manifest.checkpoints if run.summary else ())
        if one.weights.adapter is None
        or all((run.folder / one.weights.adapter / name).is_file() for name in ADAPTER_FILES)
    ]


def use_as_arm(database: Database, run: Entry, fields: Mapping[str, str], *, actor: str) -> str:
    """Add the arm to the draft that the form names, or to a new study. Return the study's name."""
    try:
        arm = _arm(run, fields)
        if fields.get("into") != "draft":
            return _new_study(database, run, arm, fields, actor)
        try:
            _add_arm(database, study := fields.get("draft", ""), arm, actor=actor)
        except InvalidForm as invalid:
            # Its messages are by the boxes of the editor's form, which this form lacks.
            raise UserError(str(invalid)) from None
    except InvalidDocument as invalid:
        raise UserError(" ".join(dict.fromkeys(one.message for one in invalid.faults))) from None
    return study


def _arm(run: Entry, fields: Mapping[str, str]) -> Arm:
    name, errors = clean_text(fields.get("arm", "")), {}
    steps = {str(one.step): one.step for one in usable_checkpoints(run)}
    if not 0 < len(name) <= MAX_NAME:
        errors["arm"] = f"Give the arm a name of up to {MAX_NAME} characters."
    if (step := steps.get(fields.get("step", ""))) is None:
        errors["step"] = "Choose one of the checkpoints."
    if errors or not run.summary:
        raise InvalidForm(errors)
    selected = step == run.summary.manifest.selected_step
    return Arm(name=name, run=run.name, step=None if selected else step)


def _new_study(
    database: Database, run: Entry, arm: Arm, fields: Mapping[str, str], actor: str
) -> str:
    assert run.summary
    manifest, name = run.summary.manifest, fields.get("name", "").strip()
    if errors := drafts.name_errors(name):
        raise InvalidForm(errors)
    if other := fields.get("control", "").strip():
        control = Arm(name="control", run=find_run(other).name)
    elif fields["step"] == "0":
        raise InvalidForm({"control": "The arm is the starting model. Choose another control."})
    else:
        control = Arm(name="control", run=run.name, step=0)
    protocol = _two_armed(manifest.task, name=name, arm=arm, control=control)
    origin = f"From {run.name}."
    drafts.create(database, protocol, name=name, actor=actor, origin=origin)
    return name


def _add_arm(database: Database, name: str, arm: Arm, *, actor: str) -> None:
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


def _two_armed(task: str, *, name: str, arm: Arm, control: Arm) -> Protocol:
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
