from dataclasses import replace

import pytest
from sqlalchemy import func, select, update

from app.storage.recruiting_tables import Listing
from app.storage.tables import Participant
from tests.support.prolific_lab import Lab
from tests.support.prolific_rules import new_id
from tests.support.prolific_stand_in import KEYS, Fail, LostReply, Stall
from tests.support.site import wait_until

LOOK_UP = "GET submissions/{id}/"


def enrolled(site):
    with site.database.read() as db:
        return db.scalar(select(func.count()).select_from(Participant).filter_by(preview=False))


def test_only_a_live_submission_of_this_study_enrols(lab, site, prolific):
    lab.publish()
    real, returned = prolific.start(), prolific.start()
    returned.status = "RETURNED"
    for wrong in (replace(real, id=new_id()), replace(real, participant=new_id())):
        assert "does not recognise" in site.person(prolific.link(wrong)).text
    assert "does not recognise" in site.person(site.link(real.participant, real.id)).text
    assert "has ended" in site.person(returned.link).text
    assert site.person(site.link(submission="k3x9w0q1z7ab")).step == "consent"
    assert enrolled(site) == 0

    person = site.person(real.link).consent()
    real.status, looked_up = "TIMED-OUT", len(prolific.sent(LOOK_UP))

    assert site.person(real.link).here == person.here
    assert len(prolific.sent(LOOK_UP)) == looked_up


@pytest.mark.parametrize(("signed", "lists_children"), [({}, False), ({"signed": "on"}, True)])
def test_a_quota_sample_is_let_in_and_paid(lab, site, prolific, signed, lists_children):
    another = Lab(site, prolific, name="another").publish(**signed)
    theirs = prolific.start(child=new_id()).link.replace(another.name, lab.name)
    lab.publish(**signed)
    prolific.lists_children, young, old = lists_children, new_id(), new_id()

    people = [lab.take_part(child=child) for child in (young, young, old)]
    assert site.person(theirs).response.status_code == 403
    lab.open("payments/approve").submit()

    assert [prolific.paid(one) for one in people] == [200] * 3
    assert [lab.status_of(one.person) for one in people] == ["completed"] * 3


def test_a_signed_link_admits_only_its_own_holder_and_resumes_after_it_expires(
    lab, site, prolific, caplog
):
    lab.publish(signed="on")
    real, other = prolific.start(), prolific.start()
    bare, _, token = real.link.partition("&prolific_token=")
    for spoilt in (
        bare,
        f"{bare}&prolific_token=nonsense",
        f"{other.link.partition('&prolific_token=')[0]}&prolific_token={token}",
        prolific.link(real, age=200),
        prolific.link(real, key="not Prolific's"),
        prolific.link(real, aud="https://another.example.org/s/persuasion"),
        prolific.link(real, iss="https://another.example.org"),
    ):
        assert site.person(spoilt).response.status_code == 403
    assert enrolled(site) == 0
    assert "refused: ExpiredSignatureError" in caplog.text

    # As it would look to a server whose clock is slow.
    person = site.person(prolific.link(real, age=-300))
    assert person.step == "consent"
    assert site.person(prolific.link(real, age=3600)).here == person.here
    prolific.key_id = "rotated"
    assert site.person(prolific.link(other)).step == "consent"
    assert (len(prolific.sent(KEYS)), prolific.sent(LOOK_UP)) == (2, [])

    prolific.key_id = "first"
    prolific.queue(KEYS, Fail(503))
    assert "does not recognise" in site.person(prolific.link(replace(real, id=new_id()))).text


def test_an_outage_turns_nobody_away_and_made_up_ids_are_never_paid(lab, site, prolific):
    lab.publish()
    real, slow = prolific.start(), prolific.start()
    made_up = replace(real, id=new_id(), participant=new_id())
    # A token for another account makes Prolific deny everything.
    prolific.outage = Fail(404)
    prolific.complete(real, lab.leave(site.person(real.link)).reload().code)
    prolific.outage = LostReply(acts=False)
    lab.leave(site.person(prolific.link(made_up)), bonus=100)
    assert "broke before it answered" in lab.post("payments/check").text
    assert "The latest check failed" in lab.open("payments").text
    prolific.outage, site.app.state.context.entry_check.patience_seconds = None, 0.2
    prolific.queue(LOOK_UP, Stall(), Stall())
    assert site.person(slow.link).step == "consent"

    assert "check failed" not in lab.post("payments/check").text
    assert lab.rows()[made_up.participant][0].startswith("Not on Prolific")
    assert (lab.owed("approvals"), lab.owed("bonuses")) == ("$2.00 to 1 person", "Nothing owed")


def test_a_replacement_is_let_in_before_we_hear_of_the_return(site, prolific):
    lab = Lab(site, prolific, target=2).publish()
    lab.take_part()
    quitter = prolific.start()
    site.person(quitter.link).reach_chat()
    lab.post("recruit/check")
    quitter.status = "RETURNED"

    replacement = prolific.start()
    person = site.person(replacement.link).consent()
    assert person.step == "instructions"

    replacement.status = "TIMED-OUT"
    one_too_many = prolific.start()
    lab.leave(person)
    assert site.person(one_too_many.link).step == "exit"


def test_a_webhook_brings_the_next_check_forward(site, prolific):
    lab = Lab(site, prolific, target=2).publish()
    prolific.hook_secret = "used by another tool"
    assert "24 letters and digits" in lab.post("recruit/webhooks", workspace="ours").text
    prolific.queue("POST hooks/subscriptions/", LostReply())
    lab.post("recruit/webhooks", workspace=prolific.workspace)
    assert "Webhooks are on" in lab.post("recruit/webhooks", workspace=prolific.workspace).text
    assert (prolific.hook_secret, len(prolific.subscriptions)) == ("used by another tool", 1)
    quitter = prolific.start()
    wait_until(lambda: "Last checked" in lab.open("recruit").text)
    with site.database.write() as db:
        db.execute(update(Listing).values(checked_at=1))
    quitter.status = "RETURNED"

    assert prolific.deliver(quitter, secret="a guess") == [403]
    assert prolific.deliver(quitter, age=3600) == [403]
    # Neither a repeat nor a late delivery's old status matters.
    assert (
        prolific.deliver(quitter) + prolific.deliver(replace(quitter, status="ACTIVE")) == [204] * 2
    )
    wait_until(lambda: "Returned or timed out 1" in lab.open("recruit").text, seconds=20)

    lab.post("recruit/webhooks/off")
    assert prolific.subscriptions == {}
