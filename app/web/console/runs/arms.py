"""Takes a checkpoint into a study, as an arm."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from app.errors import InvalidForm
from app.runs.catalogue import Entry, State, every_run, find_run
from app.storage.tables import Status, Study
from app.studies.editing import arms, drafts
from app.web.console.sessions import ConsoleSession, Editor
from app.web.context import Context
from app.web.forms import Fields, Form
from app.web.pages import redirect, render
from study.common.documents import InvalidDocument
from study.common.errors import UserError
from study.protocol.load import BUILT_IN
from study.protocol.questions import clean_text
from study.protocol.schema import Arm
from study.runs.manifest import Checkpoint
from study.simulators.weights import ADAPTER_FILES

router = APIRouter(prefix="/admin/runs/arm")

MAX_NAME = 80


@router.get("/{run:path}")
def show_form(run: str, session: Editor, services: Context) -> Response:
    return _page(find_run(run), session, services, Form(), {})


@router.post("/{run:path}")
def use_as_arm(run: str, fields: Fields, session: Editor, services: Context) -> Response:
    entry = find_run(run)
    try:
        arm = _arm(entry, fields)
        if fields.get("into") == "draft":
            study = fields.get("draft", "")
            try:
                arms.add_arm(services.database, study, arm, actor=session.name)
            except InvalidForm as invalid:
                # Its messages are by the boxes of the editor's form, which this page lacks.
                raise UserError(str(invalid)) from None
        else:
            study = _new_study(entry, arm, fields, session, services)
    except InvalidForm as invalid:
        return _page(entry, session, services, fields, invalid.errors)
    except InvalidDocument as invalid:
        causes = " ".join(dict.fromkeys(fault.message for fault in invalid.faults))
        return _page(entry, session, services, fields, {"": causes})
    except UserError as error:
        return _page(entry, session, services, fields, {"": str(error)})
    return redirect(f"/admin/studies/{study}/protocol?saved=arms")


def _usable(run: Entry) -> list[Checkpoint]:
    """A copy of a run may have left some checkpoints' files behind."""
    return [
        one
        for one in (run.summary.manifest.checkpoints if run.summary else ())
        if one.weights.adapter is None
        or all((run.folder / one.weights.adapter / name).is_file() for name in ADAPTER_FILES)
    ]


def _arm(run: Entry, fields: Form) -> Arm:
    name, errors = clean_text(fields.get("arm", "")), {}
    steps = {str(one.step): one.step for one in _usable(run)}
    if not 0 < len(name) <= MAX_NAME:
        errors["arm"] = f"Give the arm a name of up to {MAX_NAME} characters."
    if (step := steps.get(fields.get("step", ""))) is None:
        errors["step"] = "Choose one of the checkpoints."
    if errors or not run.summary:
        raise InvalidForm(errors)
    selected = step == run.summary.manifest.selected_step
    return Arm(name=name, run=run.name, step=None if selected else step)


def _new_study(
    run: Entry, arm: Arm, fields: Form, session: ConsoleSession, services: Context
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
    protocol = arms.two_armed(manifest.task, name=name, arm=arm, control=control)
    origin = f"From {run.name}."
    drafts.create(services.database, protocol, name=name, actor=session.name, origin=origin)
    return name


def _page(
    run: Entry, session: ConsoleSession, services: Context, typed: Form, errors: dict[str, str]
) -> Response:
    task = run.summary.manifest.task if run.summary else None
    with services.database.read() as db:
        found = db.scalars(select(Study).filter_by(status=Status.DRAFT).order_by(Study.id.desc()))
        studies = [
            one.name
            for one in found
            if not (one.is_copy or one.archived) and drafts.working(one).task == task
        ]
    controls = [
        one.name
        for one in every_run()
        if one.state is State.FINISHED and one.name != run.name
        if one.summary and one.summary.manifest.task == task
    ]
    return render(
        "console/runs/arm.html",
        status=422 if errors else 200,
        session=session,
        run=run,
        checkpoints=_usable(run),
        studies={name: name for name in studies},
        controls={"": "This run's starting model (step 0)"} | {name: name for name in controls},
        has_protocol=task in BUILT_IN,
        typed=typed,
        errors=errors,
    )
