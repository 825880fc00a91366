"""The ways to recruit that a protocol can name, and what its cost and wording need of each.

`app.recruiting` has the code that lets people in, under the same names.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal


@dataclass(frozen=True)
class Recruitment:
    # As a choice in a form.
    label: str
    # Completes "Participants are recruited ...".
    source: str
    # The site that sends people and vouches for their ids, if there is one.
    platform: str | None = None
    # Whether the platform pays them. It then has a minimum rate, and fixes a published reward.
    pays: bool = False
    # Its fee on rewards and bonuses, for each kind of account.
    fee_rates: Mapping[str, Decimal] = field(default_factory=dict)


RecruitmentName = Literal["prolific", "links"]

RECRUITMENTS: dict[str, Recruitment] = {
    "prolific": Recruitment(
        "Prolific",
        "on Prolific",
        platform="Prolific",
        pays=True,
        # Pay-as-you-go, before VAT (prolific.com/pricing, 2026).
        fee_rates={"academic": Decimal("0.333"), "corporate": Decimal("0.428")},
    ),
    "links": Recruitment("One-use links", "by link"),
}
RECRUITMENT_LABELS = {name: one.label for name, one in RECRUITMENTS.items()}
