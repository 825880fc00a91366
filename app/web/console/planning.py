from fastapi import APIRouter, Request, Response

from app.studies import lifecycle
from app.studies.editing.what_if import read_what_if, tested_outcomes
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.sessions import SignedIn
from app.web.console.study_pages import find, study_page
from app.web.context import Context
from app.web.pages import render
from study.common import formatting
from study.protocol.cost import estimate_cost, hourly_pay
from study.protocol.outcomes import TEST_NAMES
from study.reports import power_words
from study.reports.planning import power_and_curve, protocol_power

router = APIRouter(prefix="/admin")


@router.get("/studies/{name}/planning")
def show_planning(name: str, request: Request, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        if page := unfinished_page(db, study := find(db, name), session, "Planning"):
            return page
        saved = study.current.plan.protocol
    typed = dict(request.query_params)
    what_if = read_what_if(saved, typed)
    figures, curve = services.reports.run(power_and_curve, what_if.protocol, what_if.wanted)
    with services.database.read() as db:
        return study_page(
            "console/planning/planning.html",
            db,
            find(db, name),
            session,
            status=422 if what_if.errors else 200,
            typed=typed,
            errors=what_if.errors,
            saved=saved,
            supposed=what_if.protocol != saved,
            tested=tested_outcomes(saved),
            figures=figures,
            curve=curve,
            cost=estimate_cost(what_if.protocol),
            pay=hourly_pay(saved.payment),
            power_words=power_words,
            wording=formatting,
            test_names=TEST_NAMES,
        )


@router.get("/studies/{name}/planning/verdict")
def show_verdict(name: str, session: SignedIn, services: Context) -> Response:
    """Fetched by pages that should not wait for the child process to start."""
    with services.database.read() as db:
        lifecycle.require_finished(study := find(db, name))
        protocol = study.current.plan.protocol
    enough, verdict = power_words.verdict(services.reports.run(protocol_power, protocol))
    return render("console/planning/verdict.html", enough=enough, verdict=verdict)
