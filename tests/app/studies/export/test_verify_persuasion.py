"""A donation is in its transcript, so here the task's own outcome is checked too."""

import shutil

import pytest

from app.rights import retention
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.records import panel_episodes
from study.dialogue.episode import Decided, Episode, Failed, Left, StopReason
from study.protocol.panel_schedule import Attempt
from tests.support.forging import everywhere, set_cell, set_manifest, verified

CHECK = {"kind": "choice", "prompt": "Pick b", "options": ["a", "b"], "answer": "b"}


@pytest.fixture(autouse=True)
def without_results(monkeypatch):
    monkeypatch.setattr("study.export.verify.result_checks", lambda _: [])


def failures(folder):
    return {name: said for name, said in verified(folder).items() if said.startswith("failed")}


def play_the_panel(site):
    # It would give $0.40 on average, and this time gave $1.
    events = (Left("user"), Decided("user", 1.0, 0.4))
    with site.database.write() as db:
        study = lifecycle.find(db, "persuasion")
        for number, one in enumerate(panel_episodes.planned_episodes(study)[:3]):
            episode = Episode(one.scenario.id, events, StopReason.STOPPED_EARLY, {"donation": 0.4})
            if number == 2:
                failed = Failed("user", StopReason.TIMEOUT)
                episode = Episode(one.scenario.id, (failed,), failed.reason, None)
            panel_episodes.record(db, study, one.key, Attempt(episode, 1), round=0)


def test_a_study_verifies_throughout_its_life_and_its_forgeries_do_not(site):
    endpoint = {"url": site.model_url, "model": "sim"}
    site.open_study(
        questionnaire=[CHECK | {"name": "awake", "required": False}],
        outcomes=[
            {"name": "donation", "primary": True, "smallest_effect": 0.2},
            {"name": "gave", "source": "donation", "at_least": 1},
        ],
        contrasts=[{"outcome": "donation", "control": "aardvark"}],
        panel={
            "simulators": [{"name": "s", "family": "f", "use": "held-out", "endpoint": endpoint}]
        },
    )
    play_the_panel(site)
    people = [site.person().reach_chat() for _ in range(2)]
    # The second leaves the check blank, which fails it and leaves no answer on record.
    for person, answers in zip(people, ({"awake": "b"}, {}), strict=True):
        person.submit(**answers)
        person.read_reply()
    people[0].chat("Call 202-555-0143").hurry("0.50")
    # The first export is the unblinding, and the second person is still chatting.
    assert failures(site.export()) == {}

    researcher = site.researcher()
    researcher.edit("contrasts", {"analysis.alpha": "0.1"})
    researcher.amend()
    people[1].hurry("2.00")
    site.move(Status.CLOSED)
    with site.database.write() as db:
        retention.apply(db, lifecycle.find(db, "persuasion"), text=True, actor="test")
    honest = site.export()
    assert failures(honest) == {}
    assert "Amendment 1 came after unblinding, and changed" in verified(honest)["blinding"]

    def deny_the_late_amendment(manifest):
        manifest.update(exploratory=False, exploratory_because=None)
        manifest["amendments"][0]["after_unblinding"] = False

    for number, (forge, check, words) in enumerate(
        [
            (set_cell("participants.csv", 0, donation="0.75"), "participants", "should be 0.5"),
            (set_cell("participants.csv", 0, gave="1"), "participants", "gave is 1.0"),
            (set_cell("participants.csv", 1, donation=""), "participants", "should be 2.0"),
            (set_cell("participants.csv", 1, donation="9"), "ranges", "should be from 0 to 2"),
            (set_cell("panel.csv", 0, donation="1"), "panel", "should be 0.4"),
            (set_cell("panel.csv", 0, gave="0"), "panel", "gave is 0.0, and should be 1.0"),
            (
                everywhere(deny_the_late_amendment, ["manifest.json"]),
                "blinding",
                "the analysis was amended after unblinding",
            ),
            (set_manifest(exploratory=False, pilot=True), "blinding", "it is a pilot"),
        ]
    ):
        forge(copy := shutil.copytree(honest, site.folder / f"forged-{number}"))
        assert words in failures(copy)[check]
