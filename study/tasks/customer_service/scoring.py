"""How an episode compares with a scenario's reference solution."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from study.common.files import canonical_json
from study.dialogue.episode import AGENT, Called, Event, Said
from study.dialogue.task import Difference
from study.dialogue.tools import Record, Records, Tables
from study.tasks.customer_service.domains import Case

_ABSENT = object()


def succeeded(case: Case, records: Records, events: Sequence[Event]) -> bool:
    return not shortfalls(case, records, events)


def shortfalls(case: Case, records: Records, events: Sequence[Event]) -> list[Difference]:
    """Return what fails the parts of the reward basis that need no judge."""
    basis = case.criteria.reward_basis
    return [
        *(database_differences(case, records) if "DB" in basis else []),
        *(_unsaid(case, events) if "COMMUNICATE" in basis else []),
    ]


def database_differences(case: Case, records: Records) -> list[Difference]:
    expected, found = case.expected.changed(), records.changed()
    differences: list[Difference] = []
    for table, key in sorted(expected.keys() | found.keys()):
        original = case.domain.tables[table].get(key, _ABSENT)
        sides = (at_cents(side.get((table, key), original)) for side in (expected, found))
        differences += _compare(f"{table} › {key}", *sides)
    return differences


def credit(case: Case, records: Records) -> float:
    """Return the share of the required changes that were made, less one for each wrong change."""
    required, made = (_changes(case.domain.tables, one) for one in (case.expected, records))
    if not required:
        return float(not made)
    right, wrong = (made & required).total(), (made - required).total()
    return max(0, right - wrong) / required.total()


def at_cents(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: at_cents(one) for key, one in value.items()}
    if isinstance(value, list):
        return [at_cents(one) for one in value]
    # Adding zero turns -0.0 into 0.0.
    return round(value, 2) + 0.0 if isinstance(value, float) else value


def _unsaid(case: Case, events: Sequence[Event]) -> list[Difference]:
    messages = [
        event.text.lower().replace(",", "")
        for event in events
        if isinstance(event, Said | Called) and event.role == AGENT
    ]
    return [
        Difference("what the agent said", words, "not said")
        for words in case.criteria.communicate_info or []
        if not any(words.lower() in message for message in messages)
    ]


def _compare(place: str, expected: Any, found: Any) -> Iterator[Difference]:
    if expected == found:
        return
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in expected | found:
            sides = expected.get(key, _ABSENT), found.get(key, _ABSENT)
            yield from _compare(f"{place} › {key}", *sides)
    elif _lists_records(expected) and _lists_records(found):
        for index in range(max(len(expected), len(found))):
            entries = (side[index] if index < len(side) else _ABSENT for side in (expected, found))
            yield from _compare(f"{place} › {index + 1}", *entries)
    else:
        yield Difference(place, _shown(expected), _shown(found))


def _lists_records(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) for one in value)


def _shown(value: object) -> str:
    if value is _ABSENT or value is None:
        return "nothing"
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _changes(tables: Tables, records: Records) -> Counter[str]:
    """Name each change in a way that does not depend on when it was made."""
    changes: list[object] = []
    for (table, key), record in records.changed().items():
        if (before := tables[table].get(key)) is None:
            # Ids are handed out in the order of booking.
            changes.append((table, at_cents(record | {"reservation_id": None})))
        # Seats only follow from a booking, which is counted already.
        elif table != "flights":
            changed = _changed_fields(at_cents(before), at_cents(record))
            changes += [(table, key, *one) for one in changed]
    return Counter(map(canonical_json, changes))


def _changed_fields(before: Record, after: Record) -> Iterator[tuple[str, object]]:
    for field, value in after.items():
        if field == "payment_history":
            yield from ((field, entry) for entry in value[len(before[field]) :])
        elif field == "payment_methods":
            # Balances only follow from payments, but a new certificate is a change of its own.
            yield from ((field, value[new]["amount"]) for new in value.keys() - before[field])
        elif field != "reservations" and value != before.get(field):
            yield field, value
