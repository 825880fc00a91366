"""A scenario's card: what a person reads beside the chat, and all that a simulator knows."""

import re
from collections.abc import Container, Iterator, Mapping

# A longer paragraph becomes a list of its sentences.
LONG_PARAGRAPH = 160

_COPYABLE = re.compile(
    r"""(?<![\w$#])(?<!\d[.,])(?:
        [\w.+-]+@[\w-]+(?:\.[\w-]+)+    # an email address
      | [A-Za-z]+(?:_[A-Za-z]+)*_\d+    # a user or a payment method
      | \#?[A-Z]*\d{5,} | \#[A-Z]+\d+   # an order, an item or a zip code
      | [A-Za-z]+\d{4,}                 # a user name
      | (?P<code>[A-Z0-9]{6})           # a reservation or a flight
    )(?!\w|[.,]\d)""",
    re.VERBOSE | re.ASCII,
)
# A few scenarios give an item's options as a Python dict.
_OPTION = re.compile(r"'([^']+)': '([^']*)'")
_OPTIONS = re.compile(rf"\{{{_OPTION.pattern}(?:, {_OPTION.pattern})*\}}")
_WORD_OR_QUANTITY = re.compile(r"[A-Z]+|\d+[A-Z]{1,2}")
_INLINE_MARKUP = re.compile(r"[\\`*_\[<~|]|&(?=#?\w+;)")
_BLOCK_MARKUP = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+>#]))")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|(?:^|\n)\s*[-*] +|\n(?=\s*\d+[.)] )")
_SENTENCE_BREAK = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][)\"'”’])) (?=[A-Z])")
_UNFINISHED = re.compile(r"(?:\b(?:e\.g|i\.e|vs|Mrs?|Ms|Dr|St|[A-Z])|^\d+)\.$")


def card(sections: Mapping[str, str | None], record_ids: Container[str]) -> str:
    """Return Markdown. `record_ids` tells a code such as QWERTY from a word in capitals."""
    blocks = []
    for heading, text in sections.items():
        points = [_markdown(point, record_ids) for point in _points(_in_words(text or ""))]
        if points:
            body = points[0] if len(points) == 1 else "\n".join(f"- {one}" for one in points)
            blocks.append(f"### {heading}\n\n{body}")
    return "\n\n".join(blocks)


def _in_words(text: str) -> str:
    return _OPTIONS.sub(lambda found: "(" + _OPTION.sub(r"\1: \2", found[0][1:-1]) + ")", text)


def _points(text: str) -> Iterator[str]:
    for block in _PARAGRAPH_BREAK.split(text):
        paragraph = re.sub(r"^\.+(?!\d) ?", "", " ".join(block.split()))
        if len(paragraph) > LONG_PARAGRAPH:
            yield from _sentences(paragraph)
        elif paragraph:
            yield paragraph


def _sentences(paragraph: str) -> list[str]:
    sentences: list[str] = []
    for piece in _SENTENCE_BREAK.split(paragraph):
        if sentences and _runs_on(sentences[-1]):
            sentences[-1] += f" {piece}"
        else:
            sentences.append(piece)
    return sentences


def _runs_on(text: str) -> bool:
    is_open = text.count("(") > text.count(")") or text.count('"') % 2 == 1
    return is_open or bool(_UNFINISHED.search(text))


def _markdown(text: str, record_ids: Container[str]) -> str:
    pieces, position = [], 0
    for found in _COPYABLE.finditer(text):
        code = found["code"]
        if not code or code in record_ids or not _WORD_OR_QUANTITY.fullmatch(code):
            pieces += [_escaped(text[position : found.start()]), f"`{found[0]}`"]
            position = found.end()
    return _BLOCK_MARKUP.sub(r"\1\\", "".join([*pieces, _escaped(text[position:])]))


def _escaped(text: str) -> str:
    # Only what could be markup, since a simulator reads the backslashes.
    return _INLINE_MARKUP.sub(r"\\\g<0>", text)
