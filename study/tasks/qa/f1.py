"""SQuAD's token F1."""

import re
import string
from collections import Counter
from collections.abc import Sequence

# An answer counts as right from here up.
RIGHT = 0.5
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def tokens(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def f1(answer: str, accepted: Sequence[str]) -> float:
    """Return the best over the accepted answers."""
    ours = Counter(tokens(answer))
    others = [Counter(tokens(one)) for one in accepted]
    shares = (2 * (ours & one).total() / (ours.total() + one.total()) for one in others if one)
    return max(shares, default=0.0)


def says(text: str, answers: Sequence[str]) -> bool:
    """Whether it gives one of the answers, even in a long sentence."""
    words = set(tokens(text))
    return f1(text, answers) >= RIGHT or any(
        own and set(own) <= words for own in map(tokens, answers)
    )
