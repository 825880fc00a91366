"""Reads the TOML documents that people write, and explains what is wrong with them."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

import study.common.text
from study.common.errors import UserError, suggest
from study.common.toml_limits import require_within_limits

MAX_DOCUMENT_BYTES = 1_000_000

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]
Name = Annotated[Text, StringConstraints(max_length=80)]


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Label:
    """How the console's editor presents a field, whose type decides what kind of box it gets."""

    text: str
    hint: str = ""
    # The values to offer, by themselves or with their labels. A function is given the protocol.
    options: Mapping[str, str] | Callable[[Any], Iterable[str]] | None = None
    # Like `options`, for a box that takes other values too.
    suggestions: Callable[[Any], Iterable[str]] | None = None
    # Whether the box must be filled in. If this is None, it must unless the default is empty.
    required: bool | None = None
    # Gives a text a box of several lines.
    rows: int | None = None
    wide: bool = False

    @classmethod
    def of_fields(cls, schema: type[BaseModel]) -> dict[str, Self]:
        fields = schema.model_fields.items()
        return {key: one for key, field in fields for one in field.metadata if isinstance(one, cls)}


D = TypeVar("D", bound=BaseModel)
Location = tuple[int | str, ...]


@dataclass(frozen=True)
class Fault:
    location: Location
    message: str

    def __str__(self) -> str:
        parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in self.location)
        return f"{''.join(parts).lstrip('.')}: {self.message}" if self.location else self.message


class Faults(ValueError):
    """Lets a validator report several faults, each at its own place."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = faults


class InvalidDocument(UserError):
    def __init__(self, source: str, faults: Sequence[Fault]) -> None:
        super().__init__("\n  ".join([f"{source} needs correcting:", *map(str, faults)]))
        self.faults = faults


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    return decode(content, source=str(path))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from the original.") from None


def decode(content: bytes, *, source: str) -> str:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{source} is over the limit of 1 MB. Check that it is the right file.")
    # A guessed code page could silently change a consent form, so only Unicode is read.
    try:
        text = study.common.text.decode(content).text
    except UnicodeDecodeError:
        raise UserError(
            f"{source} is not UTF-8 text. Save it again with the encoding UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, *, source: str) -> dict[str, Any]:
    require_within_limits(text, source=source)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = "Check the quotes and brackets there."
        if stray := _stray_character(text, error):
            remedy = f"Retype the {stray} there as a plain character."
        raise UserError(f"{source} is not valid TOML: {error}. {remedy}") from None


def validate(
    schema: type[D], data: Mapping[str, Any], *, source: str, context: str | None = None
) -> D:
    if "format" in schema.model_fields:
        refuse_newer(data, _newest_format(schema), source=source)
    try:
        document = schema.model_validate(data, context=context)
        faults = [
            Fault(location, "this must be a number, not true or false.")
            for location in _booleans_read_as_numbers(data, document)
        ]
    except ValidationError as error:
        faults = [fault for one in _causes(error.errors()) for fault in _explain(schema, one)]
    if faults:
        raise InvalidDocument(source, faults)
    return document


def read_stored(schema: type[D], content: bytes, *, source: str) -> D:
    """For JSON that we wrote, of any size. Damage raises a ValidationError."""
    try:
        return schema.model_validate_json(content)
    except ValidationError:
        with suppress(ValueError, TypeError):
            refuse_newer(dict(json.loads(content)), _newest_format(schema), source=source)
        raise


def refuse_newer(data: Mapping[str, Any], newest: int, *, source: str) -> None:
    if isinstance(version := data.get("format"), int) and version > newest:
        raise UserError(
            f"{source} has format {version}, and this sim2human reads up to format {newest}. "
            "Upgrade sim2human."
        )


def _newest_format(schema: type[BaseModel]) -> int:
    return int(max(get_args(schema.model_fields["format"].annotation)))


def repeated(names: Sequence[str]) -> str | None:
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def _stray_character(text: str, error: tomllib.TOMLDecodeError) -> str | None:
    """Name a word processor's quote or space, which looks just like the plain one."""
    if not (place := re.search(r"line (\d+), column (\d+)", str(error))):
        return None
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return None if found.isascii() else unicodedata.name(found, "character").lower()


def _booleans_read_as_numbers(
    given: object, read: object, location: Location = ()
) -> Iterator[Location]:
    # Left alone, pydantic takes `kl = true` for a coefficient of 1.
    if isinstance(given, bool) and type(read) in (int, float):
        yield location
    elif isinstance(given, Mapping) and isinstance(read, BaseModel):
        for key, value in given.items():
            yield from _booleans_read_as_numbers(value, getattr(read, key, None), (*location, key))
    elif isinstance(given, list) and isinstance(read, list | tuple):
        for index, (value, item) in enumerate(zip(given, read, strict=False)):
            yield from _booleans_read_as_numbers(value, item, (*location, index))


def _causes(problems: Sequence[ErrorDetails]) -> list[ErrorDetails]:
    """Leave out "too short" for a list that is only short of its faulty items."""
    return [
        problem
        for problem in problems
        if problem["type"] != "too_short" or len(problem["input"]) < problem["ctx"]["min_length"]
    ]


def _explain(schema: type[BaseModel], problem: ErrorDetails) -> Sequence[Fault]:
    location = problem["loc"]
    match problem["type"]:
        case "extra_forbidden":
            remedy = f"unknown key. {suggest(str(location[-1]), _keys_at(schema, location[:-1]))}"
        case "missing":
            remedy = "this key is required. Add it."
        case "value_error" if isinstance(several := problem["ctx"]["error"], Faults):
            return [Fault(location + one.location, one.message) for one in several.faults]
        case "value_error":
            remedy = str(problem["ctx"]["error"])
        case "model_type":
            remedy = "this must be a table of keys, under a heading in square brackets."
        case "dict_type":
            # What was found is not quoted, since a header may have been pasted with its key.
            remedy = 'this must be a table, such as { name = "value" }.'
        case "tuple_type":
            remedy = "this must be a list: [a, b], or tables under [[double brackets]]."
        case _:
            remedy = f"{problem['msg']}; found {problem['input']!r:.80}."
    return [Fault(location, remedy)]


def _keys_at(schema: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in schema.model_fields:
            schema = next(_schemas_in(schema.model_fields[part].annotation), schema)
    return list(schema.model_fields)


def _schemas_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _schemas_in(argument)
