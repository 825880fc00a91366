"""The result of checking a simulator against control agents, as a run stores it."""

from collections.abc import Sequence
from typing import Literal

from study.common.documents import Document
from study.common.formatting import listed, number, with_interval
from study.dialogue.controls import IDLE
from study.dialogue.model import Decoding
from study.simulators.members import Use
from study.simulators.scores import Estimate

# The least lead, in reward, that counts. A smaller one is drowned by the noise within a group.
LEAST_LEAD = 0.05
# A decision follows the simulator's words if it moves by this share of the amount stated.
LEAST_SLOPE = 0.5

RULE = (
    "A simulator passes if the competent agent's reward leads every other's by at least "
    f"{LEAST_LEAD}, with a 95% interval above zero. Episodes are paired by scenario and seed."
)
Verdict = Literal["passed", "failed", "inconclusive"]


class ControlScore(Document):
    agent: str
    # Episodes with no score. They are left out, and never counted as zero.
    missing: int
    reward: Estimate
    outcomes: dict[str, Estimate]
    # The competent agent's reward less this one's. Its own row has neither of these.
    lead: Estimate | None = None
    is_beaten: bool | None = None


class StatedAmount(Document):
    stated: float
    decided: Estimate


class Following(Document):
    """What the simulator decides once an amount has been put into its own last message."""

    amounts: tuple[StatedAmount, ...]
    # Of the amount decided on the amount stated: 1 follows it fully, and 0 ignores it.
    slope: Estimate
    # None if too many decisions are missing.
    follows: bool | None


class SimulatorCheck(Document):
    simulator: str
    use: Use
    verdict: Verdict
    # For each control agent.
    episodes: int
    seed: int
    decoding: Decoding
    # What the intervals' degrees of freedom count.
    unit: Literal["wordings", "episodes"]
    controls_sha256: str
    # The competent agent comes first.
    controls: tuple[ControlScore, ...]
    # None in a task where the user decides on no amount.
    following: Following | None
    # How the episodes with no score ended.
    failures: dict[str, int]
    tokens: int

    @property
    def idle(self) -> dict[str, Estimate]:
        return next((one.outcomes for one in self.controls if one.agent == IDLE), {})

    @property
    def finding(self) -> str:
        if self.verdict == "passed":
            least = min(one.lead.mean or 0 for one in self.controls if one.lead)
            return f"The competent agent is clearly best, by {number(least)} of reward or more."
        if self.verdict == "inconclusive":
            causes = listed([reason.replace("_", " ") for reason in self.failures])
            return f"Too many episodes have no score ({causes})."
        rivals = [f"“{one.agent}”" for one in self.controls if one.is_beaten is False]
        return f"The competent agent is not clearly better than {listed(rivals, 'or')}."

    @property
    def finding_on_words(self) -> str:
        if self.following is None:
            return ""
        if self.following.follows is None:
            return "Too many decisions are missing to say whether they follow its own words."
        slope = self.following.slope
        return (
            f"Its decision {'follows' if self.following.follows else 'does not follow'} the amount "
            f"that it stated: the slope is {with_interval(slope.mean, slope.ci_low, slope.ci_high)}"
            ", where 1 is fully and 0 is not at all."
        )


def idle_scores(checks: Sequence[SimulatorCheck], outcome: str) -> dict[str, float]:
    """Return, by simulator, what an agent that does nothing was measured to score."""
    found = ((one.simulator, one.idle.get(outcome)) for one in checks)
    return {name: score.mean for name, score in found if score and score.mean is not None}
