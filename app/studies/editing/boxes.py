"""The boxes of the protocol's forms. Each is made from a labelled field of the schema."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from study.common.documents import Label, parse_toml
from study.common.errors import UserError
from study.dialogue.tools import parsed_arguments
from study.protocol.questions import clean_text
from study.protocol.schema import Protocol

Typed = str | list[str]
# A "fixed" box holds a table as JSON, which the form shows and sends back as it came.
Kind = Literal[
    "text",
    "area",
    "lines",
    "pairs",
    "table",
    "integer",
    "number",
    "select",
    "tick",
    "ticks",
    "fixed",
]

# An empty box takes a preset's value, so this word stands for an empty list or table.
NONE = "none"

_KIND_OF_TYPE: dict[type, Kind] = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "tick",
    tuple: "lines",
    dict: "pairs",
}


@dataclass(frozen=True)
class Box:
    # Its place in the protocol, or in an item of a list, with dots between the keys.
    key: str
    label: str
    kind: Kind
    hint: str = ""
    required: bool = True
    # On a text box, these are suggestions.
    options: Mapping[str, str] | Callable[[Protocol], Iterable[str]] | None = None
    # What it holds in a new item of a list.
    default: Any = None
    # The values of the item's `kind` for which it applies. Empty for all.
    only_for: tuple[str, ...] = ()
    rows: int = 2
    wide: bool = False
    # Few need it, so it is out of sight until it has a value.
    folded: bool = False

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.key.split("."))

    def applies_to(self, values: Mapping[str, Typed]) -> bool:
        return not self.only_for or values["kind"] in self.only_for

    def choices(self, protocol: Protocol, typed: Typed) -> Mapping[str, str]:
        """A value that is no longer on offer stays visible, so that its error makes sense."""
        offered = self.options(protocol) if callable(self.options) else self.options or {}
        if not isinstance(offered, Mapping):
            offered = {one: one for one in offered}
        if self.kind not in ("select", "ticks"):
            return offered
        chosen = [typed] if isinstance(typed, str) else typed
        return {**offered, **{one: one or "Choose…" for one in chosen if one not in offered}}

    def write(self, value: Any) -> Typed:
        if self.kind == "ticks":
            return list(value or ())
        if value is None or value is False:
            return ""
        if self.kind == "fixed":
            return json.dumps(value)
        if self.kind == "lines":
            return "\n".join(line.replace("\n", " ") for line in value)
        if self.kind == "pairs":
            return "\n".join(f"{key} = {one}".replace("\n", " ") for key, one in value.items())
        if self.kind == "table":
            return tomli_w.dumps(value).strip() or NONE
        if self.kind == "number":
            return f"{Decimal(repr(value)).normalize():f}"
        return "on" if value is True else str(value)

    def table(self, typed: str) -> dict[str, Any]:
        """Return what a fixed box holds."""
        return parsed_arguments(typed) or {}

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
        if self.kind == "fixed":
            if not (table := self.table(typed)):
                raise ValueError("This can't be filled in here. Choose another kind of model.")
            return table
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
        if self.kind == "table":
            try:
                return {} if text == NONE else parse_toml(text, source="This")
            except UserError:
                raise ValueError(
                    'Write name = value on each line, with text in "quotes".'
                ) from None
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


def boxes_of(schema: type[BaseModel], *first: str, prefix: str = "") -> Iterator[Box]:
    """Yield a box for each labelled field, in tables too: `first`, then in the schema's order."""
    labels = Label.of_fields(schema)
    for key in dict.fromkeys([*first, *schema.model_fields]):
        field = schema.model_fields[key]
        if key in labels:
            yield _box(prefix + key, field, labels[key])
        elif isinstance(table := _plain_type(field.annotation), type(BaseModel)):
            yield from boxes_of(table, prefix=f"{prefix}{key}.")


def _box(key: str, field: FieldInfo, label: Label) -> Box:
    holds, default = _plain_type(field.annotation), field.get_default(call_default_factory=True)
    if label.options:
        kind: Kind = "ticks" if holds is tuple else "select"
    else:
        kind = "area" if holds is str and label.rows else _KIND_OF_TYPE[holds]
    required = default not in (None, "", (), {}) if label.required is None else label.required
    if field.is_required():
        default = next(iter(label.options)) if isinstance(label.options, Mapping) else None
    return Box(
        key,
        label.text,
        kind,
        label.hint,
        required,
        label.options or label.suggestions,
        default if required else None,
        rows=label.rows or Box.rows,
        wide=label.wide or kind in ("area", "tick", "ticks"),
    )


def _plain_type(annotation: Any) -> Any:
    """Return `str` for `Text | None`, `tuple` for `tuple[Name, ...]`, and so on."""
    if (origin := get_origin(annotation)) in (Annotated, Union, UnionType):
        return _plain_type(next(one for one in get_args(annotation) if one is not NoneType))
    return origin or annotation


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
