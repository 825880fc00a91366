"""Reads Persuasion for Good (Wang et al., 2019) as episodes of the persuasion task."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from study.common.corpora import csv_rows
from study.dialogue.episode import AGENT, USER, Decided, Event, Said
from study.dialogue.task import Scenario
from study.tasks.persuasion import MAX_DONATION

ROLES = {"0": AGENT, "1": USER}


def persuadees(folder: Path) -> Iterator[tuple[dict[str, str], list[Said]]]:
    """Yield what is known of each persuadee, with their dialogue."""
    sentences = defaultdict(list)
    for row in csv_rows(folder / "full_dialog.csv"):
        if row["Unit"].strip():
            sentences[row["B2"]].append((ROLES[row["B4"]], row["Unit"].strip()))
    for row in csv_rows(folder / "full_info.csv"):
        if ROLES[row["B4"]] == USER:
            turns = groupby(sentences[row["B2"]], key=lambda sentence: sentence[0])
            yield row, [Said(role, " ".join(text for _, text in turn)) for role, turn in turns]


def donation(row: dict[str, str]) -> float:
    return min(float(row["B6"]), MAX_DONATION)


def read_dialogues(folder: Path) -> list[tuple[Scenario, list[Event]]]:
    """Return the dialogues that the persuader opens, each ending on the real donation."""
    return [
        (Scenario(row["B2"], _persona(row)), [*said, Decided(USER, donation(row))])
        for row, said in persuadees(folder)
        if said and said[0].role == AGENT
    ]


def _persona(row: dict[str, str]) -> str:
    age = f"{float(row['age.x']):.0f}" if row["age.x"] else "an adult"
    facts = [row[column].lower() for column in ("marital.x", "employment.x")]
    persona = f"You are {', '.join([age, *(fact for fact in facts if fact not in ('', 'other'))])}."
    if row["agreeable.x"]:
        agreeable = float(row["agreeable.x"]) >= 3.8
        persona += " You are warm and like to help." if agreeable else " You are slow to trust."
    return persona
