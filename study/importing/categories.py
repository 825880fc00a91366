"""Columns of labels, which go into the export and so may hold no identifier."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from study.common.formatting import counted
from study.dialogue.privacy import masked
from study.importing.reading.labels import label_key, look_alikes, tidy
from study.importing.reading.numbers import is_no_value
from study.importing.table_reader import Records

MAX_LABEL_CHARACTERS = 2000


@dataclass(frozen=True)
class Categories:
    by_line: dict[int, str]
    # Each label for the export, by the key of the table's own spellings.
    by_key: dict[str, str]


def read_categories(
    records: Records, column: str, *, known: Collection[str], limit: int, remedy: str
) -> Categories:
    """`known` labels are the protocol's own. `remedy` is for a column that holds no categories."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    own = {tidy(label): label for label in known}
    texts = records.texts(column)
    if marks := {text for text in set(texts.values()) if is_no_value(text) and text not in own}:
        texts = {line: text for line, text in texts.items() if text not in marks}
        listed = " and ".join(map(repr, sorted(marks)))
        records.notes.append(f"In {column!r}, took {listed} as missing, and not as a category.")
    for line, text in texts.items():
        spellings[label_key(text)][text] += 1
        if len(spellings) > limit:
            cause = f"there are over {limit} categories by here, and the regression can't take more"
            raise records.fault(column, [line], f"{cause}. {remedy}")
        if len(text) > MAX_LABEL_CHARACTERS and text not in own:
            cause = f"a category's name has over {MAX_LABEL_CHARACTERS:,} characters"
            raise records.fault(column, [line], f"{cause}. {remedy}")

    labels, hidden = {}, 0
    for key, variants in spellings.items():
        usual = variants.most_common(1)[0][0]
        if usual in own or masked(usual) == usual:
            labels[key] = own.get(usual, usual)
        else:
            # The number keeps apart the labels that share a mask.
            labels[key] = f"{masked(usual)} ({(hidden := hidden + 1)})"
        if len(variants.keys() - own.keys()) > 1:
            records.notes.append(f"In {column!r}, took the spellings of {labels[key]!r} as one.")
    for group in look_alikes(label for label in labels.values() if label not in known):
        records.notes.append(
            f"In {column!r}, took {' and '.join(map(repr, group))} as different. If they are one, "
            "spell them alike."
        )
    if hidden:
        records.notes.append(
            f"In {column!r}, masked {counted(hidden, 'label')} shaped like an id, an email address "
            "or a phone number."
        )
    by_line = {line: own.get(text) or labels[label_key(text)] for line, text in texts.items()}
    return Categories(by_line, labels)
