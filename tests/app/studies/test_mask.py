"""While a study is masked, what could give a person's arm or outcome is hidden or on record."""

import json

import pytest

from app.storage.tables import Status
from tests.support.model_stand_in import Status as Refuse
from tests.support.panel import amend, two_arms
from tests.support.protocols import ARMS, protocol_data
from tests.support.rating import TAB, add_raters, open_rated_study

HERE = "/admin/studies/persuasion"


def unblindings(site):
    return [(action, detail) for _, action, detail in site.log() if action.startswith("unblinded")]


@pytest.fixture
def paused(site, stand_in):
    """Three people met a broken arm, and the others finished."""
    site.open_study(arms=protocol_data(site.model_url)["arms"][:2])
    gone = Refuse(404, message=f"The model `model-{ARMS[1]}` is gone.")
    stand_in.queue(*[gone] * 4, model=f"model-{ARMS[1]}")
    people = [site.person().consent() for _ in range(6)]
    for person in people:
        if person.understand().read_reply().step == "chat":
            person.hurry()
    assert site.status() == Status.PAUSED


@pytest.mark.usefixtures("paused")
def test_the_monitor_tells_no_arm_from_another_and_nobody_from_the_rest(site):
    researcher = site.researcher("read-only")

    researcher.get(HERE)
    assert [row[:3] for row in researcher.table("#counts table")[1:]] == [["All arms", "6", "3"]]
    assert [row[:4] for row in researcher.table("#models table")[1:]] == [
        ["All arms", "3", "–", "–"]
    ]
    researcher.get(f"{HERE}/participants")
    heading, *rows = researcher.table("main table")
    assert heading == ["Participant", "Status", "Arrived"]
    assert {row[1] for row in rows} == {"Ended"}
    researcher.get(f"{HERE}/log")
    assert not any(secret in researcher.received for secret in (*ARMS, "Arm A", "is gone"))
    assert unblindings(site) == []


@pytest.mark.usefixtures("paused")
def test_the_failing_arm_can_be_found_on_record_without_unmasking_the_results(site):
    researcher = site.researcher("editor")
    researcher.get(HERE)

    researcher.fill("form[action$=failures]")

    assert f"{ARMS[1]}: 3 failed chats" in researcher.text
    assert ARMS[0] not in researcher.received
    assert f"The model `model-{ARMS[1]}` is gone" in researcher.text
    assert unblindings(site) == [("unblinded the failures by arm", "")]
    assert researcher.get(f"{HERE}/export.zip").url.path == f"{HERE}/results"
    site.move(Status.CLOSED)
    researcher.get(f"{HERE}/results")
    assert "While it was masked, researchers saw which arms were failing" in researcher.text


@pytest.mark.usefixtures("paused")
def test_a_preflight_that_names_an_arm_after_failed_chats_is_on_record(site):
    researcher = site.researcher("editor")
    researcher.get(HERE)

    researcher.fill("form[action$=open]")

    assert ARMS[1] in researcher.text
    assert unblindings(site) == [("unblinded the failures by arm", "")]


@pytest.mark.usefixtures("paused")
def test_a_preflight_that_names_only_a_simulator_unblinds_nothing(site, stand_in):
    stand_in.queue(Refuse(401), model="model-sim")

    assert "Simulator 'sim'" in amend(site, two_arms(stand_in.url)).stderr
    assert unblindings(site) == []


@pytest.mark.usefixtures("paused")
def test_trying_an_arm_after_failed_chats_is_on_record(site):
    researcher = site.researcher("editor")
    researcher.get(f"{HERE}/protocol")

    researcher.fill("form[action$=preview]", {"arm": "1"})

    assert unblindings(site) == [("unblinded the failures by arm", "")]


def test_a_chat_is_read_only_on_record_and_never_with_its_arm_or_answers(site):
    site.open_study()
    person = site.person().reach_chat().chat("<i>Mail</i> me at kim@example.org")
    person.hurry(amount="1.37", comments="A remark")
    researcher = site.researcher("editor")
    researcher.get(f"{HERE}/participants")
    link = researcher.page.select_one("tbody a")["href"]

    researcher.get(link)
    assert "Mail" not in researcher.received
    researcher.fill("form[action$=read]")

    assert "<i>Mail</i> me at [email]" in researcher.text
    assert not any(secret in researcher.received for secret in (*ARMS, "1.37", "A remark"))
    assert unblindings(site) == [("unblinded one chat", link.rpartition("/")[2])]
    site.move(Status.CLOSED)
    researcher.get(link)
    assert f"Arm {site.assignments()[0][2]}" in researcher.text
    assert "Donation 1.37" in researcher.text
    manifest = json.loads((site.export() / "manifest.json").read_text())
    assert [one["what"] for one in manifest["unblinded_in_part"]] == ["chat"]
    assert (manifest["unblinded_early"], manifest["exploratory"]) == ([], False)


def test_downloading_the_raters_scores_is_on_record(site):
    open_rated_study(site, chats=1)
    add_raters(site, 1)[0].rate_all()
    researcher = site.researcher("editor")
    researcher.get(TAB)

    assert "fluent" in researcher.fill("form[action$=download]").text

    assert unblindings(site) == [("unblinded the raters' scores", "")]
