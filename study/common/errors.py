from collections.abc import Iterable
from difflib import get_close_matches

OPTIONS_LISTED = 30


class UserError(Exception):
    """A mistake that the user can correct. Its message names the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped word to the valid ones."""
    options = list(known)
    by_lower_case = {option.lower(): option for option in options}
    if close := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    if len(options) > OPTIONS_LISTED:
        options = [*options[:OPTIONS_LISTED], "…"]
    return f"Use one of: {', '.join(options)}." if options else "There are none yet."
