"""Reads the TOML documents that people write, and explains what is wrong with them."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from study.errors import UserError, suggest

MAX_DOCUMENT_BYTES = 1_000_000

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]
Name = Annotated[Text, StringConstraints(max_length=80)]


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


D = TypeVar("D", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{path} is over the limit of 1 MB. Check that it is the right file.")
    # A guessed code page could silently change a consent form, so only Unicode is read.
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16"], threshold=1.0).best()
    if decoded is None or (decoded.encoding == "utf_16" and not decoded.bom):
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, *, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{source} is not valid TOML: {error}. Check the quotes and brackets there."
        ) from None


def validate(schema: type[D], data: Mapping[str, Any], *, source: str) -> D:
    if "format" in schema.model_fields and isinstance(version := data.get("format"), int):
        newest = max(get_args(schema.model_fields["format"].annotation))
        if version > newest:
            raise UserError(
                f"{source} has format {version}, and this sim2human reads up to format "
                f"{newest}. Upgrade sim2human."
            )
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(schema, problem)}" for problem in error.errors())
        raise UserError(f"{source} needs correcting:\n{problems}") from None


def repeated(names: Sequence[str]) -> str | None:
    return next((name for index, name in enumerate(names) if name in names[:index]), None)


def _explain(schema: type[BaseModel], problem: ErrorDetails) -> str:
    location = problem["loc"]
    field = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    match problem["type"]:
        case "extra_forbidden":
            remedy = f"unknown key. {suggest(str(location[-1]), _keys_at(schema, location[:-1]))}"
        case "missing":
            remedy = "this key is required. Add it."
        case "value_error":
            remedy = str(problem["ctx"]["error"])
        case "model_type":
            remedy = "this must be a table of keys, under a heading in square brackets."
        case "tuple_type":
            remedy = "this must be a list: [a, b], or tables under [[double brackets]]."
        case _:
            remedy = f"{problem['msg']}; found {problem['input']!r:.80}."
    return f"{field.lstrip('.')}: {remedy}" if field else remedy


def _keys_at(schema: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in schema.model_fields:
            schema = next(_schemas_in(schema.model_fields[part].annotation), schema)
    return list(schema.model_fields)


def _schemas_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _schemas_in(argument)
