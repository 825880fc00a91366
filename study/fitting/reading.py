"""Reads transcripts from a file, an export or a public corpus."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import quantiles
from typing import Any

from study.common.documents import read_json, refuse_newer
from study.common.errors import UserError
from study.common.formatting import counted
from study.dialogue.chat_files import EXPORT_FORMAT, Line, read_fields, read_lines, read_moves
from study.dialogue.episode import Said, StopReason
from study.dialogue.model import storable
from study.dialogue.task import Decision, Scenario, Task
from study.fitting.corpora import READERS
from study.fitting.transcripts import DEFAULT_TASK, Dialogue, Transcripts, content_digest
from study.simulators.fit_record import Source, SourceStudy
from study.tasks import TASKS

FAULTS_SHOWN = 10
MAX_TRAITS, MAX_TRAIT_CHARACTERS, MAX_TRAIT_NAME = 50, 2000, 80
MAX_MESSAGE_CHARACTERS = 20_000
MOST_OPTIONS = 7
_MISSING = ("", "-", "na", "n/a", "nan", "none", "null")
_NOT_THE_PERSONS_DOING = [
    reason
    for reason in StopReason
    if reason not in (StopReason.FINISHED, StopReason.STOPPED_EARLY, StopReason.ABANDONED)
]
TRANSCRIPTS = "transcripts.jsonl"


def open_transcripts(reference: str, *, data: Path, task: str | None = None) -> Transcripts:
    if reference in READERS and not os.path.isfile(reference):  # noqa: PTH113
        return READERS[reference](data)
    path = Path(reference)
    path = path / TRANSCRIPTS if os.path.isdir(path) else path  # noqa: PTH112
    if os.path.isfile(manifest := path.parent / "manifest.json") and path.name == TRANSCRIPTS:  # noqa: PTH113
        # A later export may record consent in a way that we would overlook.
        refuse_newer(read_json(manifest), EXPORT_FORMAT, source=str(manifest))
    return read_transcripts(read_lines(path), name=storable(path.name), task=task)


def of_rows(rows: Iterable[Mapping[str, Any]], name: str) -> Transcripts:
    """Read a study's transcripts just as they would be read from its export."""
    lines = [Line(f"Chat {n}", n, json.dumps(row)) for n, row in enumerate(rows, start=1)]
    return read_transcripts(lines, name=name)


def read_transcripts(lines: Sequence[Line], *, name: str, task: str | None = None) -> Transcripts:
    read: dict[str, Dialogue] = {}
    faults: list[str] = []
    tasks: set[str] = set()
    places: dict[str, str] = {}
    barred = 0
    for line in lines:
        with _noting(faults, line.place):
            fields = read_fields(line, beside="id")
            if not _flag(fields, "may_fit", default=True):
                barred += 1
                continue
            dialogue = _dialogue(fields)
            if (first := places.setdefault(dialogue.key, line.place)) != line.place:
                raise UserError(f"This repeats {first.lower()}. Remove one of the two.")
            read[line.place] = dialogue
            tasks.add(_text(fields, "task") or DEFAULT_TASK)
    if task is None and len(tasks) > 1:
        raise UserError(
            f"{name} mixes the tasks {', '.join(sorted(tasks))}. Split it, or choose with --task."
        )
    played, dialogues = TASKS[task or next(iter(tasks), DEFAULT_TASK)], []
    if played.move_keywords:
        raise UserError(
            f"In {played.name}, a simulator must write the game's moves, which people never do. "
            "To fit their words alone, as a plain chat, add --task chat."
        )
    known = {} if played.takes_new_scenarios else played.known_scenarios()
    for place, dialogue in read.items():
        with _noting(faults, place):
            dialogues.append(_for_task(dialogue, played, known))
    if faults:
        if len(faults) > FAULTS_SHOWN:
            faults[FAULTS_SHOWN:] = [f"And {len(faults) - FAULTS_SHOWN:,} more."]
        raise UserError("\n  ".join([f"{name} needs correcting:", *faults]))
    source = Source(
        name=name,
        sha256=content_digest(dialogues),
        studies=tuple(dict.fromkeys(one.study for one in dialogues if one.study)),
        simulated=any(one.simulated for one in dialogues),
    )
    notices = [
        f"Left out {counted(barred, 'chat')} with `may_fit` false: consent does not cover "
        "fitting, or the words were withdrawn or deleted."
    ]
    outcome = _outcome(played, dialogues)
    return Transcripts(source, played, dialogues, outcome, notices if barred else [])


@contextmanager
def _noting(faults: list[str], place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        faults.append(f"{place}: {error}")


def _dialogue(fields: Mapping[str, Any]) -> Dialogue:
    # Words that come with a tool call never reach the person.
    moves = [(role, move) for role, move in read_moves(fields["messages"]) if not move.calls]
    if any(len(move.text) > MAX_MESSAGE_CHARACTERS for _, move in moves):
        raise UserError(f"A message is over {MAX_MESSAGE_CHARACTERS:,} characters. Shorten it.")
    said = (Said(role, storable(move.text).strip()) for role, move in moves)
    study, seed = _text(fields, "study"), _text(fields, "study_seed_sha256")
    # In an export, a chat with no reason was still under way.
    stop_reason = fields.get("stop_reason") or (None if seed else StopReason.FINISHED)
    outcome = _outcome_of(fields.get("outcome"))
    return Dialogue(
        id=storable(name) if isinstance(name := fields["id"], str) else name,
        messages=tuple(one for one in said if one.text),
        scenario=Scenario(str(fields.get("scenario") or ""), _text(fields, "brief") or ""),
        agent=_described(fields.get("agent"), "agent"),
        traits=_traits(fields.get("traits")),
        outcome=outcome if isinstance(outcome, float) else None,
        outcome_in_words=outcome if isinstance(outcome, str) else None,
        left=stop_reason not in (None, *_NOT_THE_PERSONS_DOING),
        study=SourceStudy(name=study, seed_sha256=seed) if study and seed else None,
        simulated=_flag(fields, "simulated", default=False),
    )


def _flag(fields: Mapping[str, Any], key: str, *, default: bool) -> bool:
    if not isinstance(value := fields.get(key, default), bool):
        raise UserError(f"`{key}` must be true or false.")
    return value


def _text(fields: Mapping[str, Any], key: str) -> str | None:
    if not isinstance(value := fields.get(key), str | None):
        raise UserError(f"`{key}` must be text.")
    return value and storable(value).strip()


def _described(value: object, key: str) -> str | None:
    if isinstance(value, dict):
        parts = ((name, _described(one, key)) for name, one in value.items())
        value = ", ".join(f"{name} {text}" for name, text in parts if text)
    elif isinstance(value, list):
        value = ", ".join(filter(None, (_described(one, key) for one in value)))
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else " ".join(storable(str(value)).split())
    if len(text) > MAX_TRAIT_CHARACTERS:
        raise UserError(f"`{key}` is over {MAX_TRAIT_CHARACTERS:,} characters. Shorten it.")
    return text or None


def _traits(given: object) -> dict[str, str]:
    table = given if isinstance(given, dict) else {"persona": given}
    named = {" ".join(storable(name).split()): value for name, value in table.items()}
    if len(named) > MAX_TRAITS or not all(0 < len(name) <= MAX_TRAIT_NAME for name in named):
        raise UserError(
            f"Give at most {MAX_TRAITS} `traits`, with names of 1 to {MAX_TRAIT_NAME} characters."
        )
    described = {name: _described(value, f"traits.{name}") for name, value in named.items()}
    return {name: text for name, text in described.items() if text}


def _outcome_of(value: object) -> float | str | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in _MISSING):
        return None
    if isinstance(value, int | float | str):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := float(value)):
                return number
    # With a digit in it, it may be an amount that we would misread.
    if isinstance(value, str) and not re.search(r"\d", value) and len(value) <= MAX_TRAIT_NAME:
        return _described(value, "outcome")
    raise UserError(f"`outcome` must be a plain number or a short label; found {value!r:.40}.")


def _for_task(dialogue: Dialogue, task: Task, known: Mapping[str, Scenario]) -> Dialogue:
    amount, outcome = task.amount, dialogue.outcome
    if amount and outcome is not None and not amount.minimum <= outcome <= amount.maximum:
        raise UserError(
            f"In {task.name}, `outcome` is from {amount.minimum:g} to {amount.maximum:g}; found "
            f"{outcome:g}."
        )
    if task.takes_new_scenarios:
        return dialogue
    if (scenario := known.get(dialogue.scenario.id)) is None:
        raise UserError(
            f"In {task.name}, `scenario` must be one of the task's, and "
            f"{dialogue.scenario.id!r:.80} is not. "
            "Correct it, or get its corpus with `sim2human data get`."
        )
    return replace(dialogue, scenario=scenario)


def _outcome(task: Task, dialogues: Sequence[Dialogue]) -> Decision | None:
    values = [one.outcome for one in dialogues if one.outcome is not None]
    if not values or task.decision:
        return task.decision if values else None
    points = sorted(set(values))
    if len(points) > MOST_OPTIONS:
        points = [points[0], *quantiles(values, n=MOST_OPTIONS - 1, method="inclusive"), points[-1]]
    options = tuple(dict.fromkeys(f"{point:.6g}" for point in points))
    return Decision("The chat is over. What was its outcome?", "", points[0], points[-1], options)
