"""Names of columns, sheets and arms, which people spell in more than one way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

# Invisible marks and terminal colour codes, which exports and copying leave behind.
_INVISIBLE = re.compile(r"[\x00\x1a\u200b\u200e\u200f\ufeff]|\x1b\[[\d;]*m")


# A table has the same few labels and numbers in most of its cells.
@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    """Return what spellings have in common that differ only in case, spacing or width."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """Punctuation can matter (gpt-4.1, gpt-41), so these are for pointing out, not for merging."""
    alike = defaultdict(list)
    for name in names:
        alike[letters_and_digits(name)].append(name)
    return [group for group in alike.values() if len(group) > 1]
