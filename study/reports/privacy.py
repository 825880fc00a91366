"""Keeps identifiers out of text that leaves the server."""

import json
import re
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from study.dialogue.episode import Called, Decided, Event, Said, ToolCall
from study.dialogue.records import Record
from study.dialogue.task import Scenario, Task
from study.reports.identifiers import candidates, emails, ids, phones

_LOOKALIKES = {"−": "-", "ー": "-", "ｰ": "-", "·": ".", "•": ".", "・": ".", "’": "'", "\t": " "}
_ESCAPED_LETTER = re.compile(r"\\u(?!00[0-7]|d[89a-f])([0-9a-f]{4})", re.IGNORECASE)

DELETED = "[deleted]"


def masked(text: str, fictional: Container[str] = ()) -> str:
    for mask, find in (("[email]", emails), ("[id]", ids), ("[phone]", phones)):
        plain, places = _folded(text)
        for start, end in reversed(list(find(plain, fictional))):
            text = f"{text[: places[start]]}{mask}{text[places[end] :]}"
    return text


def _folded(text: str) -> tuple[str, Sequence[int]]:
    """Return the text as the patterns see it, and where each character and its end came from."""
    if text.isascii():
        return text.replace("\t", " "), range(len(text) + 1)
    plain = list(map(_plain, text))
    return "".join(plain), [*(place for place, one in enumerate(plain) if one), len(text)]


@lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    """Undo full-width forms and special spaces and dashes, and drop what takes up no room."""
    category = unicodedata.category(character)
    if category == "Cf" or category.startswith("M"):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    usual = "-" if category == "Pd" else unicodedata.normalize("NFKC", character)
    return _LOOKALIKES.get(character, usual if len(usual) == 1 else character)


def masker(task: Task, scenario: Scenario) -> Callable[[str], str]:
    """Like `masked`, but it leaves the scenario's own made-up emails and long order numbers."""
    known = [
        candidates(scenario.brief),
        *(_in_table(_ByIdentity(table)) for table in task.tables(scenario).values()),
    ]
    return partial(masked, fictional=ChainMap(*known))


def rewritten(event: Event, rewrite: Callable[[str], str]) -> Event:
    """Rewrite all of an event's words. None stays none, since that decides how a chat ends."""
    if isinstance(event, Called):
        calls = tuple(
            ToolCall(masked(one.name), _within_json(one.arguments, rewrite)) for one in event.calls
        )
        results = tuple(replace(one, text=_within_json(one.text, rewrite)) for one in event.results)
        event = replace(event, calls=calls, results=results)
    if isinstance(event, Said | Called | Decided) and event.text:
        return replace(event, text=rewrite(event.text))
    return event


def _within_json(text: str, rewrite: Callable[[str], str]) -> str:
    """JSON's escapes would hide an address from a pattern, and be broken by its mask."""

    changed = False

    def note(words: str, how: Callable[[str], str]) -> str:
        nonlocal changed
        changed |= (new := how(words)) != words
        return new

    def walk(value: object) -> object:
        # An object comes as its pairs, since a repeated key would hide its first value.
        if isinstance(value, tuple):
            return {
                note(key, masked if key.isidentifier() else rewrite): walk(one)
                for key, one in value
            }
        if isinstance(value, list):
            return [walk(one) for one in value]
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        if type(whole) in (str, int) and (words := note(str(whole), rewrite)) != str(whole):
            return words
        return value

    try:
        walked = walk(json.loads(text, object_pairs_hook=tuple))
        return json.dumps(walked) if changed else text
    except (ValueError, RecursionError):
        plain = _ESCAPED_LETTER.sub(lambda found: chr(int(found[1], 16)), text)
        return text if (words := rewrite(plain)) == plain else words


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    table: Mapping[str, Record]

    def __hash__(self) -> int:
        return id(self.table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.table is self.table


@lru_cache(maxsize=16)
def _in_table(key: _ByIdentity) -> dict[str, None]:
    return candidates(json.dumps(dict(key.table)))
