from typing import Any

from fastapi import APIRouter, Request, Response

from app.ratings import raters
from app.studies import mask
from app.studies.records.ratings import (
    HOLD_MINUTES,
    coverage,
    labelled_csv,
    rater_progress,
    raters_of,
    rating_rows,
    transcripts,
)
from app.web.console.downloads import download
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.sessions import ConsoleSession, Editor, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import AppContext, Context
from app.web.pages import Fields, public_origin, redirect
from study.common.errors import UserError
from study.reports.agreement import agreement_rows

router = APIRouter(prefix="/admin/studies/{name}/ratings")


@router.get("")
def show_ratings(name: str, request: Request, session: SignedIn, services: Context) -> Response:
    return _ratings_page(name, request, session, services)


@router.post("")
def add_raters(
    name: str, request: Request, fields: Fields, session: Editor, services: Context
) -> Response:
    try:
        with services.database.write() as db:
            study = find(db, name, lock=True)
            raters.add(db, study, fields.get("labels", ""), actor=session.name)
    except UserError as error:
        errors = {"labels": str(error)}
        return _ratings_page(
            name, request, session, services, status=422, typed=fields, errors=errors
        )
    return redirect(f"{address(study)}/ratings#raters")


@router.post("/{rater}/revoke")
def revoke_link(name: str, rater: str, session: Editor, services: Context) -> Response:
    with services.database.write() as db:
        raters.revoke(db, study := find(db, name), rater, actor=session.name)
    return redirect(f"{address(study)}/ratings#raters")


@router.post("/{rater}/renew")
def renew_link(name: str, rater: str, session: Editor, services: Context) -> Response:
    with services.database.write() as db:
        raters.renew(db, study := find(db, name), rater, actor=session.name)
    return redirect(f"{address(study)}/ratings#raters")


@router.post("/download")
def download_ratings(name: str, session: Editor, services: Context) -> Response:
    with services.database.read() as db:
        content = labelled_csv(db, find(db, name))
    with services.database.write() as db:
        mask.lift(db, study := find(db, name), "ratings", actor=session.name)
        return download(db, study, session, "ratings.csv", content)


def _ratings_page(
    name: str, request: Request, session: ConsoleSession, services: AppContext, **context: Any
) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        if page := unfinished_page(db, study, session, "Ratings"):
            return page
        questions, rows = study.current.plan.protocol.ratings, rating_rows(db, study)
        if study.simulated or not questions:
            return study_page("participant/rater/unused.html", db, study, session)
    agreement = services.reports.run(agreement_rows, questions, rows) if rows else []

    with services.database.read() as db:
        study = find(db, name)
        protocol, pool = study.current.plan.protocol, transcripts(db, study)
        team, origin = raters_of(db, study), public_origin(request)
        links = {key: origin + raters.address(one) for key, one in team.items() if one.token}
        return study_page(
            "console/ratings.html",
            db,
            study,
            session,
            raters=team,
            links=links if session.may_edit else {},
            progress={key: rater_progress(pool, one, protocol) for key, one in team.items()},
            coverage=coverage(pool, protocol),
            agreement=agreement,
            hold_minutes=HOLD_MINUTES,
            most_raters=raters.MAX_RATERS,
            longest_label=raters.MAX_LABEL_CHARACTERS,
            **context,
        )
