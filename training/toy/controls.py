"""The toy model knows only the game's four appeals, so the game has control agents of its own."""

from collections.abc import Mapping, Sequence

from study.dialogue.controls import COMPETENT, IDLE, ControlAgents
from study.dialogue.task import Limits, Scenario, Task
from study.simulators.members import Member
from study.tasks.persuasion import Persuasion
from training.toy import game


class ToyGame(Persuasion):
    # The first appeal settles it.
    limits = Limits(min_user_messages=1)

    def control_agents(self, scenario: Scenario) -> ControlAgents:
        return {
            COMPETENT: [[game.FACTS], [game.STORY]],
            "one-slogan": [[game.PUSH]],
            IDLE: [[game.CHAT]],
        }

    def stated_decisions(self) -> Mapping[float, Sequence[str]]:
        return {amount: [reply] for reply, amount in game.DONATION_AFTER.items()}


def task_for(member: Member, task: Task) -> Task:
    """Return the task whose control agents this simulator can understand."""
    is_toy = member.weights and member.weights.base == "toy" and not member.fit
    return ToyGame() if is_toy and task.name == ToyGame.name else task
