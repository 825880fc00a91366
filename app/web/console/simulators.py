"""A locked study's Simulators tab."""

from fastapi import APIRouter, Response

from app.errors import NotFound, WrongState
from app.runs.control import slowed_studies
from app.runs.simulators import fits
from app.runs.simulators.chats import LOCK_FIRST
from app.web.console.pages import InStudy
from app.web.console.sessions import EDITORS
from study.protocol.resolved import ResolvedProtocol
from study.reports import html
from study.simulators.fit_record import weights_line

router = APIRouter(prefix="/admin/studies/{name}/simulators")


@router.get("")
def show_tab(console: InStudy) -> Response:
    bases = fits.base_models(_locked_plan(console))
    return console.page(
        "simulators/simulators",
        overview=fits.overview(console.database, console.services.reports, console.name),
        simulators=fits.of_study(console.name),
        models={base: base.rpartition("/")[2] for base in bases},
        slowed=slowed_studies(console.database),
    )


@router.post("")
def start(console: InStudy) -> Response:
    base = fits.base_models(_locked_plan(console)).get(console.text("model"))
    control, database, reports = console.text("control"), console.database, console.services.reports
    with console.errors_on(show_tab):
        fits.start(database, reports, console.name, control=control, base=base, actor=console.actor)
    return console.redirect(f"/simulators/{control}")


@router.get("/{control}")
def show_simulator(control: str, console: InStudy) -> Response:
    simulator, reports = _find(console, control), console.services.reports
    running, removed, line, body = simulator.job.is_running, 0, None, None
    if not running and (fit := simulator.fit):
        line = weights_line(fit, simulator.folder)
        overview = fits.overview(console.database, reports, console.name)
        removed = overview.since_removed.get(simulator.folder, 0)
        if simulator.comparison.is_dir():
            body = html.body(reports.run(fits.comparison_report, simulator.comparison))
    context = {"running": running, "removed": removed, "line": line, "body": body}
    return console.page("simulators/simulator", simulator=simulator, **context)


@router.get("/{control}/live")
def show_progress(control: str, console: InStudy) -> Response:
    if not (simulator := _find(console, control)).job.is_running:
        return console.redirect(f"/simulators/{control}")
    return console.page("simulators/live", simulator=simulator)


@router.get("/{control}/likeness.html")
def download_page(control: str, console: InStudy) -> Response:
    if not (path := _find(console, control).comparison / "likeness.html").is_file():
        raise NotFound("There is no comparison yet", "Go back to the simulator's page.")
    return console.download(f"{control}-{path.name}", path.read_bytes())


@router.get("/{control}/delete", dependencies=EDITORS)
def confirm_deletion(control: str, console: InStudy) -> Response:
    copies = (simulator := _find(console, control)).copies
    with console.read() as (db, study):
        using = {"runs": list(copies.in_runs), "studies": [one.name for one in copies.studies(db)]}
        return console.page_in(db, study, "simulators/delete", simulator=simulator, **using)


@router.post("/{control}/delete")
def delete(control: str, console: InStudy) -> Response:
    with console.errors_on(show_tab):
        fits.delete(console.database, _find(console, control), actor=console.actor)
    return console.redirect("/simulators")


def _locked_plan(console: InStudy) -> ResolvedProtocol:
    with console.read() as (_, study):
        if not study.locked:
            raise WrongState("The study's data are not locked", LOCK_FIRST)
        return study.current.plan


def _find(console: InStudy, control: str) -> fits.StudySimulator:
    _locked_plan(console)
    for simulator in fits.of_study(console.name):
        if simulator.control == control:
            return simulator
    raise NotFound("There is no such simulator", "Go back to the study's Simulators tab.")
