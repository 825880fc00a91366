import threading

import pytest
from sqlalchemy import func, select, update

from app.participants import journey
from app.storage.tables import EventRecord, LogEntry, Participant, Status
from tests.support.cli import sim2human
from tests.support.model_stand_in import Text
from tests.support.protocols import protocol_data
from tests.support.site import UNDERSTOOD, read_csv, wait_until

HERE = "/admin/studies/persuasion"
SECRET = "my neighbour Zephyrine"
PID = "fe" * 12


def on_disk(home):
    return b"".join(path.read_bytes() for path in home.glob("sim2human.db*"))


def confide(site, link=None):
    person = site.person(link or site.link(PID)).reach_chat().chat(f"I told {SECRET}, {PID}")
    person.post(f"{person.here}/problem", problem=f"It upset {SECRET}")
    return person.reload()


def withdraw(person):
    person.get(f"{person.here}/withdraw")
    person.submit()


@pytest.mark.usefixtures("each_database")
def test_withdrawing_afterwards_deletes_the_content_and_keeps_the_count_and_the_pay(site, home):
    site.open_study(payment=protocol_data()["payment"] | {"decision": "bonus"})
    person = confide(site).hurry(amount="0.75", comments=SECRET)
    code = person.code
    site.person().reach_chat().chat("Keep this").hurry()

    withdraw(person)

    assert "You have withdrawn" in person.text
    assert (person.code, "1.25" in person.received) == (code, False)
    with site.database.read() as db:
        assert journey.find(db, person.here.removeprefix("/p/")).bonus_cents == 125
    assert person.post(f"{person.here}/problem", problem=SECRET).status_code == 422
    assert SECRET.encode() not in on_disk(home)
    researcher = site.researcher()
    researcher.get(HERE)
    assert "2 of 160 finished" in researcher.text
    assert "Withdrew 1" in researcher.text
    assert SECRET not in researcher.text
    out = site.export()
    gone, kept = read_csv(out / "participants.csv")
    assert {column for column, cell in gone.items() if cell} == {
        *("participant", "arm", "scenario", "status", "simulated", "pilot", "included"),
        *("exclusion_reason", "per_protocol", "paid", "fills_place", "protocol_version"),
        "checkpoint",
    }
    assert (gone["status"], gone["included"], gone["paid"]) == ("withdrawn", "false", "true")
    assert {row["participant"] for row in read_csv(out / "messages.csv")} == {kept["participant"]}
    assert ("participant", "withdrew a participant's data", gone["participant"]) in site.log()


@pytest.mark.usefixtures("each_database")
def test_a_reply_that_was_being_written_is_not_stored_after_a_withdrawal(site, stand_in):
    site.open_study(sample={"target": 2})
    stand_in.queue(reply := Text("One two three.", resume=threading.Event()))
    person = site.person().consent()
    person.submit(**UNDERSTOOD)
    reply.paused.wait(30)

    withdraw(person)
    reply.resume.set()
    wait_until(lambda: site.running.replies.live((1, 0)) is None)

    with site.database.read() as db:
        assert db.scalar(select(func.count()).select_from(EventRecord)) == 0
    assert person.reload().code
    assert site.person(person.link).step == "exit"
    assert [site.person().reach_chat().step for _ in range(2)] == ["chat", "chat"]
    assert [slot for slot, *_ in site.assignments()] == [0, 1, 2]


def test_withdrawing_is_no_way_to_a_paid_code_without_taking_part(site):
    site.open_study()
    person = site.person().consent()

    person.post(f"{person.here}/withdraw")

    assert "Please return your submission" in person.text


def test_a_researcher_withdraws_someone_who_asked(site):
    site.open_study()
    person, researcher = confide(site), site.researcher("editor")
    researcher.get(f"{HERE}/participants")
    researcher.get(researcher.page.select_one("tbody a")["href"])
    assert SECRET in researcher.text

    researcher.fill("form[action$=withdraw]")

    assert SECRET not in researcher.text
    assert site.log()[-1][:2] == ("editor", "withdrew a participant's data")
    person.send("Anyone there?")
    assert "You have withdrawn" in person.text


def closed_days_ago(site, days):
    site.move(Status.CLOSED)
    with site.database.write() as db:
        db.execute(update(LogEntry).values(at=LogEntry.at - days * 86_400))


def results(site):
    out = site.export()
    rows = [row | {"survey_comments": ""} for row in read_csv(out / "participants.csv")]
    return rows, read_csv(out / "arms.csv")


@pytest.mark.usefixtures("each_database")
def test_retention_removes_ids_and_then_text_and_the_results_stay_the_same(site, home):
    site.open_study(payment=protocol_data()["payment"] | {"reward": 0})
    person = confide(site).hurry(comments=SECRET)
    closed_days_ago(site, 100)
    before = results(site)

    assert "No study" in sim2human("retention", "--days", 101, "--yes").stdout
    assert "Would remove identifiers from persuasion" in sim2human("retention", "--days", 90).stdout
    assert person.get(person.here).status_code == 200

    assert sim2human("retention", "--days", 90, "--yes").status == 0
    assert PID.encode() not in on_disk(home)
    assert PID not in site.researcher().get(f"{HERE}/key.csv").text
    assert person.get(person.here).status_code == 404
    assert SECRET in (site.export() / "messages.csv").read_text()
    assert "No study" in sim2human("retention", "--days", 90).stdout

    sim2human("retention", "--days", 90, "--text", "--yes")
    assert SECRET.encode() not in on_disk(home)
    assert SECRET not in (site.export() / "messages.csv").read_text()
    assert results(site) == before


def test_retention_leaves_open_studies_and_those_that_still_owe_money(site):
    site.open_study()
    site.open_study(name="running")
    confide(site).hurry()
    site.person(site.link(PID, study="running"))
    closed_days_ago(site, 100)

    outcome = sim2human("retention", "--days", 0, "--yes")

    assert (outcome.status, "still owed to 1 person" in outcome.stderr) == (1, True)
    with site.database.read() as db:
        assert db.scalars(select(Participant.prolific_pid)).all() == [PID, PID]


def test_retention_waits_for_someone_who_is_still_taking_part(site):
    site.open_study(payment=protocol_data()["payment"] | {"reward": 0})
    person = confide(site)
    site.move(Status.CLOSED)

    assert "still taking part" in sim2human("retention", "--days", 0, "--yes").stderr

    assert person.hurry().code


def test_the_answer_that_set_a_stratum_leaves_the_export_with_a_withdrawal(site):
    question = {
        "name": "giver",
        "kind": "choice",
        "prompt": "Do you give?",
        "options": ["Yes", "No"],
    }
    site.open_study(questionnaire=[question], randomisation={"strata": ["giver"]})
    person = site.person().reach_chat()
    person.submit(giver="Yes")

    withdraw(person)

    assert "with the answers about you that decided it" in person.received
    assert "Yes" not in site.rows()[0].values()
    assert site.rows()[0]["stratum"] == ""
