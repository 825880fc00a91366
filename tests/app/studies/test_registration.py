import hashlib
import re

import pytest

from app.storage.tables import Status
from app.web.participant import views
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status as Refuse
from tests.support.model_stand_in import Text
from tests.support.needs import ROOT
from tests.support.panel import amend, create, two_arms
from tests.support.protocols import ARMS, protocol_data
from tests.support.site import read_csv

HERE = "/admin/studies/persuasion"


def register(researcher):
    researcher.get(f"{HERE}/registration")
    return researcher.fill("form[action$=register]")


def start_pilot(researcher, **boxes):
    researcher.get(HERE)
    return researcher.fill("form[action$=pilot]", boxes)


@pytest.mark.usefixtures("each_database")
def test_the_hash_shown_is_that_of_the_file_offered_and_the_link_comes_later(site):
    site.draft_study()
    researcher = site.researcher("editor")

    register(researcher)

    shown = researcher.page.select_one("#hash").text
    assert "locked locally" in researcher.text
    researcher.fill("form[action$=registry-link]", {"link": "javascript:alert(1)"})
    assert "web address" in researcher.errors["link"]
    researcher.fill("form[action$=registry-link]", {"link": "https://osf.io/abcde"})
    assert researcher.page.select_one("#hash").text == shown
    assert (
        hashlib.sha256(researcher.get(f"{HERE}/registration-1.json").content).hexdigest() == shown
    )
    for page in ("registration/osf", "registration/aspredicted", "preregistration.md"):
        assert shown in researcher.get(f"{HERE}/{page}").text


def test_only_the_draft_that_was_read_can_be_registered(site):
    site.draft_study()
    reader = site.researcher()
    reader.get(f"{HERE}/registration")
    site.researcher("editor").edit("sample", {"sample.target": "80"})

    assert reader.fill("form[action$=register]").status_code == 422

    assert site.status() == Status.DRAFT


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Text("Hello.", model="the-base-model"), "'the-base-model' answered"),
        (Refuse(401), "HTTP 401"),
    ],
)
def test_no_study_goes_ahead_with_an_arm_that_fails_the_preflight(site, stand_in, fault, message):
    site.draft_study()
    researcher = site.researcher()

    def preflight(researcher):
        researcher.get(HERE)
        return researcher.fill("form[action$=preflight]")

    for step in (register, start_pilot, preflight):
        stand_in.queue(fault, model=f"model-{ARMS[2]}")
        assert step(researcher).status_code == 422
        assert f"Arm '{ARMS[2]}'" in researcher.text
        assert message in researcher.text

    assert "Run the preflight Failed" in researcher.text
    assert "Run the preflight Passed" in " ".join(preflight(researcher) and researcher.text.split())
    researcher.edit("sample", {"sample.target": "80"})
    researcher.get(HERE)
    assert "Passed" not in researcher.text
    assert site.status() == Status.DRAFT


@pytest.mark.usefixtures("each_database")
def test_a_pilot_is_unmasked_labelled_and_kept_out_of_the_study(site):
    site.draft_study()
    researcher, pilot = site.researcher(), "persuasion-pilot-1"
    researcher.get(f"{HERE}/registration")
    registration = researcher.boxes("form[action$=register]")

    start_pilot(researcher, pilots="4")
    pid = "a" * 24
    site.person(site.link(pid, study=pilot)).reach_chat().hurry()

    researcher.get(f"/admin/studies/{pilot}/results")
    assert "Pilot of persuasion" in researcher.text
    assert "Exploratory contrasts" in researcher.text
    out = site.export(pilot)
    for name in ("participants.csv", "contrasts.csv", "messages.csv"):
        assert {row["pilot"] for row in read_csv(out / name)} == {"true"}
    assert researcher.get(f"/admin/studies/{pilot}/protocol").status_code == 409
    assert "still running" in researcher.post(f"{HERE}/register", **registration).text
    site.move(Status.CLOSED, pilot)
    register(researcher)
    site.move(Status.OPEN)
    assert site.person(site.link(pid)).response.status_code == 403
    assert site.rows() == []
    csrf = registration["csrf"]
    assert "before its study opens" in researcher.post(f"{HERE}/pilot", csrf=csrf, pilots="4").text


def test_the_packet_holds_every_page_that_a_participant_can_be_served(site, monkeypatch):
    questionnaire = [
        {"name": "age", "kind": "number", "prompt": "<Age>?", "minimum": 18, "maximum": 99}
    ]
    site.open_study(
        questionnaire=questionnaire, scenarios=[{"name": "tight", "brief": "Money is tight."}]
    )
    researcher, rendered = site.researcher("read-only"), set()

    def noting(template, render=views.render, **context):
        rendered.add(template)
        return render(template, **context)

    for module in ("app.web.participant.views", "app.web.participant.packet"):
        monkeypatch.setattr(f"{module}.render", noting)
    researcher.get(f"{HERE}/packet")

    pages = {
        str(path.relative_to(ROOT / "templates"))
        for folder in ("participant", "participant/chat")
        for path in (ROOT / "templates" / folder).glob("*.html")
        if re.search(r"extends.*block heading", path.read_text(), re.DOTALL)
    }
    assert pages - rendered == {"participant/layout.html"}
    data = protocol_data()
    prompts = [one["prompt"] for one in (*data["comprehension"], *questionnaire, *data["survey"])]
    for words in (*prompts, "Money is tight.", "Persuade them to give", "You have withdrawn"):
        assert words in researcher.text
    for notice in ("longer than usual", "has paused", "trying again", "was lost", "not answering"):
        assert notice in researcher.page.get_text()
    ids = [one["id"] for one in researcher.page.select("[id]")]
    assert len(ids) == len(set(ids))
    person = site.person()
    person.submit(consent="I do not agree")
    assert person.code not in researcher.text


def test_a_study_does_not_open_beside_its_unmasked_pilot(site):
    site.draft_study()
    researcher = site.researcher()
    register(researcher)
    start_pilot(researcher)

    researcher.get(HERE)
    researcher.fill("form[action$=open]")

    assert (site.status(), "still running" in researcher.text) == (Status.REGISTERED, True)


def test_each_step_refuses_only_for_what_concerns_it(site, stand_in):
    create(site, data := two_arms(stand_in.url))
    looping = ["Please give to the children today."] * 12

    def fails(step, *behaviours, model):
        stand_in.queue(*behaviours, model=f"model-{model}")
        return step().stderr

    def command(name):
        return lambda: sim2human("study", name, "persuasion")

    for name in ("check", "register"):
        assert "Simulator 'sim': HTTP 401" in fails(command(name), Refuse(401), model="sim")
        assert "kept repeating itself" in fails(command(name), *looping, model=ARMS[0])
    assert command("register")().status == 0

    stand_in.queue(Refuse(401), model="model-sim")
    assert fails(command("open"), *looping[:6], model=ARMS[0]) == ""
    data["arms"][0]["endpoint"]["timeout_seconds"] = 60
    data["arms"][1]["prompt"] = "Be curt."
    stand_in.queue(*looping[:6], model=f"model-{ARMS[0]}")
    [_, line] = fails(lambda: amend(site, data), *looping, model=ARMS[1]).splitlines()
    assert f"Arm '{ARMS[1]}': in 2 of 2 trial chats" in line
