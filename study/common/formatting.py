"""How figures are written for people to read."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal

from study.common.errors import UserError

MISSING = "–"


def number(value: float | None, digits: int = 2) -> str:
    if value is None:
        return MISSING
    return f"{value:z.{digits}f}".replace("-", "−")


def interval(low: float | None, high: float | None) -> str:
    return MISSING if low is None else f"[{number(low)}, {number(high)}]"


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return number(value) if low is None else f"{number(value)} {interval(low, high)}"


def p_value(p: float | None) -> str:
    return "< 0.001" if p is not None and p < 0.001 else number(p, 3)


def p_against(p: float | None, alpha: float) -> str:
    """Write p with enough decimals to show on which side of alpha it lies."""
    if p is None:
        return MISSING
    if p < 0.001:
        return "< 0.001" if alpha >= 0.001 else f"{p:.2g}"
    digits = 3
    while digits < 8 and (round(p, digits) < alpha) != (p < alpha):
        digits += 1
    return number(p, digits)


def confidence_level(confidence: float) -> str:
    """Write it with two digits of its shortfall, so that it is never rounded to 100%."""
    return f"{100 - float(f'{100 * (1 - confidence):.2g}'):.10g}%"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else "0"


def day(at: str) -> str:
    moment = datetime.fromisoformat(at)
    return f"{moment.day} {moment:%B %Y}"


def money(cents: int, currency: str) -> str:
    """Write an amount given in cents or pence."""
    symbol = {"USD": "$", "GBP": "£"}.get(currency, f"{currency} ")
    sign = "−" if cents < 0 else ""
    return f"{sign}{symbol}{abs(cents) // 100:,}.{abs(cents) % 100:02}"


def chance(power: float, digits: int = 0) -> str:
    """Write a power as a percentage, which is never rounded to certainty."""
    step = 10**-digits
    if round(100 * power, digits) >= 100:
        return f"over {100 - step:.{digits}f}%"
    if round(100 * power, digits) <= 0 < power:
        return f"under {step:.{digits}f}%"
    return f"{power:.{digits}%}"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def size(value: float) -> str:
    """Write an effect with two decimals, or two significant digits if it is smaller."""
    return f"{value:,.2f}" if 0.1 <= value < 1e9 else f"{value:#.2g}"


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def quoted(names: Iterable[str]) -> str:
    return listed([f"“{name}”" for name in dict.fromkeys(names)])


def unique_name(name: str, taken: set[str]) -> str:
    """Number a name that something else has already, and take it."""
    numbered = (f"{name} #{number}" for number in range(2, len(taken) + 2))
    free = next(one for one in (name, *numbered) if one not in taken)
    taken.add(free)
    return free


def amount(value: Decimal, currency: str) -> str:
    return money(int(value * 100), currency)


def counted(count: float, noun: str) -> str:
    return f"{count:,.12g} {noun}{'' if count == 1 else 's'}"


def whole_number(typed: str, low: int, high: int, what: str) -> int:
    typed = typed.strip()
    if not (typed.isdecimal() and len(typed) < 9 and low <= int(typed) <= high):
        raise UserError(f"Enter a number of {what} from {low:,} to {high:,}.")
    return int(typed)
