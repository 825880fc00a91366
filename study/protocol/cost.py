"""What a protocol costs, and how its pay compares with Prolific's rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import cache
from typing import NamedTuple

from study.common.formatting import listed
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import Decoding
from study.dialogue.task import Limits, Scenario, Task
from study.dialogue.usage import CHARACTERS_A_TOKEN, in_dollars, rough_count
from study.protocol.panel_schedule import ArmEpisode
from study.protocol.resolved import ResolvedProtocol, ServedArm
from study.protocol.schema import Payment, Protocol
from study.simulators.members import Member, Panel
from study.simulators.sizing import TYPICAL_REPLY, Side, Sizer

MINIMUM_HOURLY = {"GBP": 6, "USD": 8}
RECOMMENDED_HOURLY = {"GBP": 9, "USD": 12}
MODEL_COST_METHOD = (
    f"The estimate plays the task's own prompts at {CHARACTERS_A_TOKEN} characters a token, with "
    f"{TYPICAL_REPLY[AGENT]} tokens in each of the agent's replies and {TYPICAL_REPLY[USER]} in "
    "the user's. It assumes no caching, retries or extra turns."
)


@dataclass(frozen=True)
class HourlyPay:
    """The reward alone, since a bonus is not guaranteed."""

    rate: Decimal
    minimum: Decimal
    recommended: Decimal
    # The least rewards that reach those two rates.
    minimum_reward: Decimal
    recommended_reward: Decimal

    @property
    def meets_minimum(self) -> bool:
        return self.rate >= self.minimum

    @property
    def meets_recommendation(self) -> bool:
        return self.rate >= self.recommended


@dataclass(frozen=True)
class Fee:
    account: str
    rate: Decimal
    amount: Decimal
    # With the rewards and the most that bonuses can come to.
    total: Decimal


@dataclass(frozen=True)
class Cost:
    places: int
    reward: Decimal
    largest_bonus: Decimal
    # One for each kind of Prolific account; none for a study that recruits by links.
    fees: tuple[Fee, ...]

    @property
    def rewards(self) -> Decimal:
        return self.places * self.reward

    @property
    def bonuses(self) -> Decimal:
        return self.places * self.largest_bonus

    @property
    def to_participants(self) -> Decimal:
        return self.rewards + self.bonuses


@dataclass(frozen=True)
class ModelCost:
    """In US dollars."""

    likely: float
    # With every reply at its limit of tokens, reasoning included.
    longest: float
    # The arms and simulators at endpoints that have no prices.
    left_out: tuple[str, ...]

    def __str__(self) -> str:
        without = f", without {listed(self.left_out)} (no prices)" if self.left_out else ""
        return (
            f"about {in_dollars(self.likely)}, or {in_dollars(self.longest)} if every reply uses "
            f"all of its tokens{without}"
        ).replace("about under", "under")


def hourly_pay(payment: Payment) -> HourlyPay:
    minimum = Decimal(MINIMUM_HOURLY[payment.currency])
    recommended = Decimal(RECOMMENDED_HOURLY[payment.currency])
    return HourlyPay(
        # Rounded down, so that a rate just short of the minimum is never shown as the minimum.
        rate=_cents(_amount(payment.reward) * 60 / payment.minutes, ROUND_FLOOR),
        minimum=minimum,
        recommended=recommended,
        minimum_reward=_cents(minimum * payment.minutes / 60, ROUND_CEILING),
        recommended_reward=_cents(recommended * payment.minutes / 60, ROUND_CEILING),
    )


def estimate_cost(protocol: Protocol) -> Cost:
    """Price the target's places, with each bonus at its largest: that of one who gives nothing."""
    places, reward = protocol.sample.target, _amount(protocol.payment.reward)
    decision, bonus = protocol.loaded_task.decision, _amount(0)
    if decision and protocol.payment.decision == "bonus":
        bonus = _amount(decision.maximum)
    paid = places * (reward + bonus)
    fees = [
        Fee(account, rate, _cents(paid * rate), paid + _cents(paid * rate))
        for account, rate in protocol.sample.recruited_by.fee_rates.items()
    ]
    return Cost(places, reward, bonus, tuple(fees))


def model_costs(plan: ResolvedProtocol, places: int) -> dict[str, ModelCost]:
    """Price so many people's chats, and the whole panel. A part with no prices is left out."""
    chats = [_with_arm(plan, arm.name, None, places / len(plan.arms)) for arm in plan.arms]
    episodes = [
        _with_arm(plan, arm.name, member.name, plan.panel_episodes)
        for arm in plan.arms
        for member in (plan.panel.simulators if plan.panel else ())
    ]
    found = {
        f"{places:,} chats": _model_cost(plan.task, plan.limits, plan.pool, chats),
        "The whole panel": _model_cost(plan.task, plan.limits, plan.panel_scenarios, episodes),
    }
    return {label: cost for label, cost in found.items() if cost}


def cost_of_episodes(plan: ResolvedProtocol, episodes: Sequence[ArmEpisode]) -> ModelCost | None:
    pairs = Counter((one.policy.arm.name, one.member.name) for one in episodes)
    chats = [_with_arm(plan, arm, member, count) for (arm, member), count in pairs.items()]
    return _model_cost(plan.task, plan.limits, plan.panel_scenarios, chats)


def cost_of_scoring(task: Task, panel: Panel, policies: Sequence[Decoding]) -> ModelCost | None:
    """For policies that run on this machine, and so cost nothing themselves."""
    chats = [
        _Chats(panel.episodes, policy, member.decoding or panel.simulator_decoding, {USER: member})
        for policy in policies
        for member in panel.simulators
    ]
    return _model_cost(task, task.limits, task.panel_scenarios(), chats)


class _Chats(NamedTuple):
    number: float
    agent: Decoding
    user: Decoding
    # By role. A person is not among them.
    models: Mapping[str, ServedArm | Member]


def _with_arm(plan: ResolvedProtocol, name: str, simulator: str | None, number: float) -> _Chats:
    arm = plan.arm(name)
    if plan.panel is None or simulator is None:
        return _Chats(number, arm.decoding, Decoding(), {AGENT: arm})
    member = next(one for one in plan.panel.simulators if one.name == simulator)
    user = member.decoding or plan.panel.simulator_decoding
    return _Chats(number, arm.decoding, user, {AGENT: arm, USER: member})


def _model_cost(
    task: Task, limits: Limits, scenarios: Sequence[Scenario], chats: Sequence[_Chats]
) -> ModelCost | None:
    @cache
    def sized(agent: Decoding, user: Decoding, longest: bool) -> dict[str, list[Side]]:
        return Sizer(task, rough_count, longest).episodes(scenarios, limits, agent, user)

    dollars, priced, left_out = [0.0, 0.0], False, set()
    for some in chats:
        for role, model in some.models.items():
            if model.endpoint is None:
                continue
            if not model.endpoint.has_prices:
                left_out.add(model.name)
                continue
            priced = True
            extra = _own_prompt(task, model, scenarios[0]) if isinstance(model, ServedArm) else 0
            for longest in (False, True):
                sides = sized(some.agent, some.user, longest)[role]
                dollars[longest] += some.number * _mean_cost(model.endpoint, sides, extra, longest)
    return ModelCost(dollars[0], dollars[1], tuple(sorted(left_out))) if priced else None


def _own_prompt(task: Task, arm: ServedArm, scenario: Scenario) -> int:
    """Return the tokens that an arm's prompt adds to the task's, in each request."""
    opening = task.view(scenario, [], AGENT)
    return rough_count(arm.instructed(opening), ()) - rough_count(opening, ())


def _mean_cost(endpoint: Endpoint, sides: Sequence[Side], extra: int, longest: bool) -> float:
    every = Side.joined(sides)
    reasoning = (endpoint.reasoning_tokens or 0) if longest else 0
    prompt = sum(size + extra for size in every.prompts)
    reply = sum(size + reasoning for size in every.replies)
    return (endpoint.cost(prompt, reply) or 0) / len(sides)


def _amount(value: float) -> Decimal:
    return _cents(Decimal(str(value)))


def _cents(amount: Decimal, rounding: str = ROUND_HALF_UP) -> Decimal:
    # Unlike `quantize`, this accepts an amount of any size.
    return (amount * 100).to_integral_value(rounding) * Decimal("0.01")
