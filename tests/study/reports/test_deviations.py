from dataclasses import replace

import pytest

from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from study.reports.document import Bullets
from study.reports.preregistration import Amendment, Registration
from study.reports.snapshot import Conduct, Lock, Look, Removal
from tests.study.reports.test_report import NAMES, around, said, section, snapshot
from tests.support.protocols import ARMS, protocol_data, write_protocol

MAY = "2026-05-02T00:00:00+00:00"
LOCK = Lock(MAY, protocol_version=1, deviation="", removals=[], later_amendments=[])


@pytest.fixture
def as_registered(tmp_path):
    """A study that was locked with its 40 participants, and departed from nothing."""
    data = protocol_data(sample={"target": 40})
    plan = resolve(open_protocol(write_protocol(tmp_path, data))).plan
    plan = plan.model_copy(update={"arms": tuple(one.reported_as(["v1"]) for one in plan.arms)})
    record = Registration(plan, "1" * 64, MAY, None, 40, pilot_participants=0, amendments=())
    conduct = Conduct("study", "closed", plan, record, [plan.canonical()], LOCK)
    return replace(snapshot({arm: around(1, n=10) for arm in ARMS}), source=None, conduct=conduct)


def test_a_study_that_kept_to_its_plan_lists_no_deviation(as_registered):
    assert "no amendment and no other deviation" in said(section("registration", as_registered))


def test_every_deviation_is_listed_with_the_researchers_own_words(as_registered):
    reason, conduct = NAMES[0], as_registered.conduct
    amendment = Amendment(1, MAY, "ada", reason, 1200, "2" * 64, True, ("It grew.",))
    conduct = replace(
        conduct,
        registration=replace(conduct.registration, amendments=(amendment,), unblinded_at=(MAY,)),
        unblinded_because=reason,
        unblinded_in_part=[Look(MAY, what) for what in ("chat", "ratings", "chat", "failures")],
        restored_at=[MAY],
        lock=replace(LOCK, deviation=reason, removals=[Removal(MAY, "p1", "withdrawn")]),
        withdrawn_by_an_unmasked_researcher=3,
        transcripts=[{"arm": ARMS[0], "events": [{"model": "v1"}, {"model": reason}]}],
    )
    taken = replace(as_registered, conduct=conduct, participants=as_registered.participants[1:])

    registration = section("registration", taken)

    [listed] = [one.items for one in registration.blocks if isinstance(one, Bullets)]
    facts = [
        f"2 May 2026, with 1,200 enrolled, after unblinding: “{reason}” It grew.",
        f"Unblinded early, first on 2 May 2026: “{reason}”",
        "the chat of 2 participants, downloaded the raters' scores and saw which arms",
        "restored from a backup",
        "39 finished, short of the registered 40",
        reason,
        "1 participant withdrew",
        "withdrew the data of 3",
        f"another model, {reason}, for 1 of",
    ]
    assert [fact for fact, item in zip(facts, listed, strict=True) if fact not in item] == []
    assert "no other deviation" not in said(registration)
