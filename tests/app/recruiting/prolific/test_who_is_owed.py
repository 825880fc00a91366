"""Pay for those who never reached a code, and what Payments shows while results are masked."""

import re

from sqlalchemy import delete

from app.rights.withdrawal import withdraw
from app.storage.tables import LogEntry
from app.studies.chat_limits import set_limit
from app.studies.lifecycle import UNBLINDED
from app.studies.records.statuses import Exit
from tests.support.model_stand_in import Empty
from tests.support.prolific_lab import Lab


def pay_bonuses(lab):
    lab.post("payments/quote", group="bonuses").submit()


def begin(lab):
    submission = lab.prolific.start()
    submission.person = lab.site.person(submission.link).reach_chat()
    return submission


def decide(person, amount):
    person.post(f"{person.here}/stop")
    person.submit(amount=amount)


def test_someone_who_shut_the_waiting_rooms_tab_is_paid(lab, site, prolific):
    lab.publish()
    with site.database.write() as db:
        set_limit(db, site.model_url, 1, actor="test")
    _, waiting, only_looked = begin(lab), begin(lab), prolific.start()
    assert waiting.person.step == "waiting"
    lab.go_quiet(waiting.person)
    lab.go_quiet(site.person(only_looked.link))
    waiting.status = only_looked.status = "TIMED-OUT"

    pay_bonuses(lab)

    assert (waiting.bonuses, only_looked.bonuses) == ([200], [])


def test_everyone_who_is_analysed_is_paid_once_however_they_left(site, prolific):
    lab = Lab(site, prolific, decision="bonus").publish()
    timed_out, returned, no_code = everyone = [begin(lab) for _ in range(3)]
    decide(timed_out.person, "0.50")
    for one in everyone:
        lab.go_quiet(one.person)
    timed_out.status, returned.status = "TIMED-OUT", "RETURNED"
    prolific.complete(no_code, "NOCODE")
    lab.unblind()

    pay_bonuses(lab)
    lab.open("payments/approve").submit()
    assert [prolific.paid(one) for one in everyone] == [350, 200, 200]

    returned.person.reload().hurry(amount="1.75")
    pay_bonuses(lab)
    assert (returned.bonuses, lab.unsettled()) == ([200, 25], None)


def test_withdrawing_a_dropout_changes_nothing_that_is_owed(site, prolific):
    lab = Lab(site, prolific, decision="bonus").publish()
    decided, chatting = begin(lab), begin(lab)
    decide(decided.person, "0.50")
    for one in (decided, chatting):
        lab.go_quiet(one.person)
        one.status = "TIMED-OUT"
    lab.unblind()
    lab.post("payments/check")
    before = lab.owed("bonuses")

    with site.database.write() as db:
        for one in (decided, chatting):
            withdraw(db, lab.participant(db, one.person), actor="owner")

    assert before == lab.owed("bonuses") == "$5.50 to 2 people"


def test_someone_who_leaves_after_the_agent_failed_keeps_the_whole_bonus(site, prolific, stand_in):
    lab = Lab(site, prolific, decision="bonus").publish()
    stand_in.queue(*[Empty()] * 3)
    failed = begin(lab)
    assert failed.person.step == "survey"
    lab.go_quiet(failed.person)
    failed.status = "TIMED-OUT"
    lab.unblind()

    pay_bonuses(lab)

    assert prolific.paid(failed) == 200 + 200


def test_a_one_off_bonus_counts_towards_a_reward_or_settles_it_or_is_extra(lab, prolific):
    lab.publish()
    cases = [("2", {}), ("0.50", {}), ("0.50", {"kind": "settlement"}), ("0.50", {"kind": "extra"})]
    people = [lab.take_part(hand_in=False) for _ in cases]
    for one, (amount, kind) in zip(people, cases, strict=True):
        one.status = "TIMED-OUT"
        lab.post("payments/one-off", recipient=one.participant, amount=amount, **kind).submit()

    pay_bonuses(lab)

    assert [one.bonuses for one in people] == [[200], [50, 150], [50], [50, 200]]
    assert lab.unsettled() is None


def test_someone_who_is_left_out_of_a_batch_is_not_paid_and_is_still_owed(lab, prolific):
    lab.publish()
    paid, left_out = lab.take_part(bonus=100), lab.take_part(bonus=60)
    # With someone ticked, even the button that pays only shows the new total.
    lab.open("payments/approve").submit(left_out=left_out.id)
    assert "Approve and pay $2.00" in lab.owner.text
    lab.owner.submit()
    lab.post("payments/quote", group="bonuses")
    whole_batch = lab.second_tab()
    assert "leaves nobody" in lab.second_tab().submit(left_out=[paid.id, left_out.id]).text
    lab.owner.submit(left_out=left_out.id)
    assert "Pay $1.33" in lab.owner.text
    lab.owner.submit()

    assert "out of date" in whole_batch.submit().text
    assert (prolific.paid(paid), prolific.paid(left_out)) == (300, 0)
    assert lab.owed("approvals") == "$2.00 to 1 person"
    assert lab.owed("bonuses") == "$0.60 to 1 person"


def test_underpayment_is_topped_up_only_where_prolifics_adjustment_cannot_reach(lab, prolific):
    lab.publish()
    approved = [lab.take_part(minutes=minutes) for minutes in (12, 20, 50)]
    timed_out, turned_away = (
        lab.take_part(exit, hand_in=False) for exit in (Exit.COMPLETED, Exit.FULL)
    )
    timed_out.status = turned_away.status = "TIMED-OUT"
    pay_bonuses(lab)

    # At $8 an hour, 20 minutes are worth $2.67.
    assert "20 min 0 s, so the reward comes to $6.00 an hour" in lab.open("payments").text
    lab.owner.submit("#owed-top-ups form")
    lab.owner.submit()

    assert [one.bonuses for one in (*approved, timed_out, turned_away)] == [
        *([], [], []),
        [200, 67],
        [200],
    ]
    assert lab.owed("top-ups") == "Nothing owed"
    assert "adjustment payment" in lab.owner.text


def test_while_masked_payments_is_the_same_whatever_people_gave_or_met(site, prolific):
    def all_that_is_shown(name, amount, exit):
        lab = Lab(site, prolific, name=name, decision="bonus").publish()
        donor, other = begin(lab), lab.take_part(exit, bonus=200)
        lab.take_part()
        donor.person.hurry(amount=amount)
        donor.status = "TIMED-OUT"
        pages = [lab.post("payments/check").text, lab.open("payments/approve").text]
        lab.owner.submit()
        pages.append(lab.post("payments/quote", group="bonuses").text)
        lab.owner.submit()
        pages += [lab.open("payments").text, *lab.log()[-2:], lab.unsettled()]
        assert (prolific.paid(donor), prolific.paid(other)) == (200, 200)

        lab.unblind()
        pay_bonuses(lab)
        assert prolific.paid(donor) == 400 - round(100 * float(amount))
        return re.sub(rf"{name}|[0-9a-f]{{24}}|\d\d:\d\d UTC", "", str(pages)).split()

    gave_all = all_that_is_shown("study-a", "2.00", Exit.COMPLETED)
    gave_some = all_that_is_shown("study-b", "0.35", Exit.TECHNICAL_FAILURE)

    # Sorted, since people are listed in the order of their random ids.
    assert sorted(gave_all) == sorted(gave_some)


def test_a_decision_bonus_that_an_earlier_version_paid_is_masked_in_the_ledger(site, prolific):
    lab = Lab(site, prolific, decision="bonus").publish()
    lab.take_part(bonus=165)
    lab.unblind()
    pay_bonuses(lab)
    batch = lab.path
    assert "1.65" in lab.open("payments").text

    with site.database.write() as db:
        db.execute(delete(LogEntry).filter_by(action=UNBLINDED))

    assert "1.65" not in lab.open("payments").text + lab.open(batch).text
