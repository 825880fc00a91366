"""Names of columns, sheets and arms, which people spell in more than one way."""

import re
import unicodedata

# Invisible marks and terminal colour codes, which exports and copying leave behind.
_INVISIBLE = re.compile(r"[\x00\x1a\u200b\u200e\u200f\ufeff]|\x1b\[[\d;]*m")


def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def label_key(text: str) -> str:
    """Return what spellings have in common that differ only in case, spacing or width."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))
