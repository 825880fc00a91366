"""Whether a reply loops within itself, and whether a speaker keeps saying the same thing."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from study.common.words import words_of
from study.dialogue.episode import AGENT, Event, spoken

# People say "no no no" and "very very good", so a loop is more than that: a phrase said this many
# times running, which together take at least this many words.
TIMES_RUNNING = 3
LOOP_WORDS = 6
LONGEST_PHRASE = 60
# A loop may also drift. Then, in a stretch of one paragraph, many triples of words come again.
DRIFT_WORDS = 60
DRIFT_SHARE = 0.25
DRIFT_TRIPLES = 8
# Saying something twice is often right, as when the user didn't answer.
TIMES_IN_A_CHAT = 3
# "Yes" and "Thank you so much" are fine to say again and again.
SHORTEST_REPEAT = 5
SAME_SHARE = 0.8
# A policy whose chats loop or repeat more often than this has collapsed.
MOST_REPETITIVE = 0.25

_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)|<tool_call>.*?(?:</tool_call>|\Z)|`[^`\n]+`", re.DOTALL)
_TABLE_ROW = re.compile(r"^.*\|.*\|.*$", re.MULTILINE)
_LIST_MARK = re.compile(r"^[ \t]*(?:[-*+•]|\d+[.)])[ \t]+", re.MULTILINE)
_STUTTER = re.compile(r"([^\W\d_]{2,12}?)\1{11}")


@dataclass(frozen=True)
class Repetition:
    """Counts of the chats in which the speaker said anything."""

    chats: int
    looping: int
    repeating: int
    either: int

    @property
    def share(self) -> float | None:
        return self.either / self.chats if self.chats else None


def loops(reply: str) -> bool:
    """Code and tables never count, and the items of a list only if they are the very same."""
    prose = _TABLE_ROW.sub("", _CODE.sub(" ", reply))
    if _STUTTER.search(prose) or _has_run(words_of(_LIST_MARK.sub("", prose))):
        return True
    return any(_drifts(words_of(line)) for line in prose.splitlines())


def repeats(replies: Sequence[str]) -> bool:
    """Whether one speaker's replies hold the same one three times, or very nearly the same."""
    said = [words for words in map(words_of, replies) if words]
    # A short reply counts once it is all that the speaker says.
    if len(said) > TIMES_IN_A_CHAT and all(words == said[0] for words in said):
        return True
    pairs = [set(_grams(words, 2)) for words in said if len(words) >= SHORTEST_REPEAT]
    return any(
        sum(len(one & other) >= SAME_SHARE * len(one | other) for other in pairs) >= TIMES_IN_A_CHAT
        for one in pairs
    )


def replies_of(events: Sequence[Event], role: str = AGENT) -> list[str]:
    """Return what the role said to the others, which leaves out its tool calls."""
    return [said.text for said in spoken(events) if said.role == role]


def repetition(chats: Iterable[Sequence[str]]) -> Repetition:
    """Count over chats, each given as one speaker's replies."""
    found = [(any(map(loops, replies)), repeats(replies)) for replies in chats if replies]
    return Repetition(
        chats=len(found),
        looping=sum(looped for looped, _ in found),
        repeating=sum(repeated for _, repeated in found),
        either=sum(map(any, found)),
    )


def _grams(words: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(n)), strict=False))


def _has_run(words: Sequence[str]) -> bool:
    for length in range(1, min(LONGEST_PHRASE, len(words) // TIMES_RUNNING) + 1):
        start = 0
        for is_same, run in groupby(a == b for a, b in zip(words, words[length:], strict=False)):
            size = len(list(run))
            long_enough = size + length >= max(TIMES_RUNNING * length, LOOP_WORDS)
            # A row of zeros is data.
            if is_same and long_enough and _has_letters(words[start : start + length]):
                return True
            start += size
    return False


def _drifts(words: Sequence[str]) -> bool:
    stride = DRIFT_WORDS // 3
    for start in range(0, max(1, len(words) - DRIFT_WORDS + stride), stride):
        triples = _grams(words[start : start + DRIFT_WORDS], 3)
        worded = list(filter(_has_letters, triples))
        if len(worded) - len(set(worded)) >= max(DRIFT_TRIPLES, DRIFT_SHARE * len(triples)):
            return True
    return False


def _has_letters(words: Sequence[str]) -> bool:
    return any(map(str.isalpha, "".join(words)))
