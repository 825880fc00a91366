"""A section of a protocol as it stands in its form, valid or not."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from app.errors import InvalidForm
from app.studies.editing.boxes import Box, Typed, get, put
from app.studies.editing.lists import ItemList
from app.studies.editing.sections import Section
from study.common.documents import Fault
from study.common.files import digest
from study.common.formatting import counted

MAX_ITEMS = 100
# Holds an item's place among those that the form first showed. It is empty for a new item.
WAS = "was"
# Begins the name of the radio buttons that settle a conflict.
CHOICE = "keep-"

Values = dict[str, Typed]
# Gives the values of all the ticked boxes that share a name.
Ticked = Callable[[str], list[str]]
Hashes = dict[str, str]
Errors = dict[str, str]


class Shown(BaseModel):
    """A hash of each box as the form first showed it. It travels in the form's `seen`."""

    boxes: Hashes = {}
    items: list[Hashes] = []


@dataclass
class SectionForm:
    section: Section
    values: Values
    items: list[Values]
    shown: Shown
    # "mine" or "theirs", by the name of each conflict that has been settled.
    choices: dict[str, str] = field(default_factory=dict)

    @classmethod
    def showing(cls, section: Section, data: Mapping[str, Any]) -> Self:
        values = _written(section.boxes, data)
        form = cls(section, values, [], Shown(boxes=hashes(section.boxes, values)))
        if listed := section.items:
            for index, item in enumerate(get(data, listed.path)):
                values = _written_item(listed, listed.for_form(item))
                form.items.append(values | {WAS: str(index)})
                form.shown.items.append(hashes(listed.boxes, values))
        return form

    @classmethod
    def sent(cls, section: Section, sent: Mapping[str, str], ticked: Ticked) -> Self:
        try:
            shown = Shown.model_validate_json(sent.get("seen", ""))
        except ValidationError:
            # Every box that differs from the saved one is then a conflict.
            shown = Shown()
        choices = {
            name: choice
            for name, choice in sent.items()
            if name.startswith(CHOICE) and choice in ("mine", "theirs")
        }
        form = cls(section, _typed(section.boxes, sent, ticked, ""), [], shown, choices)
        while listed := section.items:
            prefix = f"{listed.key}.{len(form.items)}."
            if prefix + WAS not in sent:
                break
            form.items.append(
                _typed(listed.boxes, sent, ticked, prefix) | {WAS: sent[prefix + WAS]}
            )
        return form

    @property
    def version(self) -> str:
        """Changes when the saved section does, or when items move."""
        return digest([self.shown.model_dump(), [item[WAS] for item in self.items]])[:12]

    def rearrange(self, command: str) -> int | None:
        """Add, copy, move or remove an item. Return the index of the one to show."""
        verb, _, number = command.partition(":")
        items, listed = self.items, self.section.items
        if verb in ("add", "copy") and len(items) >= MAX_ITEMS:
            raise InvalidForm({"": f"For more than {MAX_ITEMS} items, upload a file."})
        if listed and verb == "add":
            items.append(_written_item(listed, {}) | {WAS: ""})
            return len(items) - 1
        if number not in map(str, range(len(items))):
            return None
        index = int(number)
        if verb == "remove":
            del items[index]
            return None
        if verb == "copy":
            items.insert(index + 1, items[index] | {WAS: "", "name": ""})
            return index + 1
        target = max(0, min(len(items) - 1, index + (-1 if verb == "up" else 1)))
        items.insert(target, items.pop(index))
        return target

    def apply_to(self, data: dict[str, Any]) -> None:
        errors: Errors = {}
        _read(self.section.boxes, self.values, data, "", errors)
        if listed := self.section.items:
            items: list[dict[str, Any]] = []
            put(data, listed.path, items)
            for index, values in enumerate(self.items):
                item: dict[str, Any] = {}
                _read(listed.boxes, values, item, f"{listed.key}.{index}.", errors)
                items.append(listed.for_protocol(item))
            if len(self.items) < listed.at_least:
                errors[""] = f"Keep at least {counted(listed.at_least, listed.noun)}."
        if data["panel"].get("simulator_decoding") == {}:
            # Emptied boxes mean the run's decoding again, and not the plain defaults.
            del data["panel"]["simulator_decoding"]
        if errors:
            raise InvalidForm(errors)

    def renames(self, saved: Self) -> dict[str, str]:
        """`saved` is the form that this one began as, or was rebased on."""
        return {
            str(saved.items[int(str(one[WAS]))]["name"]): str(one["name"]).strip()
            for one in self.items
            if one[WAS] and "name" in one
        }

    def errors_for(self, faults: Iterable[Fault]) -> Errors:
        """Put each fault beside its box, or else at the top of its item or of the form."""
        errors: Errors = {}
        labels = self.labels()
        for fault in faults:
            place = ".".join(map(str, fault.location))
            # A fault of a whole item names the key that it is about.
            mentioned = [f"{place}.{key}" for key in re.findall(r"`(\w+)`", fault.message)]
            parents = [".".join(map(str, fault.location[:size])) for size in (4, 3, 2, 1)]
            name = next((one for one in (*mentioned, place, *parents) if one in labels), "")
            message = in_plain_words(fault, self.section)
            errors[name] = f"{errors[name]} {message}" if name in errors else message
        return errors

    def headline(self, index: int) -> list[Typed]:
        listed, values = self.section.items, self.items[index]
        assert listed
        shown = {one.key for one in listed.boxes if one.applies_to(values)}
        return [values[key] for key in listed.headline if key in shown and values[key]]

    def has_errors(self, index: int, errors: Errors) -> bool:
        assert self.section.items
        return any(f"{name}.".startswith(f"{self.section.items.key}.{index}.") for name in errors)

    def labels(self) -> dict[str, str]:
        """Name each box and item by its place in the form, for the summary of errors."""
        labels = {one.key: one.label for one in self.section.boxes}
        if listed := self.section.items:
            for index in range(len(self.items)):
                labels[f"{listed.key}.{index}"] = item = f"{listed.noun.capitalize()} {index + 1}"
                for one in listed.boxes:
                    labels[f"{listed.key}.{index}.{one.key}"] = f"{item}, {one.label}"
        return labels


def in_plain_words(fault: Fault, section: Section) -> str:
    """Reword a message that was written for a TOML file, by using the form's own labels."""
    boxes = [*section.boxes, *(section.items.boxes if section.items else ())]
    labels = {one.path[-1]: one.label for one in boxes}
    labels.setdefault("literal_braces", "Title and hypotheses › Literal braces")
    message = re.sub(r"; found .*", ".", fault.message, flags=re.DOTALL)
    message = re.sub(r"^(Input|String|Tuple) should", "It should", message).replace(
        " after validation", ""
    )
    message = re.sub(r"`(\w+)( = true)?`", lambda key: f"“{labels.get(key[1], key[1])}”", message)
    return message[:1].upper() + message[1:]


def hashes(boxes: Iterable[Box], values: Values) -> Hashes:
    return {one.key: digest(one.plain(values[one.key]))[:10] for one in boxes}


def _written(boxes: Iterable[Box], data: Mapping[str, Any]) -> Values:
    return {one.key: one.write(get(data, one.path)) for one in boxes}


def _written_item(listed: ItemList, item: Mapping[str, Any]) -> Values:
    """A box that the item has no value for, such as another kind's, holds its default."""
    values = ((box, get(item, box.path)) for box in listed.boxes)
    return {box.key: box.write(box.default if value is None else value) for box, value in values}


def _typed(boxes: Iterable[Box], sent: Mapping[str, str], ticked: Ticked, prefix: str) -> Values:
    return {
        one.key: ticked(prefix + one.key) if one.kind == "ticks" else sent.get(prefix + one.key, "")
        for one in boxes
    }


def _read(
    boxes: Iterable[Box], values: Values, into: dict[str, Any], prefix: str, errors: Errors
) -> None:
    for one in boxes:
        if one.applies_to(values):
            try:
                put(into, one.path, one.read(values[one.key]))
            except ValueError as error:
                errors[prefix + one.key] = str(error)
