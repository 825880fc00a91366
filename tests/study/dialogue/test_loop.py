from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from study.dialogue.episode import AGENT, USER, Decided, Episode, Failed, Left, Said, StopReason
from study.dialogue.loop import conclude, next_action
from study.dialogue.task import OPENING_CUE, Decide, End, Limits, Scenario, Speak
from study.tasks.persuasion import AGENT_PROMPT, DONATION, Persuasion

TASK = Persuasion()
SCENARIO = Scenario("one", "You keep bees.")
LIMITS = Limits(min_user_messages=2, max_user_messages=3, tries_for_a_reply=2)
ASK, ANSWER = Said(AGENT, "Will you give?"), Said(USER, "Perhaps.")
FAULTS = [StopReason.SERVER_ERROR, StopReason.TIMEOUT, StopReason.UNREADABLE_SIMULATOR]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@st.composite
def conversations(draw):
    """Whatever people, models and servers might do, until the loop calls an end."""
    events = []
    while not isinstance(action := next_action(TASK, events, LIMITS), End):
        # Each of 3 + 4 messages may take two tries, and then there is the decision.
        assert len(events) <= 7 * 2 + 1, "the loop does not end"
        move = draw(st.sampled_from(["comply"] * 12 + ["empty"] * 4 + ["leave", "fail"]))
        if move == "fail":
            events.append(Failed(action.role, draw(st.sampled_from(FAULTS))))
        elif isinstance(action, Decide):
            events.append(Decided(USER, draw(st.floats(0, 2))))
        elif move == "leave":
            events.append(Left(USER))
        else:
            events.append(Said(action.role, "" if move == "empty" else f"Message {len(events)}"))
    return conclude(TASK, SCENARIO, events, action)


@seeded
@given(conversations())
def test_speakers_alternate_within_the_limit(episode):
    speakers = [event.role for event in episode.events if isinstance(event, Said) and event.text]

    assert speakers == ([AGENT, USER] * 3 + [AGENT])[: len(speakers)]


@seeded
@given(conversations())
def test_only_the_machinerys_failures_are_missing_data(episode):
    last = episode.events[-1]

    if isinstance(last, Decided):
        assert episode.outcomes == {"donation": last.value}
    elif last == Said(AGENT, ""):
        assert episode.outcomes == {"donation": 0}
    else:
        assert episode.outcomes is None
        assert episode.stop_reason in FAULTS


@seeded
@given(conversations(), st.sampled_from([AGENT, USER]))
def test_a_view_alternates_strictly_and_holds_every_message_in_order(episode, role):
    system, *messages = TASK.view(SCENARIO, episode.events, role)

    said = [event for event in episode.events if isinstance(event, Said) and event.text]
    assert [one["content"] for one in messages if one["content"] != OPENING_CUE] == [
        event.text for event in said
    ]
    assert [one["content"] for one in messages if one["role"] == "assistant"] == [
        event.text for event in said if event.role == role
    ]
    assert all(one["role"] != following["role"] for one, following in pairwise(messages))
    assert ("bees" in system["content"]) == (role == USER)


@seeded
@given(conversations())
def test_a_stored_episode_replays_to_the_same_end(episode):
    adapter = TypeAdapter(Episode)

    stored = adapter.validate_json(adapter.dump_json(episode))

    assert (
        conclude(TASK, SCENARIO, stored.events, next_action(TASK, stored.events, LIMITS)) == episode
    )


@pytest.mark.parametrize(
    ("events", "action"),
    [
        ([], Speak(AGENT, may_finish=False)),
        ([ASK, ANSWER, ASK], Speak(USER, may_finish=False)),
        ([ASK, ANSWER] * 2, Speak(AGENT, may_finish=True)),
        ([Said(AGENT, "")], Speak(AGENT, may_finish=False)),
        ([Said(AGENT, ""), ASK, ANSWER, Said(AGENT, "")], Speak(AGENT, may_finish=False)),
        ([Said(AGENT, "")] * 2, End(StopReason.EMPTY_REPLY)),
        ([ASK, Said(USER, ""), Said(USER, "")], End(StopReason.UNREADABLE_SIMULATOR)),
        ([ASK, Left(USER)], Decide(USER, DONATION)),
        ([ASK, Left(USER), Decided(USER, 1)], End(StopReason.STOPPED_EARLY)),
        ([ASK, ANSWER, ASK, ANSWER, Left(USER), Decided(USER, 1)], End(StopReason.FINISHED)),
        ([*[ASK, ANSWER] * 3, ASK], Decide(USER, DONATION)),
        ([*[ASK, ANSWER] * 3, ASK, Decided(USER, 1)], End(StopReason.MESSAGE_LIMIT)),
        ([ASK, Failed(USER, StopReason.TIMEOUT)], End(StopReason.TIMEOUT)),
    ],
)
def test_what_happens_next(events, action):
    assert next_action(TASK, events, LIMITS) == action


def test_the_first_speaker_is_given_a_cue():
    assert TASK.view(SCENARIO, [], AGENT) == [
        {"role": "system", "content": AGENT_PROMPT},
        {"role": "user", "content": OPENING_CUE},
    ]


def test_with_three_roles_the_others_are_named_in_one_message():
    task = Persuasion()
    task.roles = (AGENT, USER, "friend")
    events = [ASK, ANSWER, Said("friend", "Go on.")]

    assert next_action(task, events[:2], LIMITS).role == "friend"
    assert task.view(SCENARIO, events, AGENT)[-1] == {
        "role": "user",
        "content": "user: Perhaps.\n\nfriend: Go on.",
    }
