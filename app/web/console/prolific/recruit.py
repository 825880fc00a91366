from fastapi import APIRouter, Response

from app.recruiting.prolific import drafts, exclusions, publishing, reconciling, webhooks
from app.web.console.prolific.views import ThisVisit, Visit, recruit_tab
from app.web.console.sessions import Owner

router = APIRouter(prefix="/admin/studies/{name}/recruit")


@router.get("")
def show(visit: ThisVisit) -> Response:
    return recruit_tab(visit)


@router.post("/create")
def create_draft(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        options = drafts.read_options(visit.fields, visit.fields.getlist)
        _choose_exclusions(visit)
        drafts.create(visit.desk, options, visit.origin)
    return visit.go("recruit?done=created")


@router.post("/update")
def update_draft(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        drafts.update(visit.desk, visit.origin)
    return visit.go("recruit/publish")


@router.post("/discard")
def discard_draft(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        drafts.discard(visit.desk)
    return visit.go("recruit?done=discarded")


@router.post("/exclusions")
def save_exclusions(visit: ThisVisit, _: Owner) -> Response:
    _choose_exclusions(visit)
    return visit.go("recruit?done=excluded")


@router.get("/publish")
def review_publishing(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        offer = publishing.offer_to_publish(visit.desk, visit.origin)
    return _confirmation(visit, "publish", offer)


@router.post("/publish")
def publish(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        publishing.publish(visit.desk, visit.origin, shown_cents=visit.fields.get("total", ""))
    return visit.go("recruit?done=published")


@router.get("/refill")
def review_refill(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        reconciling.check(visit.desk)
        offer = publishing.offer_to_refill(visit.desk)
    return _confirmation(visit, "refill", offer)


@router.post("/refill")
def refill(visit: ThisVisit, _: Owner) -> Response:
    places, total = visit.fields.get("places", ""), visit.fields.get("total", "")
    with visit.explained_on(recruit_tab):
        reconciling.check(visit.desk)
        publishing.refill(visit.desk, shown_places=places, shown_cents=total)
    return visit.go("recruit?done=refilled")


@router.post("/pause")
def pause(visit: ThisVisit) -> Response:
    with visit.explained_on(recruit_tab):
        publishing.move(visit.desk, publishing.PAUSE)
    return visit.go("recruit?done=paused")


@router.post("/resume")
def resume(visit: ThisVisit) -> Response:
    with visit.explained_on(recruit_tab):
        publishing.resume(visit.desk)
    return visit.go("recruit?done=resumed")


@router.get("/stop")
def review_stopping(visit: ThisVisit, _: Owner) -> Response:
    with visit.desk.read() as (db, study):
        return visit.page("stop", db, study)


@router.post("/stop")
def stop(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        publishing.move(visit.desk, publishing.STOP)
    return visit.go("recruit?done=stopped")


@router.post("/check")
def check_now(visit: ThisVisit) -> Response:
    with visit.explained_on(recruit_tab):
        reconciling.check(visit.desk)
    return visit.go("recruit")


@router.post("/webhooks")
def turn_on_webhooks(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        webhooks.subscribe(visit.desk, visit.fields.get("workspace", ""), visit.origin)
    return visit.go("recruit?done=subscribed")


@router.post("/webhooks/off")
def turn_off_webhooks(visit: ThisVisit, _: Owner) -> Response:
    with visit.explained_on(recruit_tab):
        webhooks.unsubscribe(visit.desk)
    return visit.go("recruit?done=unsubscribed")


def _choose_exclusions(visit: Visit) -> None:
    offered, ticked = visit.fields.getlist("offered"), visit.fields.getlist("excluded")
    with visit.desk.write() as (db, study):
        exclusions.choose(db, study, offered=offered, ticked=ticked, actor=visit.desk.actor)


def _confirmation(visit: Visit, template: str, offer: publishing.Offer | None) -> Response:
    if offer is None:
        return visit.go("recruit")
    with visit.desk.read() as (db, study):
        return visit.page(template, db, study, offer=offer)
