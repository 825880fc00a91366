"""A study's Ratings tab."""

from fastapi import APIRouter, Response

from app.ratings import raters
from app.ratings.assignments import rater_progress
from app.studies import mask
from app.studies.records.ratings import (
    HOLD_MINUTES,
    coverage,
    labelled_csv,
    raters_of,
    rating_rows,
    transcripts,
)
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.pages import InStudy
from app.web.pages import public_origin
from study.reports.agreement import agreement_rows

router = APIRouter(prefix="/admin/studies/{name}/ratings")


@router.get("")
def show_ratings(console: InStudy) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Ratings")
        questions, rows = study.current.plan.protocol.ratings, rating_rows(db, study)
        if study.simulated or not questions:
            return console.page_in(db, study, "nothing_to_rate")
    agreement = console.services.reports.run(agreement_rows, questions, rows) if rows else []

    with console.read() as (db, study):
        protocol, pool = study.current.plan.protocol, transcripts(db, study)
        team, origin = raters_of(db, study), public_origin(console.request)
        links = {key: origin + raters.address(one) for key, one in team.items() if one.token}
        return console.page_in(
            db,
            study,
            "ratings",
            raters=team,
            links=links if console.session.may_edit else {},
            progress={key: rater_progress(pool, one) for key, one in team.items()},
            coverage=coverage(pool, protocol),
            agreement=agreement,
            hold_minutes=HOLD_MINUTES,
            most_raters=raters.MAX_RATERS,
            longest_label=raters.MAX_LABEL_CHARACTERS,
        )


@router.post("")
def add_raters(console: InStudy) -> Response:
    with console.errors_on(show_ratings, "labels"), console.write(lock=True) as (db, study):
        raters.add(db, study, console.text("labels"), actor=console.actor)
    return console.redirect("/ratings#raters")


@router.post("/{rater}/revoke")
def revoke_link(rater: str, console: InStudy) -> Response:
    with console.write() as (db, study):
        raters.revoke(db, study, rater, actor=console.actor)
    return console.redirect("/ratings#raters")


@router.post("/{rater}/renew")
def renew_link(rater: str, console: InStudy) -> Response:
    with console.write() as (db, study):
        raters.renew(db, study, rater, actor=console.actor)
    return console.redirect("/ratings#raters")


@router.post("/download")
def download_ratings(console: InStudy) -> Response:
    with console.read() as (db, study):
        table = labelled_csv(db, study)
    with console.write() as (db, study):
        mask.record_look(db, study, "ratings", actor=console.actor)
    return console.download("ratings.csv", table)
