"""The built-in study that `sim2human demo` opens."""

from itertools import count

from app.jobs.processes import LocalServer
from app.settings import Settings
from app.storage.database import Database
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.models import store_weights
from app.studies.records.panel_episodes import take_over
from app.studies.steps import run_preflight
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve

ACTOR = "demo"


def open_demo(settings: Settings, database: Database, local: LocalServer) -> str:
    """Return the name of an open demo study, which is the last one if that still serves."""
    resolved = resolve(open_protocol("persuasion"))
    store_weights(settings, resolved)
    plan = run_preflight(resolved.plan, local)
    with database.write() as db:
        for number in count(1):
            name = "demo" if number == 1 else f"demo-{number}"
            if (study := lifecycle.lookup(db, name)) is None:
                break
            theirs = study.current.plan
            same = (theirs.protocol, theirs.arms) == (plan.protocol, plan.arms)
            if study.status == Status.OPEN and same and not theirs.task_has_changed:
                return name
        study = lifecycle.create(db, plan, name=name, actor=ACTOR)
        take_over(db, study, resolved.found)
        lifecycle.register(db, study, plan, link=None, actor=ACTOR)
        lifecycle.move(db, study, Status.OPEN, actor=ACTOR)
        return name
