import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.recruiting.prolific import api, ledger
from app.recruiting.prolific.api import Prolific
from tests.support.cli import sim2human
from tests.support.prolific_lab import Lab
from tests.support.prolific_stand_in import PAY, Fail, LostReply, Stall, throttle
from tests.support.site import Site


def review(lab):
    return lab.post("payments/quote", group="bonuses")


def test_what_someone_keeps_of_their_decision_is_paid_in_major_units(site, prolific):
    lab = Lab(site, prolific, decision="bonus").publish()
    submission = prolific.start()
    prolific.complete(submission, site.person(submission.link).reach_chat().finish("0.50").code)
    lab.unblind()

    assert "Bonuses $1.50 Fees and VAT $0.50 Total $2.00" in review(lab).text
    assert prolific.sent(PAY) == []
    lab.owner.submit()

    (sent,) = prolific.sent("POST submissions/bonus-payments/")
    assert sent["csv_bonuses"] == f"{submission.id},1.50"
    assert submission.bonuses == [150]
    assert "Nobody is owed" in review(lab).text
    assert lab.log()[-1] == "owner payment paid $1.50 to 1 person (decision)"


def click_at_once(prolific, tabs):
    # Each request reads the submissions last thing before it tries the ledger.
    together = threading.Event()
    stalls = [Stall(resume=together) for _ in tabs]
    prolific.queue("GET submissions/", *stalls)
    with ThreadPoolExecutor(len(tabs)) as pool:
        clicks = [pool.submit(tab.submit) for tab in tabs]
        assert all(stall.reached.wait(30) for stall in stalls)
        together.set()
        return {click.result().status_code for click in clicks}


@pytest.mark.usefixtures("each_database")
def test_double_clicks_on_two_quotes_and_two_workers_pay_once(lab, site, prolific):
    lab.publish()
    submission = lab.take_part(bonus=120)
    with Site(site.folder, site.model_url) as other_worker:
        workers, tabs = (site, other_worker), []
        for _ in range(2):
            review(lab)
            tabs += [lab.second_tab(worker) for worker in workers]
        assert click_at_once(prolific, tabs) == {200, 409}
        # No record says that a one-off is owed, so only the batch's own state guards it.
        lab.post("payments/one-off", recipient=submission.id, amount="0.30")
        assert click_at_once(prolific, [lab.second_tab(one) for one in workers * 2]) == {200}

    assert submission.bonuses == [120, 30]
    entries = [row[2:4] for row in lab.open("payments").table("#ledger")[1:]]
    assert entries == [["$0.30", "paid"], ["$1.20", "paid"]]


def test_a_bonus_whose_reply_is_lost_is_unknown_until_settled_and_never_paid_twice(lab, prolific):
    lab.publish()
    submission = lab.take_part(bonus=150)
    prolific.held = []
    prolific.queue(PAY, LostReply())
    review(lab)
    confirmation = lab.second_tab()
    assert "Prolific lists none" in lab.second_tab().submit().text
    confirmation.submit()

    assert "Nobody is owed" in review(lab).text
    assert "unknown whether $1.50 was paid" in lab.owner.text
    assert "may or may not" in lab.unsettled()
    batch = confirmation.response.url.path.removeprefix(f"{lab.here}/")
    assert "may still be paying" in lab.post(f"{batch}/settle", state="not paid").text
    prolific.release()
    lab.wait_an_hour()
    with lab.without_token():
        assert "Mark as not paid" not in lab.open(batch).text
        assert "not set to a token" in lab.post(f"{batch}/settle", state="not paid").text
    assert "mark them as paid" in lab.post(f"{batch}/settle", state="not paid").text
    assert "lists every one" in lab.open(batch).text
    lab.owner.submit()

    assert lab.open("payments").table("#ledger")[1][3] == "paid"
    assert (submission.bonuses, len(prolific.sent(PAY))) == ([150], 1)


def test_after_a_crash_before_the_call_only_what_never_arrived_is_owed_again(
    lab, prolific, monkeypatch
):
    lab.publish()
    paid_by_hand, unpaid = lab.take_part(bonus=100), lab.take_part(bonus=100)
    # An earlier bonus of the same size is no evidence for this one.
    lab.post("payments/one-off", recipient=unpaid.participant, amount="1").submit()
    with monkeypatch.context() as patch:
        patch.setattr(Prolific, "pay_bonuses", lambda *_: 1 / 0)
        batch = review(lab).response.url.path
        assert lab.owner.submit().status_code == 500
    lab.site.restart()
    assert lab.owed("bonuses") == "Nothing owed"

    paid_by_hand.bonuses.append(100)
    lab.wait_an_hour()
    lab.owner.get(batch)
    lab.owner.submit(state="not paid")
    assert lab.owed("bonuses") == "$1.00 to 1 person"
    review(lab).submit()

    assert (paid_by_hand.bonuses, unpaid.bonuses) == ([100], [100, 100])


def test_a_listed_bonus_is_evidence_for_one_batch_only(lab, prolific):
    lab.publish()
    submission = lab.take_part(bonus=200)
    lab.post("payments/check")
    with lab.without_token():
        lab.post("payments/quote", group="approvals").submit()
        lab.owner.submit(state="paid")
        lab.post("payments/one-off", recipient=submission.participant, amount="2").submit()
        submission.bonuses.append(200)
        lab.owner.submit(state="paid")
    prolific.queue(PAY, LostReply(acts=False), LostReply())
    assert "lists none" in review(lab).submit().text
    older = lab.path

    second = lab.post("payments/one-off", recipient=submission.id, amount="2").submit()

    assert submission.bonuses == [200, 200]
    assert "lists none" in second.text
    assert "lists every one" in lab.open(older).text


def test_a_quote_for_another_amount_is_never_offered(lab, prolific, monkeypatch):
    lab.publish()
    submission = lab.take_part(bonus=150)
    monkeypatch.setattr(api, "bonus_lines", lambda _: f"{submission.id},150")

    assert "as 150.00 and not 1.50, so nothing was paid" in review(lab).text
    assert (lab.path, prolific.sent(PAY)) == ("payments/quote", [])


def test_without_the_token_neither_an_old_status_nor_a_pasted_approval_is_trusted(lab, prolific):
    lab.publish()
    approved_since, timed_out_since = lab.take_part(hand_in=False), lab.take_part(hand_in=False)
    approved_since.status = "TIMED-OUT"
    lab.post("payments/check")
    with lab.without_token():
        prolific.approve(approved_since)
        timed_out_since.status = "TIMED-OUT"
        assert "Nobody is owed" in review(lab).text
        assert lab.rows()[approved_since.participant][0].startswith("Needs the token")
        lab.post("payments/quote", group="approvals").submit()
        lab.owner.submit(state="paid")
        assert lab.owed("approvals") == "Nothing owed"

    review(lab).submit()

    assert (prolific.paid(approved_since), prolific.paid(timed_out_since)) == (200, 200)


def test_a_refusal_leaves_the_bonus_owed_and_a_big_list_goes_in_batches(lab, prolific, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_PEOPLE", 2)
    lab.publish()
    people = [lab.take_part(bonus=5) for _ in range(3)]
    for refusal, cause in ((throttle(), "slow down"), (Fail(400, "No funds."), "No funds")):
        prolific.queue(PAY, refusal)
        assert cause in review(lab).submit().text
        assert lab.owed("bonuses") == "$0.15 to 3 people"

    review(lab).submit()
    assert lab.owed("bonuses") == "$0.05 to 1 person"
    review(lab).submit()

    assert [one.bonuses for one in people] == [[5]] * 3


def test_a_reward_goes_as_a_bonus_only_while_no_submission_can_pay_it(lab, prolific):
    lab.publish()
    timed_out, approved_there, came_back = (lab.take_part(hand_in=False) for _ in range(3))
    timed_out.status = approved_there.status = "TIMED-OUT"
    came_back.status = "RETURNED"
    second = prolific.start(participant=came_back.participant)
    prolific.complete(second, came_back.person.reload().code)
    assert "Bonuses $4.00" in review(lab).text

    prolific.approve(approved_there)
    assert "nothing was paid" in lab.owner.submit().text
    review(lab).submit()
    lab.open("payments/approve").submit()

    everyone = (timed_out, approved_there, came_back, second)
    assert [prolific.paid(one) for one in everyone] == [200, 200, 0, 200]
    timed_out.status = "AWAITING REVIEW"
    assert "No submission is waiting" in lab.open("payments/approve").text
    assert lab.rows()[timed_out.participant][0].startswith("Decide on Prolific")


def test_a_one_off_bonus_checks_its_form_and_two_tabs_pay_it_once(lab, prolific):
    lab.publish()
    stranger = prolific.start()
    for amount in ("", "0", "-1", "1.005", "1,50", "1e2", "501"):
        page = lab.post("payments/one-off", recipient="nobody", amount=amount).page
        assert len(page.select(".error-summary li")) == 2
        assert page.select_one("#f-amount")["value"] == amount

    def review_one_off():
        return lab.post("payments/one-off", recipient=stranger.participant, amount="$1.1")

    review_one_off()
    earlier_tab = lab.second_tab()
    prolific.queue(PAY, Fail(504))
    review_one_off().submit()
    settling = lab.second_tab()
    assert "out of date" in earlier_tab.submit().text
    assert "Settle it first" in review_one_off().text
    lab.wait_an_hour()
    settling.submit(state="not paid")
    review_one_off().submit()

    assert stranger.bonuses == [110]


def test_a_restored_copy_neither_pauses_prolific_nor_pays_again(
    lab, prolific, tmp_path, monkeypatch
):
    lab.publish()
    paid = lab.take_part(bonus=150)
    review(lab)
    stale_quote, unpaid = lab.path, lab.take_part(bonus=70)
    assert sim2human("backup", "--out", backup := tmp_path / "before.zip").status == 0
    lab.owner.submit()

    monkeypatch.setenv("SIM2HUMAN_HOME", str(tmp_path / "restored"))
    assert sim2human("restore", backup).status == 0
    with Site(tmp_path, lab.site.model_url) as copy:
        lab.site, lab.owner = copy, copy.researcher()
        lab.csrf = lab.open("payments").page.select_one("[name=csrf]")["value"]
        assert "out of date" in lab.post(f"{stale_quote}/pay").text
        assert "restored from a backup" in review(lab).text
        lab.owner.submit()
        assert "Nobody is owed" in review(lab).text
        assert prolific.study["status"] == "ACTIVE"

    assert (paid.bonuses, unpaid.bonuses) == ([150], [70])
