"""The Recruit tab of a study on Prolific."""

from typing import Annotated

from fastapi import APIRouter, Response

from app.recruiting.prolific import (
    drafts,
    exclusions,
    publishing,
    recognition,
    reconciling,
    study_links,
    webhooks,
)
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import is_recruiter_of
from app.recruiting.prolific.payments import read_payments
from app.storage.recruiting_tables import Listing
from app.storage.tables import Status
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.prolific.tabs import ProlificConsole, with_errors_on
from app.web.console.sessions import OWNERS

router = APIRouter(prefix="/admin/studies/{name}/recruit")


def recruit_tab(console: ProlificConsole) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Recruit")
        stored = db.get(Listing, study.id)
        on_prolific = bool(stored and stored.prolific_id)
        begun = recognition.has_entrants(db, study)
        fresh = study.status != Status.CLOSED and not (on_prolific or begun)
        if not (is_recruiter_of(study) or on_prolific):
            return console.redirect("/links")
    creating = fresh and console.context.prolific.connected and console.session.is_owner
    prescreeners, prescreener_error = {}, None
    if creating:
        try:
            prescreeners = drafts.prescreeners(console.context.prolific)
        except ProlificError as error:
            prescreener_error = str(error)
    with console.read() as (db, study):
        payments = read_payments(db, study)
        return console.page_in(
            db,
            study,
            "prolific/recruit",
            listing=payments.listing,
            payments=payments,
            creating=creating,
            begun=begun,
            prescreeners=prescreeners,
            prescreener_labels=drafts.PRESCREENERS,
            prescreener_error=prescreener_error,
            link=study_links.study_link(console.origin, study),
            codes=study_links.codes(study),
            reward_cents=study.current.plan.protocol.payment.reward_cents,
            other_studies=exclusions.choices(db, study),
            excluded_ids=exclusions.excluded_ids(db, study),
            not_recruiting=publishing.why_not_recruiting(db, study, console.context.local),
            shortfall=publishing.shortfall(db, study, payments),
        )


InRecruit = Annotated[ProlificConsole, with_errors_on(recruit_tab)]


@router.get("")
def show(console: InRecruit) -> Response:
    return recruit_tab(console)


@router.post("/create", dependencies=OWNERS)
def create_draft(console: InRecruit) -> Response:
    options = drafts.read_options(console.fields, console.fields.getlist)
    _choose_exclusions(console)
    drafts.create(console.context, options, console.origin)
    return console.redirect("/recruit?done=created")


@router.post("/update", dependencies=OWNERS)
def update_draft(console: InRecruit) -> Response:
    drafts.update(console.context, console.origin)
    return console.redirect("/recruit/publish")


@router.post("/discard", dependencies=OWNERS)
def discard_draft(console: InRecruit) -> Response:
    drafts.discard(console.context)
    return console.redirect("/recruit?done=discarded")


@router.post("/exclusions", dependencies=OWNERS)
def save_exclusions(console: InRecruit) -> Response:
    _choose_exclusions(console)
    return console.redirect("/recruit?done=excluded")


@router.get("/publish", dependencies=OWNERS)
def review_publishing(console: InRecruit) -> Response:
    offer = publishing.offer_to_publish(console.context, console.origin)
    return _confirmation(console, "prolific/publish", offer)


@router.post("/publish", dependencies=OWNERS)
def publish(console: InRecruit) -> Response:
    publishing.publish(console.context, console.origin, shown_cents=console.text("total"))
    return console.redirect("/recruit?done=published")


@router.get("/refill", dependencies=OWNERS)
def review_refill(console: InRecruit) -> Response:
    reconciling.check(console.context)
    offer = publishing.offer_to_refill(console.context)
    return _confirmation(console, "prolific/refill", offer)


@router.post("/refill", dependencies=OWNERS)
def refill(console: InRecruit) -> Response:
    places, total = console.text("places"), console.text("total")
    reconciling.check(console.context)
    publishing.refill(console.context, shown_places=places, shown_cents=total)
    return console.redirect("/recruit?done=refilled")


@router.post("/pause")
def pause(console: InRecruit) -> Response:
    publishing.transition(console.context, publishing.PAUSE)
    return console.redirect("/recruit?done=paused")


@router.post("/resume")
def resume(console: InRecruit) -> Response:
    publishing.resume(console.context)
    return console.redirect("/recruit?done=resumed")


@router.get("/stop", dependencies=OWNERS)
def review_stopping(console: InRecruit) -> Response:
    return console.page("prolific/stop")


@router.post("/stop", dependencies=OWNERS)
def stop(console: InRecruit) -> Response:
    publishing.transition(console.context, publishing.STOP)
    return console.redirect("/recruit?done=stopped")


@router.post("/check")
def check_now(console: InRecruit) -> Response:
    reconciling.check(console.context)
    return console.redirect("/recruit")


@router.post("/webhooks", dependencies=OWNERS)
def turn_on_webhooks(console: InRecruit) -> Response:
    webhooks.subscribe(console.context, console.text("workspace"), console.origin)
    return console.redirect("/recruit?done=subscribed")


@router.post("/webhooks/off", dependencies=OWNERS)
def turn_off_webhooks(console: InRecruit) -> Response:
    webhooks.unsubscribe(console.context)
    return console.redirect("/recruit?done=unsubscribed")


def _choose_exclusions(console: ProlificConsole) -> None:
    offered, ticked = console.fields.getlist("offered"), console.fields.getlist("excluded")
    with console.context.write() as (db, study):
        exclusions.choose(db, study, offered=offered, ticked=ticked, actor=console.actor)


def _confirmation(
    console: ProlificConsole, template: str, offer: publishing.Offer | None
) -> Response:
    if offer is None:
        return console.redirect("/recruit")
    return console.page(template, offer=offer)
