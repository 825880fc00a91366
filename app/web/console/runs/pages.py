"""The pages that show runs."""

from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from app.jobs.processes import require_train_extra
from app.runs import charts, control, measures, recipes, scores
from app.runs.catalogue import Entry, every_run, find_run, find_runs
from app.runs.samples import read_samples
from app.settings import Settings
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.context import Context
from app.web.pages import redirect, render
from study.common.errors import UserError
from study.common.files import digest

router = APIRouter(prefix="/admin/runs")

Chosen = Annotated[list[str], Query(alias="run", default_factory=list)]


@router.get("")
def show_runs(session: SignedIn) -> Response:
    return _list_page(session)


@router.get("/state/{run:path}")
def show_state(run: str, session: SignedIn) -> Response:
    return render("console/runs/state.html", run=find_run(run))


@router.get("/view/{run:path}")
def show_run(run: str, session: SignedIn, services: Context) -> Response:
    return run_page(find_run(run), session, services)


@router.get("/live/{run:path}")
def follow_run(run: str, request: Request, session: SignedIn, seen: str = "") -> Response:
    if not (entry := find_run(run)).active:
        return redirect(entry.address(), request)
    if seen == _stamp([entry]):
        return Response(status_code=204)
    return render("console/runs/live.html", session=session, run=entry, **_figures([entry]))


@router.get("/compare")
def compare(chosen: Chosen, session: SignedIn) -> Response:
    if not 0 < len(set(chosen)) <= len(charts.PENS):
        errors = {"": f"Tick from 1 to {len(charts.PENS)} runs to compare."}
        return _list_page(session, status=422, chosen=chosen, errors=errors)
    return render("console/runs/compare.html", session=session, **_figures(find_runs(*chosen)))


@router.get("/compare/live")
def follow_several(chosen: Chosen, session: SignedIn, seen: str = "") -> Response:
    if seen == _stamp(runs := find_runs(*chosen[: len(charts.PENS)])):
        return Response(status_code=204)
    return render("console/runs/compared.html", **_figures(runs))


@router.get("/numbers/{run:path}")
def show_numbers(run: str, session: SignedIn) -> Response:
    summary = (entry := find_run(run)).summary
    curves = summary.curves if summary else {}
    return render(
        "console/runs/numbers.html",
        session=session,
        run=entry,
        curves={one.label: curves[one.key] for one in measures.MEASURES if curves.get(one.key)},
        steps=sorted({step for curve in curves.values() for step in curve}),
    )


@router.get("/episodes/{run:path}")
def show_episodes(run: str, session: SignedIn, step: int | None = None) -> Response:
    samples = read_samples((entry := find_run(run)).folder, step)
    return render("console/runs/episodes.html", session=session, run=entry, samples=samples)


@router.get("/recipe/{run:path}")
def show_recipe(run: str, session: SignedIn) -> Response:
    if (entry := find_run(run)).summary:
        recipe = recipes.as_toml(entry.summary.manifest.recipe)
    else:
        path = entry.job.recipe
        recipe = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    return render("console/runs/recipe.html", session=session, run=entry, recipe=recipe)


def run_page(
    run: Entry, session: ConsoleSession, services: Context, *, problem: str = ""
) -> Response:
    with services.database.read() as db:
        slowed = control.slowed_studies(db) if run.active or run.can_resume else []
    return render(
        "console/runs/run.html",
        status=409 if problem else 200,
        session=session,
        run=run,
        slowed=slowed,
        errors={"": problem} if problem else {},
        **_figures([run]),
    )


def _list_page(session: ConsoleSession, **context: Any) -> Response:
    try:
        require_train_extra("Training")
        obstacle = ""
    except UserError as error:
        obstacle = str(error)
    common: dict[str, Any] = {
        "chosen": [],
        "errors": {},
        "folder": Settings().runs,
        "obstacle": obstacle,
    }
    return render("console/runs/runs.html", session=session, runs=every_run(), **(common | context))


def _figures(runs: Sequence[Entry]) -> dict[str, Any]:
    summaries = {run.name: run.summary for run in runs if run.summary}
    return {
        "runs": runs,
        "pens": dict(zip(summaries, charts.PENS, strict=False)),
        "main": [charts.chart(one, summaries) for one in measures.MAIN],
        "diagnostics": [charts.chart(one, summaries) for one in measures.DIAGNOSTICS],
        "panels": scores.shared_panels(summaries),
        "measured_alike": scores.are_measured_alike(summaries),
        "query": urlencode([("run", run.name) for run in runs]),
        "stamp": _stamp(runs),
    }


def _stamp(runs: Sequence[Entry]) -> str:
    """An unchanged page is not swapped, which would lose the reader's selection and scrolling."""
    return digest([(run.state, run.active, run.progress, run.latest_news) for run in runs])[:16]
