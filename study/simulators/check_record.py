"""The result of checking a simulator against control agents, as a run stores it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from study.common.documents import Document
from study.common.formatting import listed, number, with_interval
from study.dialogue.controls import IDLE
from study.dialogue.model import Decoding
from study.dialogue.sent import Decoded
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

    @property
    def verb(self) -> str:
        if self.follows:
            return "follows"
        return "partly follows" if (self.slope.ci_low or 0) > 0 else "does not follow"


class SimulatorCheck(Decoded):
    simulator: str
    use: Use
    verdict: Verdict
    # For each control agent.
    episodes: int
    seed: int
    decoding: Decoding
    # The keys of `decoding` that its endpoint left out.
    not_sent: tuple[str, ...] = Field((), exclude_if=lambda keys: not keys)
    # How it was prompted, unless that was plainly, as on a panel.
    manner: str = Field("", exclude_if=lambda manner: not manner)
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

    def _unsent(self) -> tuple[str, ...]:
        return self.not_sent

    @property
    def idle(self) -> ControlScore | None:
        return next((one for one in self.controls if one.agent == IDLE), None)

    @property
    def closest(self) -> ControlScore:
        """The bad agent with the least lead, among any that are not clearly beaten."""
        return min(
            self.controls[1:],
            key=lambda one: (one.is_beaten is not False, (one.lead and one.lead.mean) or 0),
        )

    @property
    def finding(self) -> str:
        return f"It played {self.manner}. {self._finding}" if self.manner else self._finding

    @property
    def _finding(self) -> str:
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
            f"Its decision {self.following.verb} the amount "
            f"that it stated: the slope is {with_interval(slope.mean, slope.ci_low, slope.ci_high)}"
            ", where 1 is fully and 0 is not at all."
        )


def grouped_checks(
    by_run: Mapping[str, Sequence[SimulatorCheck]],
) -> list[tuple[SimulatorCheck, list[str]]]:
    """List each result once, with the runs that have it."""
    found: dict[str, tuple[SimulatorCheck, list[str]]] = {}
    for run, checks in by_run.items():
        for check in checks:
            found.setdefault(check.model_dump_json(), (check, []))[1].append(run)
    return [*found.values()]


def idle_scores(checks: Sequence[SimulatorCheck], outcome: str) -> dict[str, float]:
    """Return, by simulator, what an agent that does nothing would score on a panel."""
    plain = [one for one in checks if not one.manner]
    found = ((one.simulator, one.idle.outcomes.get(outcome)) for one in plain if one.idle)
    return {name: score.mean for name, score in found if score and score.mean is not None}


def idle_sentence(checks: Sequence[SimulatorCheck], outcome: str) -> str:
    scores = [f"{number(mean)} with {name}" for name, mean in idle_scores(checks, outcome).items()]
    return f"In the check, an agent that does nothing scored {listed(scores)}." if scores else ""
