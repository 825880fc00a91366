"""What a load balancer and Prometheus ask for."""

import hmac
from collections.abc import Iterator
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.jobs import metrics
from app.participants import waiting_room
from app.settings import Settings
from app.storage.database import UNAVAILABLE, is_disk_full
from app.storage.tables import ReplyJob, Status, Study
from app.studies.records.counts import count
from app.web.context import AppContext, Context

router = APIRouter()


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
def show_readiness(services: Context) -> Response:
    reason = _why_not_ready(services)
    return PlainTextResponse(reason or "ok", 503 if reason else 200)


@router.get("/metrics")
def show_metrics(request: Request, services: Context) -> Response:
    if (token := Settings().metrics_token) is None:
        raise HTTPException(404)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.encode("latin-1"), token.get_secret_value().encode())
    if not (scheme.lower() == "bearer" and matches):
        advice = "Send SIM2HUMAN_METRICS_TOKEN as a bearer token."
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
    ready = not _why_not_ready(services)
    gauges = [GaugeMetricFamily("sim2human_ready", "1 if /healthz answers 200", ready)]
    # The other figures matter most when the database is down.
    with suppress(*UNAVAILABLE), services.database.read() as db:
        gauges += _study_gauges(db)
    return Response(metrics.exposition(gauges), media_type=CONTENT_TYPE_LATEST)


def _why_not_ready(services: AppContext) -> str | None:
    if services.replies.is_ending:
        return "shutting down"
    try:
        with services.database.snapshot() as connection:
            connection.execute(select(1))
    except UNAVAILABLE:
        return "the database can't be reached"
    if trouble := services.database.trouble:
        return "the database's disk is full" if is_disk_full(trouble) else "the database is failing"
    return None


def _study_gauges(db: Session) -> Iterator[GaugeMetricFamily]:
    owed = db.scalar(select(func.count()).select_from(ReplyJob))
    yield GaugeMetricFamily("sim2human_replies_owed", "Replies that people are waiting for", owed)
    people = GaugeMetricFamily(
        "sim2human_participants", "In open and paused studies", labels=["study", "status"]
    )
    waiting = GaugeMetricFamily("sim2human_waiting", "People in line for a chat", labels=["study"])
    paused = GaugeMetricFamily("sim2human_paused", "1 while a study is paused", labels=["study"])
    running = select(Study).filter_by(rehearsal=None)
    for study in db.scalars(running.where(Study.status.in_((Status.OPEN, Status.PAUSED)))):
        counts = count(db, study)
        for status, number in (counts.assigned + counts.unassigned).items():
            people.add_metric([study.name, status], number)
        waiting.add_metric([study.name], waiting_room.length(db, study))
        paused.add_metric([study.name], study.status == Status.PAUSED)
    yield from (people, waiting, paused)
