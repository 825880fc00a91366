"""What a protocol costs, and how its pay compares with Prolific's rules."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal

from study.protocol.schema import Payment, Protocol

MINIMUM_HOURLY = {"GBP": 6, "USD": 8}
RECOMMENDED_HOURLY = {"GBP": 9, "USD": 12}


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


def _amount(value: float) -> Decimal:
    return _cents(Decimal(str(value)))


def _cents(amount: Decimal, rounding: str = ROUND_HALF_UP) -> Decimal:
    # Unlike `quantize`, this accepts an amount of any size.
    return (amount * 100).to_integral_value(rounding) * Decimal("0.01")
