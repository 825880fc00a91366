"""What the name of a column says about whether it identifies people."""

import re
from enum import Enum, auto

from study.importing.reading.labels import letters_and_digits


class Kind(Enum):
    # A recruiting platform's id for a person.
    PLATFORM = auto()
    # Qualtrics' id for a response. One person may have several.
    RESPONSE = auto()
    PARTICIPANT = auto()
    # Another word for a person with one for an id, or an email address.
    PERSON = auto()
    # Two people may share a name.
    NAME = auto()
    # It may hold something else: a topic, a message, a flag or a party.
    VAGUE = auto()
    # It may be a third party's or a stimulus's, so it counts only where nothing else does.
    STAND_IN = auto()
    # One person's sitting, or a lab's session that many share.
    SESSION = auto()
    # The id of something unknown.
    OTHER = auto()


_PARTICIPANT = "participant|subject|subj|respondent|person|user|worker|turker|panelist|pp|ppt"
_PERSON = f"{_PARTICIPANT}|student|pupil|patient|child|employee|customer|client|member|volunteer"
_THIRD_PARTY = "rater|annotator|judge|coder|labell?er|reviewer|evaluator|player|submission"
_ID = "id|pid|uid|uuid|guid|identifier|code|number|num|nr|no"
_WHICH = "(?:private|public|external|unique|anon|anonymous|hashed|of|the|your)*"
# A name with one of these is about something other than the row's own person.
_ELSE = re.compile(
    r"\b(?:group|team|pair|dyad|partner|zip|post|postal|country|language|completion|condition"
    r"|round|trial|page|app|message|turn|in|per)\b"
)
# Each of these matches a whole name's letters and digits, without a number at its end.
_WHOLE_NAMES = {
    Kind.PLATFORM: (
        f"(?:.*prolific|.*mturk|turk|sona)(?:{_PARTICIPANT})?(?:{_ID})|(?:input)?workerid"
    ),
    Kind.RESPONSE: "responseid",
    Kind.PARTICIPANT: f"participant|(?:{_PARTICIPANT}){_WHICH}(?:{_ID})|id(?:{_PARTICIPANT})",
    Kind.PERSON: (
        f"(?:{_PERSON}){_WHICH}(?:{_ID})|(?:{_PERSON}|recipient|your)?email(?:address)?|prolific"
    ),
    Kind.VAGUE: f"{_PERSON}|id|pid|uid|subjectname",
    Kind.NAME: f"(?:{_PERSON})(?:name|label|initials)",
    Kind.STAND_IN: f"(?:{_THIRD_PARTY}){_WHICH}(?:{_ID})",
    Kind.SESSION: "sessionid",
    Kind.OTHER: f"sid|sub|mid|name|externalreference|{_THIRD_PARTY}",
}


def kind_of(name: str) -> Kind | None:
    # Spelled so, it is Prolific's id for one person's submission.
    if name == "SESSION_ID":
        return Kind.STAND_IN
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W\d_]+", spaced)).casefold()

    def has(pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", words))

    if _ELSE.search(words):
        return None
    whole = letters_and_digits(name).rstrip("0123456789")
    for kind, pattern in _WHOLE_NAMES.items():
        if re.fullmatch(pattern, whole):
            return kind
    if has(_PERSON) and has("id|pid|uid|uuid|guid|identifier"):
        return Kind.STAND_IN
    if has("id|pid|uid|uuid|email") or (has(_PERSON) and has(f"{_ID}|name")):
        return Kind.OTHER
    return None
