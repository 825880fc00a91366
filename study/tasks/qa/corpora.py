"""Reads the question-answering corpora."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from study.common.corpora import QED, XQUAD, data_folder
from study.common.errors import UserError
from study.common.files import derive_seed, digest
from study.common.text import decode
from study.dialogue.task import Split
from study.tasks.qa import toy_world
from study.tasks.qa.library import Collection, Library, Passage, Question, document_id, passages_of

BIOASQ, POPQA = "bioasq", "popqa"
WIKIPEDIA, PUBMED = "wikipedia", "pubmed"
# The corpus that holds each library.
_HOLDERS = {WIKIPEDIA: QED.name, PUBMED: BIOASQ, XQUAD.name: XQUAD.name}
_FROM_THEIR_MAKERS = {
    BIOASQ: "Get BioASQ's task b files, such as 10B1_golden.json, from bioasq.org",
    POPQA: "Get PopQA's test.tsv from its authors",
}

Found = Iterator[tuple[Question | None, Sequence[Passage]]]


def is_present(name: str) -> bool:
    return (data_folder() / name).is_dir()


def collection(name: str) -> Collection:
    return toy_world.toy_world() if name == toy_world.NAME else _read(name, data_folder())


def find_question(scenario_id: str) -> Question:
    name = scenario_id.partition("-")[0]
    if name in (toy_world.NAME, *_READERS) and scenario_id in (known := collection(name).questions):
        return known[scenario_id]
    raise UserError(f"There is no question {scenario_id!r:.80} in the corpora on this machine.")


def find_library(name: str) -> Library:
    return collection(_HOLDERS.get(name, toy_world.NAME)).libraries[name]


@cache
def _read(name: str, data: Path) -> Collection:
    try:
        found = list(_READERS[name](data))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise UserError(
            f"Can't read {data / name} ({type(error).__name__}: {error}). Restore its files as "
            "they were published."
        ) from None
    questions = {one.id: one for one, _ in found if one and one.answers}
    if not questions:
        remedy = _FROM_THEIR_MAKERS.get(name, "Get the published files")
        raise UserError(f"{data / name} has no questions. {remedy}, and put them there.")
    passages = [passage for _, own in found for passage in own]
    held = (library for library, holder in _HOLDERS.items() if holder == name)
    # In one shuffle, so that any first few are a fair sample.
    shuffled = dict(sorted(questions.items(), key=lambda item: digest(item[0])))
    return Collection(shuffled, dict.fromkeys(held, Library(passages)))


def _question(
    corpus: str,
    number: object,
    text: str,
    answers: Iterable[str],
    *,
    library: str,
    documents: Iterable[str] = (),
    is_trained_on: bool = False,
) -> Question:
    name = f"{corpus}-{str(number).replace('-', 'n')}"
    tenth = derive_seed(name) % 10 if is_trained_on else 9
    split: Split = "train" if tenth < 6 else "selection" if tenth < 7 else "test"
    accepted = tuple(dict.fromkeys(one.strip() for one in answers if one.strip()))
    found_in = frozenset(map(document_id, documents))
    return Question(name, text.strip(), accepted, split, corpus, library, found_in)


def _json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _qed(data: Path) -> Found:
    for row in _json_lines(QED.locate(data) / "qed-dev.jsonlines"):
        # One annotator's spans together are one answer, as in a list of names.
        answers = (", ".join(one["string"] for one in own) for own in row["original_nq_answers"])
        text, paragraph = row["question_text"], row["paragraph_text"]
        question = _question(
            QED.name,
            row["example_id"],
            f"{text[0].upper()}{text[1:]}?",
            answers,
            library=WIKIPEDIA,
            documents=[paragraph],
            is_trained_on=True,
        )
        yield question, passages_of(paragraph, row["title_text"])


def _xquad(data: Path) -> Found:
    for article in json.loads((XQUAD.locate(data) / "xquad.en.json").read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            text = paragraph["context"]
            yield None, passages_of(text, article["title"].replace("_", " "))
            for row in paragraph["qas"]:
                answers = (one["text"] for one in row["answers"])
                name = XQUAD.name
                yield (
                    _question(
                        name, row["id"], row["question"], answers, library=name, documents=[text]
                    ),
                    (),
                )


def _bioasq(data: Path) -> Found:
    for path in sorted((data / BIOASQ).glob("[!.]*.json")):
        for row in json.loads(path.read_bytes())["questions"]:
            snippets = [one["text"] for one in row.get("snippets", ())]
            yield None, [passage for text in snippets for passage in passages_of(text)]
            if row["type"] == "factoid":
                question = _question(
                    BIOASQ,
                    row["id"],
                    row["body"],
                    _flattened(row["exact_answer"]),
                    library=PUBMED,
                    documents=snippets,
                    is_trained_on=True,
                )
                yield question, ()


def _flattened(value: Any) -> list[str]:
    """BioASQ's files nest their synonyms to different depths."""
    return (
        [value] if isinstance(value, str) else [text for one in value for text in _flattened(one)]
    )


def _popqa(data: Path) -> Found:
    folder = data / POPQA
    rows = [row for path in folder.glob("test.jsonl") for row in _json_lines(path)]
    for path in () if rows else folder.glob("test.tsv"):
        table = csv.DictReader(io.StringIO(decode(path.read_bytes()).text), delimiter="\t")
        rows = [row | {"answer": json.loads(row["possible_answers"])} for row in table]
    for number, row in enumerate(rows):
        yield (
            _question(POPQA, number, row["question"], _flattened(row["answer"]), library=WIKIPEDIA),
            (),
        )


_READERS: dict[str, Callable[[Path], Found]] = {
    QED.name: _qed,
    BIOASQ: _bioasq,
    XQUAD.name: _xquad,
    POPQA: _popqa,
}
