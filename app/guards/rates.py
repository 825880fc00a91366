"""A limit on each visitor's requests. It goes by their link, since many may share an address."""

import time
from collections import OrderedDict
from urllib.parse import parse_qs

from starlette.types import Scope

# A whole visit takes under 100.
BURST, A_SECOND = 300, 5
REMEMBERED = 50_000


class Rates:
    """Each worker keeps its own count."""

    def __init__(self) -> None:
        # When each visitor's allowance will be whole again, with the latest visitor last.
        self._whole_at: OrderedDict[str, float] = OrderedDict()

    def allows(self, scope: Scope) -> bool:
        if (visitor := _visitor(scope)) is None:
            return True
        now = time.monotonic()
        whole_at = max(self._whole_at.pop(visitor, now), now)
        allowed = whole_at - now < BURST / A_SECOND
        self._whole_at[visitor] = whole_at + allowed / A_SECOND
        if len(self._whole_at) > REMEMBERED:
            self._whole_at.popitem(last=False)
        return allowed


def _visitor(scope: Scope) -> str | None:
    match scope["path"].split("/", 3):
        case ["", "p" | "i" | "r", token, *_]:
            return str(token[:64])
        case ["", "s", *_]:
            ids = parse_qs(scope["query_string"][:1000].decode("latin-1"))
            # Not the Prolific id, with which another researcher could lock them out.
            return ids.get("SESSION_ID", [""])[-1].strip().lower()[:64] or None
    return None
