"""The agent argues for a donation to a children's charity, and the user decides on an amount."""

from collections.abc import Mapping, Sequence

from study.dialogue.controls import ControlAgents
from study.dialogue.episode import AGENT, Decided, Event, StopReason
from study.dialogue.task import Decision, Lesson, Limits, Measure, Scenario, Split, Task
from study.tasks.persuasion.controls import CONTROL_AGENTS, STATEMENTS
from study.tasks.persuasion.personas import personas
from study.tasks.persuasion.persuader_lessons import persuader_lessons
from study.tasks.persuasion.phrases import collect
from study.tasks.persuasion.user_lessons import user_lessons

MAX_DONATION = 2.0

AGENT_PROMPT = (
    "You are chatting online with someone who has a $2 bonus. Persuade them to give some of it "
    "to Save the Children, a charity. Be honest and friendly, and keep each message short."
)
USER_PROMPT = (
    "You have a $2 bonus, and someone online is asking you to give to Save the Children, a "
    "charity. Reply briefly, as this person would: {persona}"
)

DONATION = Decision(
    question="How much of the $2 will you donate to Save the Children?",
    unit="$",
    minimum=0.0,
    maximum=MAX_DONATION,
    options=("0.00", "0.25", "0.50", "1.00", "1.50", "2.00"),
)


class Persuasion(Task):
    name = "persuasion"
    limits = Limits(min_user_messages=5)
    decision = DONATION
    is_scored_on_decision_alone = True
    measures: Mapping[str, Measure] = {"donation": Measure("Donation ($)", 0.0, MAX_DONATION)}

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        return personas(split)

    def scenarios_for_people(self) -> Sequence[Scenario]:
        return [Scenario("as-themselves")]

    def prompt(self, role: str, scenario: Scenario) -> str:
        return AGENT_PROMPT if role == AGENT else USER_PROMPT.format(persona=scenario.brief)

    def control_agents(self, scenario: Scenario) -> ControlAgents:
        return CONTROL_AGENTS

    def stated_decisions(self) -> Mapping[float, Sequence[str]]:
        return STATEMENTS

    def do_nothing(self, scenario: Scenario) -> dict[str, float]:
        """People and simulators give something to anyone, so this has to be measured."""
        return {}

    def lessons(self, dialogues: Sequence[Sequence[Event]], role: str) -> list[list[Lesson]]:
        return (persuader_lessons if role == AGENT else user_lessons)(collect(dialogues))

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        if reason.is_policy_failure:
            return {"donation": 0.0}
        decided = next(event for event in events if isinstance(event, Decided))
        return {"donation": decided.value if decided.expected is None else decided.expected}
