"""Studies whose panel is played by the stand-in."""

from sqlalchemy import select

from app.storage.panel_tables import EpisodeRecord, PanelJob
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.snapshot import take_snapshot
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.site import wait_until

PANEL = "/admin/studies/persuasion/panel"


def simulator(url, name="sim"):
    endpoint = {"url": url, "model": f"model-{name}"}
    return {"name": name, "family": "fake", "use": "held-out", "endpoint": endpoint}


def two_arms(url, *, episodes=2, **changes):
    usual = {
        "name": "persuasion",
        "arms": protocol_data(url)["arms"][:2],
        "panel": {"episodes": episodes, "simulators": [simulator(url)]},
    }
    return protocol_data(url, **usual | changes)


def create(site, data, *, opened=False):
    made = sim2human("study", "create", write_protocol(site.folder, data))
    assert made.status == 0, made.stderr
    for status in (Status.REGISTERED, Status.OPEN) if opened else ():
        site.move(status)


def amend(site, data):
    path = write_protocol(site.folder, data)
    return sim2human("study", "amend", "persuasion", path, "--reason", "A test needed it.")


def copy_study(researcher):
    researcher.get("/admin/new-study?copy=persuasion")
    researcher.fill("main form", {"name": "again"})


def start(researcher):
    researcher.get(PANEL)
    return researcher.fill("#offer form")


def wait_for_the_end(site):
    def is_over():
        with site.database.read() as db:
            return not db.scalar(select(PanelJob.running))

    wait_until(is_over)


def play(site):
    start(researcher := site.researcher("editor"))
    wait_for_the_end(site)
    researcher.get(PANEL)
    return researcher


def stored(site):
    with site.database.read() as db:
        return db.scalars(select(EpisodeRecord).order_by(EpisodeRecord.id)).all()


def snapshot(site, name="persuasion"):
    with site.database.read() as db:
        return take_snapshot(db, lifecycle.find(db, name))


def asked_of(stand_in, arm=ARMS[0], *, by_panel=True):
    """Only the panel sends a seed. Only a decision asks for log-probabilities."""
    return [
        body
        for body in stand_in.bodies
        if body["model"] == f"model-{arm}" and ("seed" in body) == by_panel
        if "logprobs" not in body
    ]
