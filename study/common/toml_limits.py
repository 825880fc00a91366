"""Refuses TOML that would be slow to parse, before it is parsed.

tomllib's time and memory grow with the square of a key's parts, and each table costs a kilobyte,
so a small upload could otherwise stall a server.
"""

import re

from study.common.errors import UserError

MAX_KEY_PARTS = 16
MAX_DEPTH = 16
MAX_WORD_CHARACTERS = 400
MAX_ITEMS = 50_000

# An unclosed string matches too, or the search would start again from each of its quotes.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_KEY_PARTS}}}")
_LONG_WORD = re.compile(rf"\b\w{{{MAX_WORD_CHARACTERS + 1}}}")


def require_within_limits(text: str, *, source: str) -> None:
    outline = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)

    def refusal(found: re.Match[str], cause: str) -> UserError:
        line = outline.count("\n", 0, found.start()) + 1
        return UserError(f"{source}: line {line} {cause}. Check that it is the right file.")

    if found := _LONG_KEY.search(outline):
        raise refusal(found, f"has a key of over {MAX_KEY_PARTS} parts")
    if found := _LONG_WORD.search(outline):
        limit = f"over {MAX_WORD_CHARACTERS} characters"
        raise refusal(found, f"has a key or a number too long to read ({limit})")
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", outline):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > MAX_DEPTH:
            raise refusal(bracket, f"is nested too deep (over {MAX_DEPTH} brackets)")
    if sum(map(outline.count, ".,=[")) > MAX_ITEMS:
        raise UserError(
            f"{source} has over {MAX_ITEMS:,} keys and values. Check that it is the right file."
        )
