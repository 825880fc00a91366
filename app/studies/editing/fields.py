"""One box of the protocol's forms: how its value is written into it, and read back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from study.protocol.questions import clean_text
from study.protocol.schema import Protocol

Options = Mapping[str, str]
Typed = str | list[str]
Kind = Literal["text", "area", "lines", "pairs", "integer", "number", "select", "tick", "ticks"]


@dataclass(frozen=True)
class Field:
    # Its place in the protocol, or in an item of a list, with dots between the keys.
    key: str
    label: str
    kind: Kind = "text"
    hint: str = ""
    required: bool = True
    # On a text box, these are suggestions.
    options: Options | Callable[[Protocol], Options] | None = None
    # The values of the item's `kind` for which it applies. Empty for all.
    only_for: tuple[str, ...] = ()
    rows: int = 2
    wide: bool = False

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.key.split("."))

    def applies_to(self, boxes: Mapping[str, Typed]) -> bool:
        return not self.only_for or boxes["kind"] in self.only_for

    def choices(self, protocol: Protocol, typed: Typed) -> Options:
        """A value that is no longer on offer stays visible, so that its error makes sense."""
        offered = self.options(protocol) if callable(self.options) else self.options or {}
        if self.kind not in ("select", "ticks"):
            return offered
        chosen = [typed] if isinstance(typed, str) else typed
        return {**offered, **{one: one or "Choose…" for one in chosen if one not in offered}}

    def write(self, value: Any) -> Typed:
        if self.kind == "ticks":
            return list(value or ())
        if value is None or value is False:
            return ""
        if self.kind == "lines":
            return "\n".join(line.replace("\n", " ") for line in value)
        if self.kind == "pairs":
            return "\n".join(f"{key} = {one}".replace("\n", " ") for key, one in value.items())
        if self.kind == "number":
            return f"{Decimal(repr(value)).normalize():f}"
        return "on" if value is True else str(value)

    def plain(self, typed: Typed) -> Typed:
        """Return one spelling for each value, so that 2.50 is no change from 2.5."""
        if not isinstance(typed, str):
            return sorted(typed)
        try:
            return self.write(self.read(typed))
        except ValueError:
            return clean_text(typed)

    def read(self, typed: Typed) -> Any:
        """Return None for an empty box, or raise ValueError with what to do."""
        if not isinstance(typed, str):
            return typed or None
        if self.kind == "tick":
            return bool(typed)
        if not (text := clean_text(typed)):
            if self.required:
                raise ValueError("Choose one." if self.kind == "select" else "Fill this in.")
            return None
        if self.kind == "lines":
            return [line.strip() for line in text.split("\n") if line.strip()]
        if self.kind == "pairs":
            pairs = [line.partition("=") for line in text.split("\n") if line.strip()]
            if not all(key.strip() and value.strip() for key, _, value in pairs):
                raise ValueError("Write a name, = and a value on each line.")
            return {key.strip(): value.strip() for key, _, value in pairs}
        if self.kind == "integer":
            if not re.fullmatch(r"-?[0-9]{1,9}", text):
                raise ValueError("Enter a whole number, in digits only.")
            return int(text)
        if self.kind == "number":
            # A comma could be a decimal point or a thousands mark, and a guess would be silent.
            if not re.fullmatch(r"-?([0-9]{1,15}(\.[0-9]{0,20})?|\.[0-9]{1,20})", text):
                raise ValueError("Enter a number such as 12 or 0.5, with no commas or units.")
            return float(text)
        return text


def get(data: Mapping[str, Any], path: Sequence[str]) -> Any:
    value: Any = data
    for key in path:
        value = (value or {}).get(key)
    return value


def put(data: dict[str, Any], path: Sequence[str], value: Any) -> None:
    """Set a value. None removes it, so that the protocol's default applies."""
    *parents, last = path
    if value is None:
        (get(data, parents) or {}).pop(last, None)
        return
    for key in parents:
        data[key] = data.get(key) or {}
        data = data[key]
    data[last] = value
