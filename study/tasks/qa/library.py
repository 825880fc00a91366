"""Questions, and the libraries of passages that are searched for their answers with BM25."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from study.common.files import digest
from study.dialogue.task import Scenario, Split

WORDS_A_PASSAGE = 60


@dataclass(frozen=True)
class Passage:
    # The paragraph or snippet that it is a part of.
    document: str
    text: str


def passages_of(text: str, title: str = "") -> list[Passage]:
    """Cut a document into parts of equal length, each under its title."""
    words, document = text.split(), document_id(text)
    size = math.ceil(len(words) / math.ceil(len(words) / WORDS_A_PASSAGE)) if words else 1
    parts = (" ".join(words[start : start + size]) for start in range(0, len(words), size))
    return [Passage(document, f"{title}: {part}" if title else part) for part in parts]


def document_id(text: str) -> str:
    return digest(text.split())[:16]


class Library:
    def __init__(self, passages: Iterable[Passage]) -> None:
        self.passages = list(dict.fromkeys(passages))

    @cached_property
    def sha256(self) -> str:
        return digest([one.text for one in self.passages])

    @cached_property
    def _index(self) -> Any:
        # Slow to import, and most studies never search.
        import bm25s

        index = bm25s.BM25()
        index.index(_terms([one.text for one in self.passages]), show_progress=False)
        return index

    def search(self, query: str, count: int) -> list[Passage]:
        """Return the best passages that share a term with the query. Ties keep their order."""
        [terms] = _terms([query])
        if not terms:
            return []
        scores = self._index.get_scores(terms)
        best = (-scores).argsort(kind="stable")[:count]
        return [self.passages[at] for at in best if scores[at] > 0]


def _terms(texts: Sequence[str]) -> list[list[str]]:
    import bm25s

    return list(bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False))


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    answers: tuple[str, ...]
    split: Split
    # What results are reported by.
    group: str
    # The library most likely to have the answer, and the documents in it that do.
    library: str
    documents: frozenset[str] = frozenset()

    @property
    def scenario(self) -> Scenario:
        return Scenario(self.id, self.text)


@dataclass(frozen=True)
class Collection:
    """What one corpus holds. Each question's id starts with the corpus's name."""

    questions: Mapping[str, Question]
    libraries: Mapping[str, Library]
