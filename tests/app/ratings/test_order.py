from collections import Counter

from app.ratings.assignments import next_transcript
from app.storage.tables import Rating
from app.studies.records.ratings import Transcript
from study.protocol.schema import Protocol
from tests.support.protocols import ARMS, protocol_data
from tests.support.rating import QUESTIONS

PROTOCOL = Protocol.model_validate(protocol_data(ratings=QUESTIONS, raters_per_transcript=2))


def new_pool(sizes=(6, 6, 6, 6)):
    arms = [arm for arm, size in zip(ARMS, sizes, strict=True) for _ in range(size)]
    return [Transcript(number, f"p-{number}", arm, []) for number, arm in enumerate(arms)]


def rate(pool, rater_id, *, most=100, seed="seed"):
    met = []
    while len(met) < most and (
        one := next_transcript(pool, seed=seed, rater_id=rater_id, protocol=PROTOCOL)
    ):
        one.ratings.append(Rating(rater_id=rater_id, answers={"fluent": 1, "pushy": 1}))
        met.append(one)
    return met


def test_every_block_has_each_arm_once_in_an_order_of_its_own():
    arms = [one.arm for one in rate(new_pool(), 1)]

    blocks = [tuple(arms[start : start + 4]) for start in range(0, 24, 4)]
    assert [sorted(block) for block in blocks] == [list(ARMS)] * 6
    assert len(set(blocks)) > 3


def test_the_order_depends_on_the_seed_and_the_rater_and_not_on_arrival():
    def order(pool, rater_id, seed):
        return [one.pseudonym for one in rate(pool, rater_id, seed=seed)]

    first = order(new_pool(), 1, "a")

    assert order(new_pool()[::-1], 1, "a") == first
    assert order(new_pool(), 2, "a") != first
    assert order(new_pool(), 1, "b") != first


def test_each_arm_is_as_likely_to_come_first():
    firsts = Counter(rate(new_pool(), rater_id, most=1)[0].arm for rater_id in range(400))

    assert all(70 < firsts[arm] < 130 for arm in ARMS)


def test_raters_who_stop_part_way_leave_arms_and_transcripts_evenly_covered():
    pool = new_pool()

    met = [one for rater_id in (1, 2, 3) for one in rate(pool, rater_id, most=8)]

    assert Counter(one.arm for one in met) == dict.fromkeys(ARMS, 6)
    assert {len(one.ratings) for one in pool} == {1}


def test_unequal_arms_are_rated_in_full_and_never_beyond():
    pool = new_pool((5, 1, 0, 3))

    counts = [len(rate(pool, rater_id)) for rater_id in (1, 2, 3)]

    assert counts == [9, 9, 0]
