"""Someone whom Prolific does not know fills no place, and nobody real is taken for one."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from app.recruiting.prolific import recognition
from app.studies import lifecycle
from tests.support.cli import sim2human
from tests.support.prolific_lab import Lab
from tests.support.prolific_rules import Submission, export_of, new_id
from tests.support.prolific_stand_in import Fail

# The STUDY_ID of `Site.link`.
STUDY = "5" * 24


def hours_ago(hours):
    return (datetime.now(UTC) - timedelta(hours=hours)).isoformat().replace("+00:00", "Z")


def finisher(lab, *, hours, study=STUDY, status="AWAITING REVIEW"):
    one = Submission(study, new_id(), status=status, started_at=hours_ago(hours))
    link = lab.site.link(one.participant, one.id).replace(STUDY, study)
    one.person = lab.go_quiet(lab.leave(lab.site.person(link)), hours=hours)
    return one


def upload(lab, content, **fields):
    content = content if isinstance(content, str) else export_of(content)
    lab.open("payments").fill("#check-ids form", fields, files={"export": ("export.csv", content)})
    return lab.owner.text


def unchecked(lab):
    with lab.site.database.read() as db:
        return recognition.unchecked(db, lifecycle.find(db, lab.name))


@pytest.mark.usefixtures("each_database")
def test_ids_made_up_in_an_outage_give_their_places_back(site, prolific):
    lab = Lab(site, prolific, target=2).publish()
    real = lab.take_part()
    made_up = replace(real, id=new_id(), participant=new_id())
    prolific.outage = Fail(404)
    person = lab.leave(site.person(prolific.link(made_up)))
    # Prolific denies everything to a token for another account, which proves nothing.
    lab.post("payments/check")
    assert lab.status_of(person) == "completed"
    prolific.outage = None

    lab.post("payments/check")

    assert (lab.status_of(real.person), lab.status_of(person)) == ("completed", "unrecognised")
    assert (unchecked(lab), prolific.study["status"]) == (0, "ACTIVE")
    assert site.person(prolific.start().link).step == "consent"
    prolific.submissions[made_up.id] = made_up
    lab.post("payments/check")
    assert lab.status_of(person) == "completed"


def test_an_export_strikes_out_only_those_whom_it_should_have_listed(site):
    lab = Lab(site)
    made_up, real = finisher(lab, hours=5), finisher(lab, hours=3, status="TIMED-OUT")
    came_later, of_a_second_study = finisher(lab, hours=1), finisher(lab, hours=5, study="6" * 24)
    everyone = (made_up, real, came_later, of_a_second_study)

    def struck_out():
        return [one for one in everyone if lab.status_of(one.person) == "unrecognised"]

    same_person_elsewhere = Submission(new_id(), real.participant, started_at=hours_ago(0))
    assert "another study's" in upload(lab, [same_person_elsewhere], complete="on")
    assert "no column 'Submission id'" in upload(lab, "participant,arm\na,b\n")
    assert (struck_out(), unchecked(lab)) == ([], 4)

    assert "2 people have not been checked" in upload(lab, [real])
    assert struck_out() == [made_up]
    assert lab.rows()[made_up.participant][0].startswith("Not on Prolific")
    assert lab.owed("bonuses") == "$2.00 to 1 person"

    upload(lab, [of_a_second_study])
    upload(lab, [real], complete="on")
    assert (struck_out(), unchecked(lab)) == ([made_up, came_later], 0)
    upload(lab, [replace(real, status="APPROVED"), came_later])
    upload(lab, [real])
    assert (struck_out(), lab.owed("bonuses")) == ([made_up], "Nothing owed")


def test_a_pasted_approval_that_the_export_shows_to_have_failed_is_owed_as_a_bonus(site):
    lab = Lab(site)
    approved, timed_out = finisher(lab, hours=1), finisher(lab, hours=1, status="TIMED-OUT")
    lab.post("payments/quote", group="approvals").submit()
    lab.owner.submit(state="paid")

    upload(lab, [replace(approved, status="APPROVED", reviewed_at=hours_ago(0)), timed_out])

    assert (lab.owed("approvals"), lab.owed("bonuses")) == ("Nothing owed", "$2.00 to 1 person")


def test_the_command_strikes_out_ids_that_an_earlier_version_let_in(site, tmp_path):
    lab = Lab(site)
    real, made_up = finisher(lab, hours=2), finisher(lab, hours=1)
    with site.database.write() as db:
        lab.participant(db, made_up.person).prolific_pid = "me0"
    (export := tmp_path / "export.csv").write_text(export_of([real]))

    result = sim2human("study", "check-ids", "persuasion", export)

    assert (result.status, lab.status_of(made_up.person)) == (0, "unrecognised")
    assert lab.log()[-1] == "command line marked as not on Prolific 1 person"


def test_a_dropout_is_paid_by_a_bonus_only_once_an_export_shows_that_they_timed_out(site):
    lab = Lab(site)
    gone = Submission(STUDY, new_id(), status="TIMED-OUT", started_at=hours_ago(2))
    lab.go_quiet(site.person(site.link(gone.participant, gone.id)).reach_chat())
    assert lab.owed("bonuses") == "Nothing owed"
    assert lab.rows()[gone.participant][0].startswith("Owed: check an export")
    assert lab.unsettled()

    upload(lab, [gone])
    lab.post("payments/quote", group="bonuses").submit()

    assert lab.owner.page.select_one("#list").get_text() == f"{gone.participant},2.00"
    assert lab.owed("approvals") == "Nothing owed"
