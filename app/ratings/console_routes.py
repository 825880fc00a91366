from typing import Any

from fastapi import APIRouter, Request, Response

from app.admin.downloads import download
from app.admin.sessions import ConsoleSession, Editor, SignedIn
from app.admin.study_pages import address, find, study_page
from app.editor.unfinished import unfinished_page
from app.pages import Fields, public_origin, redirect
from app.ratings import raters
from app.ratings.pool import HOLD_MINUTES, transcripts
from app.ratings.progress import coverage, rater_progress
from app.ratings.records import labelled_csv, rating_rows
from app.services import Running, Services
from app.studies import mask
from study.errors import UserError
from study.reports.agreement import agreement_rows

router = APIRouter(prefix="/admin/studies/{name}/ratings")


@router.get("")
def show_ratings(name: str, request: Request, session: SignedIn, services: Services) -> Response:
    return _ratings_page(name, request, session, services)


@router.post("")
def add_raters(
    name: str, request: Request, fields: Fields, session: Editor, services: Services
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
def revoke_link(name: str, rater: str, session: Editor, services: Services) -> Response:
    with services.database.write() as db:
        raters.revoke(db, study := find(db, name), rater, actor=session.name)
    return redirect(f"{address(study)}/ratings#raters")


@router.post("/{rater}/renew")
def renew_link(name: str, rater: str, session: Editor, services: Services) -> Response:
    with services.database.write() as db:
        raters.renew(db, study := find(db, name), rater, actor=session.name)
    return redirect(f"{address(study)}/ratings#raters")


@router.post("/download")
def download_ratings(name: str, session: Editor, services: Services) -> Response:
    with services.database.read() as db:
        content = labelled_csv(db, find(db, name))
    with services.database.write() as db:
        mask.lift(db, study := find(db, name), "ratings", actor=session.name)
        return download(db, study, session, "ratings.csv", content)


def _ratings_page(
    name: str, request: Request, session: ConsoleSession, services: Running, **context: Any
) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        if page := unfinished_page(db, study, session, "Ratings"):
            return page
        questions, rows = study.current.plan.protocol.ratings, rating_rows(db, study)
        if study.simulated or not questions:
            return study_page("ratings/unused.html", db, study, session)
    agreement = services.reports.run(agreement_rows, questions, rows) if rows else []

    with services.database.read() as db:
        study = find(db, name)
        protocol, pool = study.current.plan.protocol, transcripts(db, study)
        team, origin = raters.of_study(db, study), public_origin(request)
        links = {key: origin + raters.address(one) for key, one in team.items() if one.token}
        return study_page(
            "ratings/console.html",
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
