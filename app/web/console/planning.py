"""A study's Planning tab: its power and its cost."""

from fastapi import APIRouter, Response

from app.studies import lifecycle, spending
from app.studies.editing.what_if import read_what_if, tested_outcomes
from app.studies.records.panel_episodes import keeper
from app.web.console.editor.unfinished import stop_if_unfinished
from app.web.console.pages import InStudy
from app.web.pages import render
from study.common import formatting
from study.dialogue.usage import in_dollars
from study.protocol.cost import MODEL_COST_METHOD, estimate_cost, hourly_pay, model_costs
from study.reports import power_words
from study.reports.planning import power_and_curve, protocol_power
from study.stats.hypothesis_tests import TESTS

router = APIRouter(prefix="/admin/studies/{name}/planning")


@router.get("")
def show_planning(console: InStudy) -> Response:
    with console.read() as (db, study):
        stop_if_unfinished(console, db, study, "Planning")
        plan, source = study.current.plan, keeper(study)
        used, over_budget = spending.spending(db, study), spending.why_over_budget(db, study)
    saved = plan.protocol
    typed = dict(console.request.query_params)
    what_if = read_what_if(saved, typed)
    figures, curve = console.services.reports.run(power_and_curve, what_if.protocol, what_if.wanted)
    return console.with_errors({**what_if.errors, **console.errors}, console.status).page(
        "planning/planning",
        typed=typed | dict(console.fields if console.errors else {}),
        saved=saved,
        supposed=what_if.protocol != saved,
        tested=tested_outcomes(saved),
        figures=figures,
        curve=curve,
        cost=estimate_cost(what_if.protocol),
        pay=hourly_pay(saved.payment),
        forecasts=model_costs(plan, what_if.protocol.sample.target),
        method=MODEL_COST_METHOD,
        spending=used,
        over_budget=over_budget,
        source=source,
        in_dollars=in_dollars,
        power_words=power_words,
        wording=formatting,
        tests=TESTS,
    )


@router.post("/budget")
def set_budget(console: InStudy) -> Response:
    with console.errors_on(show_planning, "budget"), console.write() as (db, study):
        spending.set_budget(db, study, console.text("budget"), actor=console.actor)
    return console.redirect("/planning#model-cost")


@router.get("/verdict")
def show_verdict(console: InStudy) -> Response:
    """Fetched by pages that should not wait for the child process to start."""
    with console.read() as (_, study):
        lifecycle.require_finished(study)
        protocol = study.current.plan.protocol
    enough, verdict = power_words.verdict(console.services.reports.run(protocol_power, protocol))
    return render("console/planning/verdict.html", enough=enough, verdict=verdict)
