from collections.abc import Mapping
from dataclasses import dataclass

from study.dialogue.task import Scenario, Split
from study.tasks.qa.library import Library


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
