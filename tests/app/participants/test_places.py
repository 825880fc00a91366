import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from app.storage.tables import Heartbeat, Participant
from app.studies.records.statuses import record_heartbeat
from tests.support.model_stand_in import Status, Text
from tests.support.protocols import ARMS
from tests.support.site import UNDERSTOOD, Site

pytestmark = pytest.mark.usefixtures("each_database")


def let_time_pass(site, minutes):
    with site.database.write() as db:
        db.execute(update(Participant).values(idle_since=Participant.idle_since - 60 * minutes))


def test_blocks_stay_exact_when_everyone_arrives_at_once_on_two_workers(site, tmp_path):
    site.open_study()
    together = threading.Barrier(24)

    def arrive(worker, link):
        together.wait()
        person = worker.person(link)
        person.post(f"{person.here}/forms/consent", consent="I agree to take part")
        together.wait()
        person.post(f"{person.here}/forms/comprehension-1", **UNDERSTOOD)
        return person.step

    # Twelve people, each in two tabs that reach different workers.
    links = [site.link() for _ in range(12)]
    with Site(tmp_path, site.model_url) as second, ThreadPoolExecutor(24) as pool:
        steps = list(pool.map(arrive, [site] * 12 + [second] * 12, links * 2))

    assert steps == ["chat"] * 24
    slots, _, arms = zip(*site.assignments(), strict=True)
    assert slots == tuple(range(12))
    assert [sorted(arms[start : start + 4]) for start in (0, 4, 8)] == [list(ARMS)] * 3


def test_each_stratum_has_its_own_blocks(site):
    gives = {"name": "gives", "kind": "choice", "prompt": "Do you give?", "options": ["Yes", "No"]}
    site.open_study(questionnaire=[gives], randomisation={"strata": ["gives"]})

    for answer in ["Yes", "No", "No", "Yes", "Yes", "No", "Yes", "No"]:
        person = site.person().reach_chat()
        assert person.step == "questionnaire"
        person.submit(gives=answer)

    for stratum in ('["Yes"]', '["No"]'):
        assert sorted(arm for _, its, arm in site.assignments() if its == stratum) == list(ARMS)


def test_reaching_the_target_ejects_nobody_who_has_begun(site):
    site.open_study(sample={"target": 2})
    reading, undecided = site.person().consent(), site.person()
    for _ in range(2):
        site.person().reach_chat()

    reading.submit(**UNDERSTOOD)
    undecided.consent()
    late = site.person()

    assert "Thank you for taking part" in reading.read_reply().finish().text
    for person in (undecided, late):
        assert "no places left" in person.text
        assert "still be paid" in person.text
    assert late.code == undecided.code != reading.code


def test_a_dropout_frees_a_place_but_keeps_their_slot_and_can_come_back(site):
    site.open_study(sample={"target": 2, "idle_minutes": 20})
    dropout = site.person().reach_chat()
    site.person().reach_chat().finish()
    let_time_pass(site, 21)
    assert [(row["status"], row["fills_place"]) for row in site.rows()] == [
        ("dropout", "false"),
        ("completed", "true"),
    ]
    first_arm = site.assignments()[0]

    site.person().reach_chat()
    dropout.reload().finish()

    assert [slot for slot, _, _ in site.assignments()] == [0, 1, 2]
    assert site.assignments()[0] == first_arm
    assert site.rows()[0]["status"] == "completed"


def test_waiting_for_our_reply_is_not_idleness(site, stand_in):
    site.open_study()
    stand_in.queue(Text("A slow reply", resume=threading.Event()))
    site.person().consent().submit(**UNDERSTOOD)

    let_time_pass(site, 60)

    assert site.rows()[0]["status"] == "in_progress"


def test_our_downtime_is_not_idleness(site):
    site.open_study()
    site.person().reach_chat()
    site.__exit__()
    let_time_pass(site, 65)
    with site.database.write() as db:
        db.get_one(Heartbeat, 1).at = time.time() - 3600

    assert site.rows()[0]["status"] == "in_progress"
    with site.database.write() as db:
        record_heartbeat(db, time.time())
    assert site.rows()[0]["status"] == "in_progress"
    let_time_pass(site, 16)
    assert site.rows()[0]["status"] == "dropout"


def test_pay_place_and_inclusion_are_separate(site, stand_in):
    site.open_study()
    stand_in.queue(Status(400))
    site.person().reach_chat()
    left_at_the_survey = site.person().reach_chat()
    left_at_the_survey.post(f"{left_at_the_survey.here}/stop")
    left_at_the_survey.submit(amount="0.50")
    site.person().reach_chat().finish(attention="7")
    let_time_pass(site, 21)

    keys = ("status", "paid", "fills_place", "included", "donation", "attention_failures")
    assert [tuple(row[key] for key in keys) for row in site.rows()] == [
        ("technical_failure", "true", "false", "false", "", ""),
        ("dropout", "true", "false", "true", "0.5", ""),
        ("completed", "true", "true", "true", "1.0", "1"),
    ]
