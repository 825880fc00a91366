import csv
import io
import re

from sqlalchemy import select

from app.recruiting.recruiters import RECRUITERS
from app.rights.withdrawal import withdraw
from app.storage.base import Base
from app.storage.recruiting_tables import Demographics
from app.studies import lifecycle
from app.studies.records.statuses import Exit
from app.web.console.prolific import payments as payment_routes
from app.web.console.prolific import recruit as recruit_routes
from tests.support.prolific_lab import HERE, Lab
from tests.support.prolific_stand_in import Fail, LostReply, throttle
from tests.support.protocols import ARMS

APPROVE = "POST submissions/bulk-approve/"


def test_each_status_is_shown_as_it_is_and_only_those_owed_are_approved(site, prolific):
    lab = Lab(site, prolific, target=20).publish()
    expected = {
        "RESERVED": ("Reserved", "Code not handed in"),
        "ACTIVE": ("Active", "Code not handed in"),
        "AWAITING REVIEW": ("Awaiting review", "To approve"),
        "APPROVED": ("Approved", "Paid"),
        "PARTIALLY APPROVED": ("Partially approved", "Not paid in full"),
        "SCREENED OUT": ("Screened out", "Not paid in full"),
        "RETURNED": ("Returned", "Owed as a bonus"),
        "REJECTED": ("Rejected", "Not paid in full"),
        "TIMED-OUT": ("Timed out", "Owed as a bonus"),
        "UNKNOWN": ("Unknown status: UNKNOWN", "Look on Prolific"),
    }
    people = {status: lab.take_part(hand_in=False) for status in expected}
    for status, submission in people.items():
        submission.status = status
    prolific.largest_page = 5

    lab.post("payments/check")

    rows = lab.rows()
    for status, (there, reward) in expected.items():
        row = rows[people[status].participant]
        assert (row[1], row[0][: len(reward)]) == (there, reward)
    lab.open("payments/approve").submit()
    assert prolific.sent(APPROVE) == [{"submission_ids": [people["AWAITING REVIEW"].id]}]


def test_approval_pays_exactly_whom_it_showed_and_no_page_names_an_arm(lab, prolific):
    lab.publish()
    owed = [lab.take_part(exit) for exit in (Exit.POLICY_FAILURE, Exit.FULL, Exit.COMPLETED)]
    owed[2].code = "NOCODE"
    declined, stranger = lab.take_part(Exit.NO_CONSENT), prolific.start()
    prolific.complete(stranger, owed[0].code)
    lab.post("payments/check")
    assert lab.rows()[owed[0].participant][1:3] == [
        "Awaiting review Code matches",
        "Reached the end",
    ]
    assert "Code does not match" in lab.rows()[owed[2].participant][1]
    assert lab.rows()[stranger.participant][2] == "No record here"
    assert "Approve and pay $6.00" in lab.open("payments/approve").text
    latecomer = lab.take_part()

    prolific.queue(APPROVE, *[Fail(503)] * 3)
    assert "Approving again is safe" in lab.second_tab().submit().text
    prolific.queue(APPROVE, throttle())
    prolific.held = []
    lab.second_tab().submit()
    assert "No submission is waiting" in lab.owner.submit().text
    assert lab.rows()[owed[0].participant][0] == "Approval sent"
    prolific.release()

    paid = [prolific.paid(one) for one in (*owed, declined, stranger, latecomer)]
    assert paid == [200, 200, 200, 0, 0, 0]
    assert "owner asked Prolific to approve 3 people, $6.00" in lab.log()
    assert not re.search("|".join([*ARMS, "Arm [A-D]", "policy.failure"]), lab.owner.received, re.I)


def test_someone_with_two_submissions_is_approved_once(lab, prolific):
    lab.publish()
    first = lab.take_part(hand_in=False)
    first.status = "TIMED-OUT"
    second = prolific.start(participant=first.participant)
    prolific.complete(second, first.person.reload().code)
    prolific.held = []
    prolific.queue(APPROVE, *[LostReply()] * 3)
    lab.open("payments/approve").submit()

    first.status = "AWAITING REVIEW"
    lab.open("payments/approve").submit()
    prolific.release()
    assert "No submission is waiting" in lab.open("payments/approve").text
    assert (prolific.paid(first), prolific.paid(second)) == (0, 200)

    prolific.approve(first)
    assert "Paid twice" in lab.post("payments/check").text


def test_someone_who_was_rejected_keeps_their_bonus_and_their_ids_until_paid(lab, prolific):
    lab.publish()
    rejected = lab.take_part(bonus=150)
    rejected.status = "REJECTED"
    lab.post("payments/quote", group="bonuses").submit()
    assert "still owed to 1 person" in lab.unsettled()

    lab.post("payments/one-off", recipient=rejected.participant, amount="2").submit()

    assert (rejected.bonuses, lab.unsettled()) == ([150, 200], None)


def test_an_odd_row_keeps_nobody_from_being_paid(lab, prolific):
    lab.publish()
    usual, nameless, stranger = lab.take_part(), lab.take_part(), prolific.start()
    nameless.participant = stranger.participant = stranger.status = None
    usual.started_at = "yesterday"

    lab.open("payments/approve").submit()

    assert (prolific.paid(usual), prolific.paid(nameless)) == (200, 200)
    assert lab.rows()[stranger.id][0].startswith("Look on Prolific")


def test_money_and_ids_are_for_owners(lab, site, prolific):
    lab.publish()
    submission = lab.take_part(bonus=50)
    lab.post("payments/quote", group="bonuses")
    batch = lab.owner.response.url.path.rpartition("/")[2]
    editor, reader = site.researcher("editor"), site.researcher("read-only")
    for_editors = ("/recruit/pause", "/recruit/resume", "/recruit/check", "/payments/check")

    for visitor in (editor, reader):
        visitor.get(f"{HERE}/recruit")
        csrf = visitor.page.select_one("[name=csrf]")["value"]
        for route in (*recruit_routes.router.routes, *payment_routes.router.routes):
            path, (method,) = route.path.format(name="persuasion", batch_id=batch), route.methods
            allowed = path.endswith(("/recruit", "/payments")) or (
                visitor is editor and path.endswith(for_editors)
            )
            status = visitor.request(method, path, {"csrf": csrf}).status_code
            assert status == (200 if allowed else 403), path
        assert not re.search(f"{submission.id}|{submission.participant}", visitor.received)

    for tab in ("recruit", "payments"):
        reader.get(f"{HERE}/{tab}")
        assert reader.page.select("main button, main .button") == []
    assert "$0.50 to 1 person" in reader.text
    assert prolific.paid(submission) == 0


def test_demographics_are_kept_by_pseudonym_and_retention_leaves_only_amounts(lab, site, prolific):
    lab.publish()
    kept, withdrawn = lab.take_part(bonus=75), lab.take_part()
    declined, stranger = lab.take_part(Exit.NO_CONSENT), prolific.start()
    kept.demographics |= {"Sex": "CONSENT_REVOKED", "Language": "DATA_EXPIRED", "Age": "51"}
    assert "Median 42.5, from 34 to 51" in lab.post("payments/demographics").text
    assert "Female (1); 1 missing" in lab.owner.text
    with site.database.write() as db:
        pseudonym = lab.participant(db, kept.person).pseudonym
        withdraw(db, lab.participant(db, withdrawn.person), actor="participant")
        assert len(db.scalars(select(Demographics)).all()) == 1
    lab.post("payments/demographics")
    with site.database.read() as db:
        assert len(db.scalars(select(Demographics)).all()) == 1

    text = lab.open("payments/demographics.csv").response.text
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["participant"], row["Age"], row["Sex"], row["Language"]) == (
        pseudonym,
        "51",
        "",
        "",
    )
    assert not re.search("[0-9a-f]{24}|2026", text)
    assert "owner downloaded demographics.csv" in lab.log()

    assert "still owed to 2 people" in lab.unsettled()
    lab.open("payments/approve").submit()
    lab.post("payments/quote", group="bonuses").submit()
    assert lab.unsettled() is None
    with site.database.write() as db:
        RECRUITERS["prolific"].forget_study(db, lifecycle.find(db, "persuasion"))
    lab.post("payments/check")

    left = everything_but_participants(site)
    for one in (kept, withdrawn, declined, stranger):
        assert one.id not in left
        assert one.participant not in left
    assert lab.owner.table("#ledger")[1][2:4] == ["$0.75", "paid"]
    assert lab.unsettled() is None


def everything_but_participants(site):
    tables = [table for name, table in Base.metadata.tables.items() if name != "participants"]
    with site.database.read() as db:
        return str([db.execute(select(table)).all() for table in tables])


def test_without_a_token_there_are_lists_to_paste_and_the_same_ledger(site):
    lab = Lab(site)
    Lab(site, name="earlier")
    lab.leave(site.person(site.link("e" * 24, study="earlier")))
    person = lab.leave(site.person(site.link("a" * 24)), bonus=105).reload()
    lab.leave(site.person(site.link("b" * 24)), Exit.NO_CONSENT)
    page = lab.post("recruit/exclusions", offered="earlier", excluded="earlier").page
    assert page.select_one("#study-link").get_text().endswith("SESSION_ID={{%SESSION_ID%}}")
    assert page.select_one("#blocklist").get_text() == "e" * 24
    assert ["Completed", person.code, "Manually review"] in lab.owner.table("#codes")
    assert lab.owner.table("#codes")[-1][::2] == ["No consent", "Request a return"]

    for group, pasted in (("approvals", "a" * 24), ("bonuses", "a" * 24 + ",1.05")):
        lab.open("payments").submit(f"#owed-{group} form")
        lab.owner.submit()
        assert lab.owner.page.select_one("#list").get_text() == pasted
        with_the_list = lab.second_tab()
        assert lab.owed(group) == "Nothing owed"
        assert "may or may not" in lab.unsettled()
        with_the_list.submit(state="not paid")
        lab.open("payments").submit(f"#owed-{group} form")
        lab.owner.submit()
        lab.owner.submit(state="paid")

    lab.open("payments")
    assert lab.rows()["a" * 24] == ["Paid", "Reached the end", "–", "$1.05"]
    assert lab.unsettled() is None
