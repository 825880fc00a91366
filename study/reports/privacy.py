"""Keeps identifiers out of text that leaves the server."""

import re

# Any Prolific id, whoever's it is, also when it runs into other text.
_PROLIFIC_ID = re.compile(r"[0-9a-f]{24,}", re.IGNORECASE)
_EMAIL = re.compile(r"[\w.+%'-]{1,64}@[\w-]+(?:\.[\w-]+)+")
_PHONE = re.compile(r"(?<![\d$£€])\+?\(?\d(?:[ ().-]{0,2}\d){6,14}(?!\d)")
# Dates, and lists or ranges of amounts, have as many digits as a phone number.
_NOT_A_PHONE = re.compile(r"\d{4}-\d\d-\d\d|(19|20)\d\d ?- ?(19|20)\d\d|\d\.\d\d([ -]+\d\.\d\d)+")


def masked(text: str) -> str:
    text = _PROLIFIC_ID.sub("[id]", _EMAIL.sub("[email]", text))
    return _PHONE.sub(
        lambda found: found[0] if _NOT_A_PHONE.fullmatch(found[0]) else "[phone]", text
    )
