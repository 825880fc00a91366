import re
from string import punctuation

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_PUNCTUATION = punctuation + "“”‘’«»…–—¿¡。，、！？"


def words_of(message: str) -> list[str]:
    pieces = re.sub(f"([{_UNSPACED}])", r" \1 ", message.casefold()).split()
    return [word for piece in pieces if (word := piece.strip(_PUNCTUATION))]
