"""The pages that show training runs, and the forms that start them and make arms of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from app.jobs.processes import can_run_models, require_train_extra
from app.runs import arms, charts, control, measures, recipes, scores
from app.runs.catalogue import Entry, every_run, find_run, find_runs
from app.runs.samples import read_samples
from app.settings import Settings
from app.web.console.pages import InConsole
from app.web.console.sessions import EDITORS
from app.web.pages import redirect
from study.common.errors import UserError
from study.common.files import digest
from study.protocol.load import BUILT_IN
from study.simulators.check_record import RULE

router = APIRouter(prefix="/admin/runs")

Chosen = Annotated[list[str], Query(alias="run", default_factory=list)]


@router.get("")
def show_runs(chosen: Chosen, console: InConsole) -> Response:
    return console.render(
        "runs/runs",
        runs=every_run(),
        chosen=chosen,
        folder=Settings().runs,
        obstacle=_obstacle(partial(require_train_extra, "Training")),
    )


@router.get("/state/{run:path}")
def show_state(run: str, console: InConsole) -> Response:
    return console.render("runs/state", run=find_run(run))


@router.get("/view/{run:path}")
def show_run(run: str, console: InConsole) -> Response:
    entry = find_run(run)
    slowed = control.slowed_studies(console.database) if entry.active or entry.can_resume else []
    return console.render("runs/run", run=entry, slowed=slowed, **_figures([entry]))


@router.get("/live/{run:path}")
def follow_run(run: str, console: InConsole, seen: str = "") -> Response:
    if not (entry := find_run(run)).active:
        return redirect(entry.address(), console.request)
    if seen == _stamp([entry]):
        return Response(status_code=204)
    return console.render("runs/live", run=entry, **_figures([entry]))


@router.get("/compare")
def compare(chosen: Chosen, console: InConsole) -> Response:
    if not 0 < len(set(chosen)) <= len(charts.STYLES):
        errors = {"": f"Tick from 1 to {len(charts.STYLES)} runs to compare."}
        return show_runs(chosen, console.with_errors(errors))
    return console.render("runs/compare", **_figures(find_runs(*chosen)))


@router.get("/compare/live")
def follow_several(chosen: Chosen, console: InConsole, seen: str = "") -> Response:
    if seen == _stamp(runs := find_runs(*chosen[: len(charts.STYLES)])):
        return Response(status_code=204)
    return console.render("runs/compared", **_figures(runs))


@router.get("/numbers/{run:path}")
def show_numbers(run: str, console: InConsole) -> Response:
    summary = (entry := find_run(run)).summary
    curves = summary.curves if summary else {}
    return console.render(
        "runs/numbers",
        run=entry,
        curves={one.label: curves[one.key] for one in measures.MEASURES if curves.get(one.key)},
        steps=sorted({step for curve in curves.values() for step in curve}),
    )


@router.get("/episodes/{run:path}")
def show_episodes(run: str, console: InConsole, step: int | None = None) -> Response:
    entry = find_run(run)
    return console.render("runs/episodes", run=entry, samples=read_samples(entry.folder, step))


@router.get("/recipe/{run:path}")
def show_recipe(run: str, console: InConsole) -> Response:
    entry = find_run(run)
    return console.render("runs/recipe", run=entry, recipe=recipes.of_run(entry))


@router.get("/new", dependencies=EDITORS)
def show_new_run(console: InConsole) -> Response:
    return console.render(
        "runs/new",
        built_in=recipes.built_in() if can_run_models() else {},
        obstacle=_obstacle(control.require_room),
        slowed=control.slowed_studies(console.database),
    )


@router.post("/new")
def start(console: InConsole) -> Response:
    with console.errors_on(show_new_run):
        entry = control.start(console.database, console.fields, actor=console.actor)
    return redirect(entry.address())


@router.post("/stop/{run:path}")
def stop(run: str, console: InConsole) -> Response:
    with console.errors_on(partial(show_run, run), status=409):
        control.stop(console.database, run, actor=console.actor)
    return redirect(find_run(run).address())


@router.post("/resume/{run:path}")
def resume(run: str, console: InConsole) -> Response:
    with console.errors_on(partial(show_run, run), status=409):
        control.resume(console.database, run, console.text("budget"), actor=console.actor)
    return redirect(find_run(run).address())


@router.post("/discard/{run:path}")
def discard(run: str, console: InConsole) -> Response:
    with console.errors_on(partial(show_run, run), status=409):
        control.discard(console.database, run, actor=console.actor)
    return redirect("/admin/runs")


@router.get("/arm/{run:path}", dependencies=EDITORS)
def show_arm_form(run: str, console: InConsole) -> Response:
    entry = find_run(run)
    controls = {name: name for name in arms.possible_controls(entry)}
    return console.render(
        "runs/arm",
        run=entry,
        checkpoints=arms.usable_checkpoints(entry),
        studies={name: name for name in arms.possible_drafts(console.database, entry)},
        controls={"": "This run's starting model (step 0)"} | controls,
        has_protocol=entry.task in BUILT_IN,
    )


@router.post("/arm/{run:path}")
def use_as_arm(run: str, console: InConsole) -> Response:
    with console.errors_on(partial(show_arm_form, run)):
        study = arms.use_as_arm(
            console.database, find_run(run), console.fields, actor=console.actor
        )
    return redirect(f"/admin/studies/{study}/protocol?saved=arms")


def _obstacle(check: Callable[[], None]) -> str:
    try:
        check()
    except UserError as error:
        return str(error)
    return ""


def _figures(runs: Sequence[Entry]) -> dict[str, Any]:
    summaries = {run.name: run.summary for run in runs if run.summary}
    return {
        "runs": runs,
        "styles": dict(zip(summaries, charts.STYLES, strict=False)),
        "main": [charts.chart(one, summaries) for one in measures.MAIN],
        "diagnostics": [charts.chart(one, summaries) for one in measures.DIAGNOSTICS],
        "panels": scores.shared_panels(summaries),
        "checks": scores.shared_checks(summaries),
        "check_rule": RULE,
        "measured_alike": scores.are_measured_alike(summaries),
        "query": urlencode([("run", run.name) for run in runs]),
        "stamp": _stamp(runs),
    }


def _stamp(runs: Sequence[Entry]) -> str:
    """An unchanged page is not swapped, which would lose the reader's selection and scrolling."""
    return digest([(run.state, run.active, run.progress, run.latest_news) for run in runs])[:16]
