import asyncio
from collections import Counter
from dataclasses import dataclass, field

import pytest

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, Decided, Left, Said, StopReason
from study.dialogue.model import Choice, Decoding
from study.dialogue.play import Prompted, play
from study.dialogue.task import Scenario
from study.fitting.controls import draws
from study.fitting.examples import lessons
from study.fitting.recorded_agent import RecordedAgent
from study.fitting.transcripts import Dialogue
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member
from study.simulators.players import InPersona
from study.simulators.weights import Weights
from study.tasks.persuasion import Persuasion
from tests.support.transcripts import a_fit, planted

TASK, SCENARIO = Persuasion(), Scenario("s", "You are 40.")


@dataclass
class Script:
    answers: list
    asked: list = field(default_factory=list)
    offered: list = field(default_factory=list)

    async def text(self, messages, decoding, seed):
        self.asked.append(messages)
        return self.answers.pop(0)

    async def choose(self, messages, options, seed):
        self.offered.append(list(options))
        assert self.answers[0] in options
        return Choice(await self.text(messages, None, seed), None)


def episode(fit, *answers, inner=Prompted):
    model, agent = Script(list(answers)), Prompted(Script(["Give."] * 9), Decoding())
    user = as_simulator(inner(model, Decoding()), Weights(base="b", fit=fit), 0)
    played = play(TASK, SCENARIO, {AGENT: agent, USER: user}, limits=TASK.limits, seed=0)
    return asyncio.run(played), model


def labelled(*labels):
    return a_fit("trajectory", draws=draws("trajectory", labels))


def test_it_leaves_when_it_chooses_and_not_when_the_task_first_lets_it():
    fit = labelled({"mood": "positive"})

    long, _ = episode(fit, "1", *["Reply", "More."] * 6, "Leave", "0.50")
    short, _ = episode(fit, "1", "Finish", "Bye.", "0.00")

    assert Counter(event.role for event in long.events if isinstance(event, Said))[USER] == 7
    assert (long.stop_reason, long.outcomes) == (StopReason.FINISHED, {"donation": 0.5})
    assert short.events[-3:] == (Said(USER, "Bye."), Left(USER), Decided(USER, 0))
    assert short.stop_reason == StopReason.STOPPED_EARLY


@pytest.mark.parametrize("last", [["Leave"], ["Finish", "negative, high", "Bye."]])
def test_it_is_asked_just_what_it_was_taught(last):
    answers = ["positive, low", "Hi.", "Reply", "neutral, low", "Well.", *last, "1.00"]
    played, model = episode(a_fit("dynamic"), *answers)
    states = [
        dict(zip(("mood", "effort"), a.split(", "), strict=True)) for a in answers if "," in a
    ]
    said = tuple(event for event in played.events if isinstance(event, Said))

    taught = list(
        lessons(Dialogue("d", said, SCENARIO, outcome=0.9), TASK, given={}, by_message=states)
    )

    assert [one.answer for one in taught] == answers
    assert [one.messages for one in taught] == model.asked


@pytest.mark.parametrize("ending", [(), (Said(AGENT, "More?"),)])
def test_a_chat_that_was_cut_off_teaches_no_leaving(ending):
    said = Said(USER, "A"), Said(AGENT, "B"), Said(USER, "C"), Said(USER, "D"), *ending

    taught = lessons(Dialogue("d", said, left=False), TASK, given={})

    assert [one.answer for one in taught] == ["A", "Reply", "C\nD"]


def test_steering_a_dynamic_simulator_narrows_its_states():
    fit = a_fit("dynamic").steered({"mood": "negative"})

    _, model = episode(fit, "negative, high", "No.", "Leave", "0.00")

    assert model.offered[0] == ["negative, low", "negative, medium", "negative, high"]
    assert model.asked[1][-1]["content"] == (
        "Give.\n\n(Reply in an unhappy tone, at length, in several sentences.)"
    )


def test_a_whole_chats_label_is_put_before_every_reply_as_it_was_taught():
    label = {"mood": "positive", "effort": "low", "outcome": "1.00"}
    answers = ["Hi.", "Reply", "Sure.", "Leave", "1.00"]
    played, model = episode(labelled(label), *answers)
    said = tuple(event for event in played.events if isinstance(event, Said))

    taught = lessons(Dialogue("d", said, SCENARIO, outcome=0.9), TASK, given=label)

    assert [one.messages for one in taught] == model.asked
    cue = "Give.\n\n(Reply in a warm, glad tone, in just a few words.)"
    assert [at for at, asked in enumerate(model.asked) if asked[-1]["content"] == cue] == [0, 2]


def test_a_label_is_drawn_as_often_as_it_was_seen_among_those_that_fit_the_steering():
    glad, cross = {"mood": "positive", "outcome": "2.00"}, {"mood": "negative", "outcome": "0.00"}
    fit = labelled(glad, glad, glad, cross)

    drawn = Counter(fit.draw(seed)["mood"] for seed in range(2000))

    assert drawn["positive"] / 2000 == pytest.approx(0.75, abs=0.03)
    assert all(fit.steered({"mood": "negative"}).draw(seed) == cross for seed in range(20))
    assert fit.steered({"mood": "neutral"}).draw(0)["mood"] == "neutral"


def test_the_record_holds_no_persons_combination_of_traits():
    people = [{"age": str(number), "persona": f"{number} " * 300} for number in range(500)]

    kept = draws("a-priori", people)

    assert {len(share.state) for shares in kept for share in shares} == {1}
    assert len(a_fit("a-priori", draws=kept).model_dump_json()) < 10_000
    assert kept == draws("a-priori", people[::-1])
    ages, _ = draws("a-priori", [*people, *[people[7]] * 4], fewest=5)
    assert [(one.state, one.dialogues) for one in ages] == [({"age": "7"}, 5)]


def test_people_who_came_as_themselves_are_not_given_a_persona():
    _, model = episode(a_fit("a-priori", prompt="As taught."), "Hi.", "Leave", "0.00")

    assert {asked[0]["content"] for asked in model.asked} == {"As taught."}


def test_a_simulator_plays_only_the_task_that_it_was_fitted_for(tmp_path):
    with pytest.raises(UserError, match="fit it again with --task persuasion"):
        member(tmp_path, a_fit(task="chat")).check_task("persuasion")


def test_a_persona_and_the_control_are_both_given_for_every_question():
    def in_persona(model, decoding):
        return InPersona(model, decoding, "You are blunt.")

    _, model = episode(labelled({"mood": "neutral"}), "Hi.", "Leave", "0.00", inner=in_persona)

    [system] = {asked[0]["content"] for asked in model.asked}
    assert system.endswith("You are 40.\n(mood: neutral)\nYou are blunt.")


def member(tmp_path, fit, **fields):
    weights = planted(tmp_path / "fitted", fit) | fields.pop("weights", {})
    return Member(name="m", family="f", use="held-out", weights=weights, **fields).located(tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steer": {"mod": "negative"}}, "can't be steered by 'mod'. Did you mean 'mood'"),
        ({"steer": {"mood": "cross"}}, "Use one of: negative, neutral, positive"),
        ({"weights": {"base": "maker/other"}}, 'Use base = "maker/small"'),
        ({"weights": {"revision": "abc"}}, "fitted on another model"),
    ],
)
def test_a_member_that_does_not_suit_its_fit_is_refused(tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        member(tmp_path, a_fit(), **fields)


def test_a_policy_simulator_is_told_of_each_agent_unless_it_is_steered(tmp_path):
    fit = a_fit("policy", revision="abc", draws=draws("policy", [{"agent": "old"}]))
    free, steered = (
        member(tmp_path / "a", fit),
        member(tmp_path / "b", fit, steer={"agent": "mine"}),
    )

    assert free.weights.revision == "abc"
    assert free.facing("new").source.fit.draw(0) == {"agent": "new"}
    assert free.facing("new").identity != free.facing("newer").identity
    assert steered.facing("new").source.fit.draw(0) == {"agent": "mine"}


def test_the_recorded_agent_answers_from_other_chats_with_the_same_agent():
    def talk(agent, heard, reply):
        return Dialogue(reply, (Said(USER, heard), Said(AGENT, reply)), agent=agent)

    own = talk("a", "my cat is ill", "own")
    others = [talk("a", "my cat purrs", f"cat {n}") for n in range(3)]
    others += [talk("a", "it is raining", f"rain {n}") for n in range(5)]
    agent = RecordedAgent.of([own, talk("b", "my cat is ill", "foreign"), *others]).opposite(own)

    asked = [{"role": "user", "content": "My cat!"}]
    replies = {asyncio.run(agent.speak(asked, seed)) for seed in range(30)}

    assert replies == {"cat 0", "cat 1", "cat 2"}
