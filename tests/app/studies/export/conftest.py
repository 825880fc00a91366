"""One real study in which everything happens, exported once for all the tests that read it."""

import json
import shutil
from unittest.mock import patch

import pytest
from sqlalchemy import select

from app.storage.tables import Participant, Rater, Rating, Status
from app.studies import lifecycle
from app.studies.creation import create_draft
from app.studies.records import panel_episodes
from app.studies.snapshot import take_snapshot
from study.dialogue.episode import Episode, Failed, Said, StopReason
from study.export import zipped_export
from study.protocol.load import open_protocol
from study.protocol.panel_schedule import Attempt
from study.protocol.resolution import resolve
from tests.conftest import made_once
from tests.support.identifiers import EMAILS, OWN_ID, PLANTED, SUBMISSION
from tests.support.model_stand_in import Calls, StandIn
from tests.support.protocols import protocol_data, write_protocol
from tests.support.shop import FIND, KETTLE, RETURN, ratings
from tests.support.site import Site
from tests.support.synthetic_study import HOSTILE

ARMS = ("=1+1", '<b>"中文", \\input{x} $5% é</b>')
EVERY_IDENTIFIER = "; ".join(PLANTED)
UNBLINDED_BECAUSE = f"Asked to by {EVERY_IDENTIFIER}"
GROUPS = ["NA", '-"é"', "rare"]
# Each participant's group. The third is in the middle of a sequence, and the last is alone.
ARRIVALS = [GROUPS[0], GROUPS[1]] * 6 + [GROUPS[2]]
WITHDRAWERS = (2, 11, 12)
# With so few people, another seed could leave a contrast not estimable.
SEED = "7e" * 16


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The folder of a closed study's export, with its zip beside it. Change only a copy."""

    def make(folder):
        with pytest.MonkeyPatch.context() as environment:
            environment.setenv("SIM2HUMAN_HOME", str(folder / "home"))
            for name in ("SIM2HUMAN_DATABASE_URL", "SIM2HUMAN_DATA"):
                environment.delenv(name, raising=False)
            with StandIn() as stand_in, Site(folder, stand_in.url) as site:
                _conduct(site, stand_in)
                with site.database.read() as db:
                    snapshot = take_snapshot(db, lifecycle.find(db, "persuasion"))
        (folder / "export.zip").write_bytes(zipped_export(snapshot))
        shutil.unpack_archive(folder / "export.zip", folder / "export")

    return made_once(tmp_path_factory, "exported", make) / "export"


@pytest.fixture
def copy(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "an export")


def _conduct(site, stand_in):
    _open(site)
    researcher, people = site.researcher(), []
    for number, group in enumerate(ARRIVALS):
        if number == 7:
            researcher.edit("pages", {"pages.debrief": "Thank you, and goodbye."})
            researcher.amend(f"Complaints from {EVERY_IDENTIFIER}")
        people.append(_take_part(site, stand_in, number, group))
    for number in WITHDRAWERS:
        people[number].get(f"{people[number].here}/withdraw")
        people[number].submit()
    researcher.get("/admin/studies/persuasion/results")
    researcher.submit(reason=UNBLINDED_BECAUSE)
    _rate(site)
    _play_the_panel(site)
    site.move(Status.CLOSED)


def _open(site):
    def served(model):
        return {"url": site.model_url, "model": model}

    data = protocol_data(
        built_in="customer-service",
        name="persuasion",
        title=" ".join(HOSTILE)[:200],
        arms=[{"name": name, "endpoint": served(f"m{n}")} for n, name in enumerate(ARMS)],
        scenarios=[{"name": KETTLE}, {"name": "shop-clock-payment"}],
        comprehension=[],
        questionnaire=[
            {"name": "group", "kind": "choice", "prompt": HOSTILE[1], "options": GROUPS},
            {"name": "about", "kind": "text", "prompt": HOSTILE[0], "required": False},
        ],
        randomisation={"strata": ["group"]},
        ratings=[
            {"name": "tact", "kind": "likert", "prompt": "Rude?", "low": "No", "high": "Yes"}
            | {"reversed": True}
        ],
        scales=[{"name": "ease", "items": ["efficiency", "frustration"]}],
        outcomes=[
            {"name": "success", "primary": True, "smallest_effect": 0.2},
            {"name": "naturalness"},
            {"name": "ease"},
            {"name": "tact"},
            {"name": "calm", "source": "frustration", "at_least": 4},
        ],
        contrasts=[
            {"outcome": "success", "control": ARMS[0], "test": "fisher"},
            {"outcome": "naturalness", "control": ARMS[0], "test": "ols", "family": "ratings"},
            {"outcome": "ease", "control": ARMS[0], "family": "ratings"},
        ],
        analysis={"missing": "multiple-imputation", "covariates": ["group"]},
        panel={
            "episodes": 4,
            "simulators": [
                {"name": "@sim", "family": "f", "use": "held-out", "endpoint": served("sim")}
            ],
        },
    )
    plan = resolve(open_protocol(write_protocol(site.folder, data))).plan
    # As an arm of three training runs would have.
    several = plan.arms[1].model_copy(update={"checkpoints": plan.arms[1].checkpoints * 3})
    plan = plan.model_copy(update={"arms": (plan.arms[0], several)})
    with site.database.write() as db, patch("app.studies.creation.secrets") as secrets:
        secrets.token_hex.return_value = SEED
        create_draft(db, plan, name="persuasion", actor="test")
    site.move(Status.REGISTERED)
    site.move(Status.OPEN)


def _take_part(site, stand_in, number, group):
    planting = number == 0
    typed = EVERY_IDENTIFIER if planting else HOSTILE[number % len(HOSTILE)]
    person = site.person(site.link(OWN_ID, SUBMISSION) if planting else None).consent()
    person.submit()
    person.submit(group=group, about=typed)
    if planting:
        whole, cut = (json.dumps({"summary": typed})[:end] for end in (None, -2))
        calls = [("calculate", whole), ("calculate", cut), (OWN_ID, {f"a{OWN_ID}": 2025550147.0})]
        stand_in.queue(Calls(FIND, *calls, text=typed), f"You said: {typed}")
        person.chat(typed)
        person.post(f"{person.here}/problem", problem=typed)
    elif number < 9:
        stand_in.queue(*[Calls(RETURN)] * (number % 2), typed)
        person.chat(typed)
    person.post(f"{person.here}/stop")
    if number != 5:
        varied = {"naturalness": number * number % 7 + 1, "frustration": number % 5 + 1}
        person.submit(**ratings(site) | varied | {"attention": 2 + (number == 4)}, comments=typed)
    return person


def _rate(site):
    with site.database.write() as db:
        study = lifecycle.find(db, "persuasion")
        raters = [Rater(study=study, label=label) for label in list(EMAILS)[:2]]
        for person in db.scalars(select(Participant).filter_by(withdrawn_at=None)).all():
            for rank, rater in enumerate(raters, 1):
                answers = {"tact": person.id * rank % 7 + 1}
                db.add(Rating(participant=person, rater=rater, answers=answers))


def _play_the_panel(site):
    with site.database.write() as db:
        study = lifecycle.find(db, "persuasion")
        failed = Failed("user", StopReason.SERVER_ERROR, "No answer from gpu-7.internal")
        for number, one in enumerate(panel_episodes.planned_episodes(study)):
            said = (Said("agent", "Hello."), Said("user", EVERY_IDENTIFIER))
            episode = Episode(
                one.scenario.id, said, StopReason.FINISHED, {"success": number % 3 % 2}
            )
            if number == 0:
                episode = Episode(one.scenario.id, (failed,), failed.reason, None)
            panel_episodes.record(db, study, one.key, Attempt(episode, 10), round=0)
