"""Keeps identifiers out of text that leaves the server."""

import json
import re
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from study.dialogue.episode import Called, Event, Said, ToolCall
from study.dialogue.records import Record
from study.dialogue.task import Scenario, Task

# Any Prolific id, whoever's it is, also when it runs into other text or has lost a few characters.
_PROLIFIC_ID = re.compile(r"[0-9a-f]{21,}", re.IGNORECASE)
_EMAIL = re.compile(
    r"""
    \w(?:[\w.+%'-]|\\\\?_){0,63} (?:
        (?:@|%40) (?: [\w-]+ (?:\.[\w-]+)+ | [^\W\d_]{2}[\w-]* )
      # Written so as to get past a filter.
      | (?:\ ?@\ ? | \ ?[(\[{<]at[)\]}>]\ ?) [\w-]+ (?: (?:\.|DOT) [^\W\d_][\w-]+ )+
      | \ at\ [\w-]+ (?: DOT [^\W\d_][\w-]+ )+
      | \ at\ (?:gmail|hotmail|outlook|yahoo|icloud) (?:\.\w+)+
    )
    """.replace("DOT", r"(?:\ dot\ |\ ?[(\[{<]dot[)\]}>]\ ?|\ \.\ )"),
    re.IGNORECASE | re.VERBOSE,
)
# Far quicker to look for, and most text has none.
_SIGN_OF_EMAIL = re.compile(r"@|%40|\bat\b", re.IGNORECASE)
# A few digits after an underscore belong to a name, such as that of a gift card.
_PHONE = re.compile(
    r"(?<![\d$£€])(?!(?<=[^\W\d_]_)\d{1,7}(?!\d))\(?\+?\(?\d(?:[ ()\[\]./-]{0,4}\d){6,}"
)
# Ranges of years, sums of money and unrounded results have as many digits as a phone number.
_AMOUNT = r"(0|[1-9]\d{0,5})\.\d\d?"
_NOT_A_PHONE = re.compile(
    r"(19|20)\d\d ?[/-] ?(19|20)\d\d|\d{1,6}\.\d{13,}"
    rf"|{_AMOUNT}([ ()/-]+{_AMOUNT})*([ ()/-]+\d{{1,3}})?"
)
_DATE = r"(?<!\d)(?:19|20)\d\d-[01]\d-[0-3]\d(?!\d)"
_SLASHED_DATE = r"(?<![\d/])(?:[0-3]?\d/[0-3]?\d/(?:19|20)\d\d|20\d\d/[01]\d/[0-3]\d)(?![\d/])"
_DATE_OR_LONG_NUMBER = re.compile(rf"({_DATE}|{_SLASHED_DATE})|\d{{7,}}")
_LOOKALIKES = {"−": "-", "ー": "-", "ｰ": "-", "·": ".", "•": ".", "・": ".", "’": "'", "\t": " "}
_ESCAPED_LETTER = re.compile(r"\\u(?!00[0-7]|d[89a-f])([0-9a-f]{4})", re.IGNORECASE)

DELETED = "[deleted]"

_Spans = Iterator[tuple[int, int]]


def masked(text: str, fictional: Container[str] = ()) -> str:
    for mask, find in (("[email]", _emails), ("[id]", _ids), ("[phone]", _phones)):
        plain, places = _folded(text)
        for start, end in reversed(list(find(plain, fictional))):
            text = f"{text[: places[start]]}{mask}{text[places[end] :]}"
    return text


def _emails(text: str, fictional: Container[str]) -> _Spans:
    addresses = _EMAIL.finditer(text) if _SIGN_OF_EMAIL.search(text) else ()
    return (found.span() for found in addresses if found[0] not in fictional)


def _ids(text: str, fictional: Container[str]) -> _Spans:
    return (found.span() for found in _PROLIFIC_ID.finditer(text))


def _phones(text: str, fictional: Container[str]) -> _Spans:
    if not re.search(r"\d", text):
        return
    # What is kept is set apart first, so that it neither hides a phone number nor joins one.
    rest = _DATE_OR_LONG_NUMBER.sub(
        lambda found: "#" * len(found[0]) if found[1] or found[0] in fictional else found[0], text
    )
    for found in _PHONE.finditer(rest):
        if found[0] not in fictional and not _NOT_A_PHONE.fullmatch(found[0].lstrip("(")):
            yield found.span()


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
        _candidates(scenario.brief),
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
    if isinstance(event, Said | Called) and event.text:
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
    return _candidates(json.dumps(dict(key.table)))


def _candidates(text: str) -> dict[str, None]:
    return {
        found[0]: None
        for pattern in (_EMAIL, _PHONE, _DATE_OR_LONG_NUMBER)
        for found in pattern.finditer(text)
    }
