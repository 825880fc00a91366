"""How a receipt writes what it does not know, and what it must not tell."""

from typing import Any

from study.simulators.weights import is_path, last_part

Json = dict[str, Any]

_PRIVATE_KEYS = ("url", "api_key_env", "adapter")


def unknown(reason: str) -> Json:
    """Stands in for any value that is not known. Null means that it does not apply."""
    return {"unknown": reason}


NOT_RECORDED = unknown("it was not recorded")


def is_unknown(value: object) -> bool:
    return isinstance(value, dict) and set(value) == {"unknown"}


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


def distinct(name: str, taken: set[str]) -> str:
    """Number a name that something else has already, and take it."""
    numbered = (f"{name} #{number}" for number in range(2, len(taken) + 2))
    free = next(one for one in (name, *numbered) if one not in taken)
    taken.add(free)
    return free
