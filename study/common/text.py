"""The one place where the bytes of a user's file become text."""

from collections.abc import Sequence
from typing import NamedTuple

import chardet

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Excel's plain "CSV" is saved in. It is a guess, so the reader must be told.
CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254"),
    *("cp932", "cp949", "cp950", "gb18030"),
)


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(
    content: bytes, encodings: Sequence[str] = UNICODE, *, errors: str = "strict"
) -> Decoded:
    """Raises UnicodeDecodeError, so that each caller can word the remedy for its kind of file."""
    detected = chardet.detect(
        content,
        include_encodings=encodings,
        max_bytes=len(content) + 1,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    encoding = detected["encoding"] or "utf-8"
    return Decoded(content.decode(encoding, errors), encoding)
