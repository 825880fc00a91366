"""Finds Prolific ids, email addresses and phone numbers, in time linear in the text."""

import json
import re
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from study.dialogue.episode import Called, Decided, Event, Said, ToolCall
from study.dialogue.task import Scenario, Task
from study.dialogue.tools import Record

Spans = Iterator[tuple[int, int]]

# Any Prolific id, whoever's it is, also when it runs into other text or has lost a few characters.
_PROLIFIC_ID = re.compile(r"[0-9a-f]{21,}", re.IGNORECASE)

_LABEL = r"[\w-]++"
_WORD = r"[^\W\d_][\w-]++"
_SPELT_DOT = r"(?:\ dot\ |\ ?[(\[{<]dot[)\]}>]\ ?)"
_ANY_DOT = rf"(?:\.|\ \.\ |{_SPELT_DOT})"
_USUAL_ENDING = r"(?:com|org|net|edu|gov|mil|info|biz|co|ac)\b"
# Not the first word of a sentence, or an English word that is no country's code.
_COUNTRY = r"(?!(?:an|go|he|hi|if|of|oh|ok|on|or|up|we)\b)(?-i:[a-z]{2}|[A-Z]{2})\b"
_PROVIDER = r"(?:gmail|hotmail|outlook|yahoo|icloud)"
_DETERMINER = r"(?:an?|the|this|that|these|those|some|any|my|your|his|her|its|our|their)\ "
_EMAIL = re.compile(
    rf"""
    \w(?:[\w.+%'-]|\\\\?_){{0,63}} (?:
        (?:@|%40) (?: (?:{_LABEL}\.)+ [^\W\d_][\w-]* | \d{{1,3}}(?:\.\d{{1,3}}){{3}}
                    | [^\W\d_]{{2}}[\w-]* )
      # Written so as to get past a filter. The more it reads like prose, the more it must show.
      | \ ?[(\[{{<]at[)\]}}>]\ ? {_LABEL} (?:{_ANY_DOT}{_WORD})+
      | (?:\ ?@\ ?|\ at\ ) (?:
            {_PROVIDER} (?:\.\w+)+
          | (?!{_DETERMINER}) {_LABEL} (?:{_ANY_DOT}{_WORD}){{0,4}} (?:{_SPELT_DOT}{_WORD})+
        )
      | \ ?@\ ? {_LABEL} (?:{_ANY_DOT}{_WORD}){{0,4}} {_ANY_DOT} (?:{_USUAL_ENDING}|{_COUNTRY})
      | \ at\ (?:
            {_PROVIDER} (?:\ \.\ {_WORD}){{1,2}}
          | {_LABEL} (?:\ \.\ {_WORD}){{0,4}} \ \.\ {_USUAL_ENDING} (?:\ \.\ {_COUNTRY})?
        )
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Far quicker to look for, and most text has none.
_SIGN_OF_EMAIL = re.compile(r"@|%40|\bat\b", re.IGNORECASE)

# A few digits after an underscore belong to a name, such as that of a gift card.
_PHONE = re.compile(
    r"(?<![\d$£€])(?!(?<=[^\W\d_]_)\d{1,7}(?!\d))\(?\+?\(?\d(?:[ ()\[\]./-]{0,4}\d){6,}"
)
_YEAR = r"(?:19|20)\d\d"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_DATE = "|".join(
    rf"(?:{_DAY}{gap}{_MONTH}|{_MONTH}{gap}{_DAY}){gap}{year}"
    for gap, year in ((r"\. ?", _YEAR), ("-", _YEAR), ("/", r"\d\d"))
)
# A colon ends a run of digits, so of 10:30 only the hour is in it.
_MOMENT = rf"(?:{_DATE})(?: (?:[01]?\d|2[0-3])(?:\.[0-5]\d)?)?"
_AMOUNT = r"(?:0|[1-9]\d{0,5})\.\d\d?"
_COUNT = r"[1-9](?:\d{0,3}|\d{0,2} 000)"
# Each must be the whole run of digits, so that no part of a phone number can pass for one.
_OTHER_NUMBERS = {
    "a date, or from one to another": rf"{_MOMENT}(?: ?- ?{_MOMENT})?",
    "a range of years": rf"{_YEAR} ?[/-] ?{_YEAR}",
    "a year, and a count in another clause": rf"{_YEAR}(?:\. | \(){_COUNT}|{_COUNT}\. {_YEAR}",
    "round millions": r"[1-9]\d?(?:[ .]\d{3}[ .]000|0{5,})|[1-9]\d{0,2}(?:[ .]000){2,}",
    "an unrounded result": r"\d{1,6}\.\d{13,}",
    "sums of money": rf"{_AMOUNT}(?:[ ()/-]+{_AMOUNT})*(?:[ ()/-]+\d{{1,3}})?",
}
_OTHER_NUMBER = re.compile("|".join(_OTHER_NUMBERS.values()))
# Such as 1000-2000, 25000-49999 or 25001-50000.
_ROUND_RANGE = re.compile(r"([1-9]\d{0,4}00|[1-9]\d{0,3}001) ?- ?([1-9]\d{0,4}(?:00|99))")

_ISO_DATE = rf"(?<!\d){_YEAR}-[01]\d-[0-3]\d(?!\d)"
_SLASHED_DATE = rf"(?<![\d/])(?:[0-3]?\d/[0-3]?\d/{_YEAR}|20\d\d/[01]\d/[0-3]\d)(?![\d/])"
_DATE_OR_LONG_NUMBER = re.compile(rf"({_ISO_DATE}|{_SLASHED_DATE})|\d{{7,}}")


def emails(text: str, fictional: Container[str]) -> Spans:
    addresses = _EMAIL.finditer(text) if _SIGN_OF_EMAIL.search(text) else ()
    return (found.span() for found in addresses if found[0] not in fictional)


def ids(text: str, fictional: Container[str]) -> Spans:
    return (found.span() for found in _PROLIFIC_ID.finditer(text))


def phones(text: str, fictional: Container[str]) -> Spans:
    if not re.search(r"\d", text):
        return
    # What is kept is set apart first, so that it neither hides a phone number nor joins one.
    rest = _DATE_OR_LONG_NUMBER.sub(
        lambda found: "#" * len(found[0]) if found[1] or found[0] in fictional else found[0], text
    )
    for found in _PHONE.finditer(rest):
        if found[0] not in fictional and not _is_another_number(found[0].lstrip("(")):
            yield found.span()


def candidates(text: str) -> dict[str, None]:
    """Return all in a scenario's own text that could be taken for an address or a phone number."""
    # A database's JSON is long, and mostly repeats its keys and a few values.
    pieces = set(text.split('"'))
    addresses = (piece[start:end] for piece in pieces for start, end in emails(piece, ()))
    rest = "\n".join(pieces)
    numbers = (found[0] for one in (_PHONE, _DATE_OR_LONG_NUMBER) for found in one.finditer(rest))
    return dict.fromkeys([*addresses, *numbers])


def _is_another_number(digits: str) -> bool:
    if ends := _ROUND_RANGE.fullmatch(digits):
        low, high = map(int, ends.groups())
        if low < high <= 100 * low:
            return True
    return bool(_OTHER_NUMBER.fullmatch(digits))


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
        event = replace(event, calls=calls, results=results, echo="")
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
