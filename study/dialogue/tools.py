"""Plain functions as tools. Each takes the episode's records, and then the agent's arguments."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from study.dialogue.episode import ToolCall, ToolResult

Tool = Callable[..., object]
# A function as the chat protocol describes one.
ToolSpec = dict[str, Any]
Record = dict[str, Any]
# Records by their id, in tables by their name.
Tables = Mapping[str, Mapping[str, Record]]

MAX_ARGUMENT_CHARACTERS = 20_000
MAX_CALLS_IN_A_MESSAGE = 32
_FAULTS_TOLD = 3


class ToolError(Exception):
    """Raise it in a tool. The call then changes nothing, and the agent is told why."""


class Records:
    """What an episode's tools work on: shared tables, and the few records that it has changed."""

    def __init__(self, tables: Tables) -> None:
        self._shared = tables
        self._changed: dict[tuple[str, str], Record] = {}
        # Those copied during the present call, which a rollback can simply drop.
        self._ours: set[tuple[str, str]] = set()

    def read(self, table: str, key: str) -> Record:
        """Return a record to look at. Other episodes share it, so never change it."""
        record = self._changed.get((table, key), self._shared[table].get(key))
        if record is None:
            raise ToolError(f"{key!r:.80} was not found in {table}")
        return record

    def edit(self, table: str, key: str) -> Record:
        """Return this episode's own copy of a record, to change in place."""
        if (table, key) not in self._ours:
            self.put(table, key, deepcopy(self.read(table, key)))
        return self._changed[table, key]

    def put(self, table: str, key: str, record: Record) -> None:
        self._changed[table, key] = record
        self._ours.add((table, key))

    def all(self, table: str) -> dict[str, Record]:
        """Return a table to look at, in its own order and with new records last."""
        own = {key: record for (name, key), record in self._changed.items() if name == table}
        return {**self._shared[table], **own}

    def changed(self) -> dict[tuple[str, str], Record]:
        """Return the records that differ from the shared ones, by table and id."""
        return {
            (table, key): record
            for (table, key), record in self._changed.items()
            if record != self._shared[table].get(key)
        }

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before, self._ours = dict(self._changed), set()
        try:
            yield
        except BaseException:
            self._changed = before
            raise
        finally:
            self._ours = set()


@dataclass(frozen=True)
class Outcome:
    """A call's result, and also the value behind its text. An error has none."""

    result: ToolResult
    value: object = None


@cache
def spec(tool: Tool) -> ToolSpec:
    schema = _arguments(tool).model_json_schema()
    function = {
        "name": tool.__name__,
        "description": " ".join((tool.__doc__ or "").split()),
        "parameters": {"required": []} | _plain(schema, schema.get("$defs", {})),
    }
    return {"type": "function", "function": function}


def run(tools: Sequence[Tool], records: Records, call: ToolCall) -> Outcome:
    """A call that fails, for whatever fault of the agent's, changes nothing."""
    try:
        tool = next((one for one in tools if one.__name__ == call.name), None)
        if tool is None:
            raise ToolError(f"there is no tool {call.name!r:.80}")
        with records._undone_on_error():
            value = tool(records, **_read(tool, call.arguments))
    except ToolError as error:
        return Outcome(ToolResult(f"Error: {error}", error=True))
    return Outcome(ToolResult(value if isinstance(value, str) else json.dumps(value)), value)


def run_message(
    tools: Sequence[Tool], records: Records, calls: Sequence[ToolCall]
) -> list[Outcome]:
    excess = f"Error: only the first {MAX_CALLS_IN_A_MESSAGE} calls of a message are run"
    return [
        run(tools, records, call)
        if index < MAX_CALLS_IN_A_MESSAGE
        else Outcome(ToolResult(excess, error=True))
        for index, call in enumerate(calls)
    ]


def parsed_arguments(arguments: str) -> dict[str, Any] | None:
    """Return None for anything but a JSON object. Models send nothing at all for no arguments."""
    try:
        parsed = json.loads(arguments.strip() or "{}", parse_constant=int)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _read(tool: Tool, arguments: str) -> dict[str, Any]:
    if len(arguments) > MAX_ARGUMENT_CHARACTERS:
        raise ToolError(f"the arguments are over {MAX_ARGUMENT_CHARACTERS:,} characters long")
    if parsed_arguments(arguments) is None:
        raise ToolError("the arguments are not a valid JSON object")
    try:
        return dict(_arguments(tool).model_validate_json(arguments.strip() or "{}"))
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, one['loc']))!r:.80}: {one['msg']}" for one in error.errors()]
        raise ToolError(f"bad arguments. {'; '.join(faults[:_FAULTS_TOLD])}") from None


@cache
def _arguments(tool: Tool) -> type[BaseModel]:
    types = get_type_hints(tool, include_extras=True)
    _, *parameters = inspect.signature(tool).parameters.values()
    fields: dict[str, Any] = {
        one.name: (types.get(one.name, str), ... if one.default is one.empty else one.default)
        for one in parameters
    }
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return create_model(tool.__name__, __config__=config, **fields)


def _plain(schema: Any, definitions: dict[str, Any]) -> Any:
    """Inline references, which chat templates don't follow, and drop pydantic's titles."""
    if isinstance(schema, list):
        return [_plain(one, definitions) for one in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    return {
        key: {name: _plain(one, definitions) for name, one in value.items()}
        if key == "properties"
        else _plain(value, definitions)
        for key, value in schema.items()
        if key not in ("$ref", "$defs", "title")
    }
