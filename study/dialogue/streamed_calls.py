import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from study.dialogue.episode import ToolCall
from study.dialogue.model import storable
from study.dialogue.tools import parsed_arguments


@dataclass
class _Partial:
    id: str | None
    name: str = ""
    arguments: str = ""


class StreamedCalls:
    """Joins the pieces of a stream's tool calls, which may be interleaved."""

    def __init__(self) -> None:
        self.characters = 0
        self._calls: list[tuple[int, _Partial]] = []
        self._open: dict[int, _Partial] = {}

    def add(self, pieces: Iterable[Mapping[str, Any]]) -> None:
        for piece in pieces:
            index, id = int(piece.get("index") or 0), piece.get("id")
            function, call = piece.get("function") or {}, self._open.get(index)
            # Some hosted APIs give every call the same index, and tell them apart by id.
            if call is None or (id and call.id and id != call.id and function.get("name")):
                call = self._open[index] = _Partial(id)
                self._calls.append((index, call))
            arguments = function.get("arguments") or ""
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            name = "" if call.name else str(function.get("name") or "")
            call.name += name
            call.arguments += arguments
            self.characters += 1 + len(name) + len(arguments)

    def joined_with(self, written: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
        """A server leaves in the text what it could not parse, and sometimes what it could."""
        in_order = sorted(self._calls, key=lambda numbered: numbered[0])
        parsed = [ToolCall(storable(call.name), storable(call.arguments)) for _, call in in_order]
        known = [(call.name, parsed_arguments(call.arguments)) for call in parsed]
        known += [("", {})] * bool(parsed)
        new = [one for one in written if (one.name, parsed_arguments(one.arguments)) not in known]
        return (*parsed, *new)
