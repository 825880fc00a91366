from decimal import Decimal

import pytest

from study.protocol.cost import estimate_cost, hourly_pay
from study.protocol.schema import Payment, Protocol
from tests.support.protocols import protocol_data


def cost(*, reward, decision="hypothetical", **sample):
    payment = {"reward": reward, "minutes": 10, "decision": decision}
    return estimate_cost(Protocol(**protocol_data(payment=payment, sample=sample)))


def fees(estimate):
    return {fee.account: (str(fee.amount), str(fee.total)) for fee in estimate.fees}


def test_the_fee_is_a_share_of_the_rewards():
    estimate = cost(reward=2, target=160)

    assert (estimate.rewards, estimate.bonuses) == (320, 0)
    assert fees(estimate) == {"academic": ("106.56", "426.56"), "corporate": ("136.96", "456.96")}


def test_bonuses_count_at_their_largest_and_bear_the_fee():
    estimate = cost(reward=1.5, decision="bonus", target=100)

    assert (estimate.rewards, estimate.bonuses) == (150, 200)
    assert fees(estimate)["academic"] == ("116.55", "466.55")


def test_money_is_exact_and_half_a_cent_rounds_up():
    assert cost(reward=1.1, target=3).rewards == Decimal("3.30")
    # 5 × 0.333 = 1.665
    assert fees(cost(reward=2.5, target=2))["academic"] == ("1.67", "6.67")


def test_recruiting_by_links_has_no_fee():
    estimate = cost(reward=2, target=160, recruitment="links")

    assert (estimate.fees, estimate.to_participants) == ((), 320)


@pytest.mark.parametrize(
    ("reward", "minutes", "currency", "rate", "minimum", "recommended"),
    [
        (2, 10, "USD", "12.00", True, True),
        (1.2, 9, "USD", "8.00", True, False),
        (1.33, 10, "USD", "7.98", False, False),
        (1.5, 10, "GBP", "9.00", True, True),
        (0.99, 10, "GBP", "5.94", False, False),
        (13.33, 100, "USD", "7.99", False, False),  # 7.998
    ],
)
def test_the_hourly_rate_is_set_against_prolifics(
    reward, minutes, currency, rate, minimum, recommended
):
    pay = hourly_pay(Payment(reward=reward, minutes=minutes, currency=currency, decision="bonus"))

    assert (str(pay.rate), pay.meets_minimum, pay.meets_recommendation) == (
        rate,
        minimum,
        recommended,
    )


def test_the_reward_that_reaches_a_rate_is_rounded_up():
    pay = hourly_pay(Payment(reward=0, minutes=10, decision="bonus"))

    assert (str(pay.minimum_reward), str(pay.recommended_reward)) == ("1.34", "2.00")
