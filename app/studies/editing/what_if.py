"""The what-if form: a protocol with other assumptions, which is never stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from study.protocol.outcomes import Outcome
from study.protocol.schema import MAX_TARGET, Protocol
from study.stats.power import DEFAULT_POWER

MAX_ATTRITION = 0.9
WANTED_POWERS = (0.5, 0.999)

# A comma before exactly three digits could mark thousands or decimals, so it is refused.
_NUMBER = re.compile(r"(?![1-9]\d*,\d{3}$)(\d{1,12}[.,]?|\d{0,12}[.,]\d{1,20})(e-\d\d?)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"\d{1,12}|\d{1,3}(,\d{3}){1,3}", re.ASCII)


@dataclass(frozen=True)
class WhatIf:
    protocol: Protocol
    wanted: float
    errors: dict[str, str]


def tested_outcomes(protocol: Protocol) -> list[Outcome]:
    tested = {contrast.outcome for contrast in protocol.contrasts}
    return [outcome for outcome in protocol.outcomes if outcome.name in tested]


def read_what_if(protocol: Protocol, typed: Mapping[str, str]) -> WhatIf:
    """Apply what was typed. With any error, return the protocol as it is."""
    errors: dict[str, str] = {}
    sample, wanted = protocol.sample, DEFAULT_POWER

    if "target" in typed:
        digits = typed["target"].strip()
        target = int(digits.replace(",", "")) if _WHOLE_NUMBER.fullmatch(digits) else 0
        sample = sample.model_copy(update={"target": target})
        if not 2 <= target <= MAX_TARGET:
            errors["target"] = f"Enter a target that is a whole number from 2 to {MAX_TARGET:,}"
    if "attrition" in typed:
        attrition = _number(typed["attrition"].strip() or "0")
        sample = sample.model_copy(update={"attrition": attrition})
        if not 0 <= attrition <= MAX_ATTRITION:
            errors["attrition"] = f"Enter attrition from 0 to {MAX_ATTRITION}, such as 0.1 for 10%"
    if "power" in typed:
        wanted, (low, high) = _number(typed["power"]), WANTED_POWERS
        if not low <= wanted <= high:
            errors["power"] = f"Enter a power from {low} to {high}, such as 0.8 for 80%"

    outcomes = tuple(_assumed(protocol, outcome, typed, errors) for outcome in protocol.outcomes)
    if errors:
        return WhatIf(protocol, DEFAULT_POWER, errors)
    return WhatIf(protocol.model_copy(update={"sample": sample, "outcomes": outcomes}), wanted, {})


def _assumed(
    protocol: Protocol, outcome: Outcome, typed: Mapping[str, str], errors: dict[str, str]
) -> Outcome:
    measure = protocol.measure(outcome)
    share = "between 0 and 1, such as 0.2 for 20"
    rules = (
        {
            "smallest_effect": f"a difference of rates {share} points",
            "control_rate": f"a control rate {share}%",
        }
        if measure.binary
        else {
            "smallest_effect": "an effect above 0, such as 0.5",
            "expected_sd": "an SD above 0, such as 1.5",
        }
    )
    changes: dict[str, float | None] = {}
    for key, rule in rules.items():
        if (field := f"{outcome.name}-{key}") in typed:
            value = changes[key] = _number(typed[field]) if typed[field].strip() else None
            if value is not None and not (value > 0 and (value < 1 or not measure.binary)):
                errors[field] = f"{measure.label}: enter {rule}"
    return outcome.model_copy(update=changes)


def _number(typed: str) -> float:
    """Return NaN, which is in no range, for anything but a plain number."""
    return float(typed.replace(",", ".") if _NUMBER.fullmatch(typed.strip()) else "nan")
