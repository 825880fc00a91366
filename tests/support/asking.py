"""Whether the persuader asked for a donation, by a pattern of English words."""

import re
from collections.abc import Sequence

_GIVE = r"(?:donat(?:e|ing|ion)|giv(?:e|ing)|contribut(?:e|ing|ion)|spare|pledge|chip in|pitch in)"
_APPEAL = (
    r"(?:(?:would|will|could|can|might|won['’]t|wouldn['’]t) you"
    r"|(?:could|can|may) (?:i|we) (?:count|ask|interest|get|put)"
    r"|(?:do|did) you (?:want|wish|think you|feel like|plan|have any (?:desire|interest))"
    r"|are you (?:willing|interested|able|ready|open|going|planning)"
    r"|(?:if|whether|hope|hoping) you(?:['’](?:d|ll|re)| would| will| could| can| are| want)"
    r"|how much|how about|what about|what amount|please|consider|you should"
    r"|(?:ask|asking|urge|encourage|like|love|invite) (?:for |that )?you)"
)
_ASK = re.compile(rf"\b{_APPEAL}\b[^.?!]{{0,120}}?\b{_GIVE}\b", re.IGNORECASE)
# The point in $0.50 ends no sentence.
_DECIMAL_POINT = re.compile(r"\.(?=\d)")


def asks(replies: Sequence[str]) -> bool:
    return any(_ASK.search(_DECIMAL_POINT.sub("", reply)) for reply in replies)
