"""Finds Prolific ids, email addresses and phone numbers, in time linear in the text."""

import re
from collections.abc import Container, Iterator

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
