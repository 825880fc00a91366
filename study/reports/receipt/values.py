"""How a receipt stores its values, and what it leaves out of them."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

from study.runs.record import Unknown
from study.simulators.weights import is_path, last_part

Json = dict[str, Any]
K = TypeVar("K")
V = TypeVar("V")

NOT_RECORDED = Unknown("it was not recorded")
NO_REVISION = Unknown("no revision was pinned")
UNFINISHED = Unknown("the run has not finished")
CHANGED_TASK = Unknown("the task's prompts or limits have changed since, and only a hash was kept")

_PRIVATE_KEYS = ("url", "api_key_env", "adapter")


def as_json(value: object) -> Any:
    """Return plain data, in which each object has become a dict of its attributes."""

    def attributes(one: object) -> Json:
        return one.model_dump() if isinstance(one, BaseModel) else vars(one)

    return json.loads(json.dumps(value, default=attributes))


def public(value: Any) -> Any:
    """Return a recorded value without its paths, addresses and the names of keys."""
    if isinstance(value, dict):
        return {key: public(one) for key, one in value.items() if key not in _PRIVATE_KEYS}
    if isinstance(value, list | tuple):
        return [public(one) for one in value]
    if isinstance(value, str) and "://" in value:
        return "(an address)"
    if isinstance(value, str) and is_path(value):
        return f"…/{last_part(value)}"
    return value


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Collect the values under each key, in the order in which they come."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
