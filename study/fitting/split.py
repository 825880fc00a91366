"""Which dialogues a simulator learns from, and which are kept to test it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from study.common.documents import Document, read_stored
from study.common.errors import UserError, suggest
from study.common.files import digest
from study.common.formatting import counted
from study.fitting.transcripts import Dialogue

SPLIT_FILE = "dialogues.json"
MIN_TO_FIT, MIN_TO_COMPARE = 8, 2


class Split(Document):
    """Hashes alone, from which no id or word can be read."""

    format: Literal[1] = 1
    fitted: tuple[str, ...]
    held_out: tuple[str, ...]
    # Of the fitted dialogues that are no study's, whose ids may be mere line numbers.
    words: tuple[str, ...] = ()

    @classmethod
    def of(cls, fitted: Sequence[Dialogue], held_out: Sequence[Dialogue]) -> Self:
        return cls(
            fitted=tuple(one.key for one in fitted),
            held_out=tuple(one.key for one in held_out),
            words=tuple(one.words_key for one in fitted if not one.study),
        )


def read_split(folder: Path) -> Split:
    try:
        return read_stored(
            Split, (folder / SPLIT_FILE).read_bytes(), source=str(folder / SPLIT_FILE)
        )
    except (OSError, ValueError):
        raise UserError(
            f"{folder / SPLIT_FILE} is missing or damaged, so nothing shows which dialogues the "
            "simulator has seen. Give the folder that `sim2human simulator fit` wrote."
        ) from None


def _shuffled(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    # No seed or control changes this, so simulators fitted to one file can be compared.
    return sorted(dialogues, key=lambda one: digest(one.key))


def split(
    dialogues: Sequence[Dialogue], *, share: float, agent: str | None, most: int | None
) -> tuple[list[Dialogue], list[Dialogue]]:
    """Return those to fit, and those held out: an agent's if one is named, and else a share."""
    ordered = _shuffled(dialogues)
    if agent is None:
        count = round(share * len(ordered))
        fitted, held_out = ordered[count:], ordered[:count]
    else:
        described = _find_agent(agent, dialogues)
        fitted = [one for one in ordered if one.agent != described]
        held_out = [one for one in ordered if one.agent == described]
    if len(fitted := fitted[:most]) < MIN_TO_FIT:
        raise UserError(
            f"Too few dialogues: fitting needs at least {MIN_TO_FIT}, and has {len(fitted)}, of "
            f"{counted(len(ordered), 'usable dialogue')} with {len(held_out):,} held out. Add more."
        )
    return fitted, held_out


def _find_agent(name: str, dialogues: Sequence[Dialogue]) -> str:
    agents = sorted({one.agent for one in dialogues if one.agent})
    if not agents:
        raise UserError("No dialogue says which `agent` it was with, so none can be held out.")
    found = [name] if name in agents else [one for one in agents if one.startswith(f"{name},")]
    if len(found) != 1:
        names = found or dict.fromkeys(one.partition(",")[0] for one in agents)
        raise UserError(f"{name!r} does not name one agent. {suggest(name, names)}")
    return found[0]


def unseen(dialogues: Sequence[Dialogue], splits: Sequence[Split]) -> list[Dialogue]:
    """Return those that all the simulators held out. In new data, that is all that none saw."""
    kept = _shuffled(dialogues)
    for one in splits:
        held_out, seen = set(one.held_out), {*one.fitted, *one.words}
        if any(dialogue.key in held_out for dialogue in dialogues):
            kept = [dialogue for dialogue in kept if dialogue.key in held_out]
        else:
            kept = [each for each in kept if not seen & {each.key, each.words_key}]
    if len(kept) < MIN_TO_COMPARE:
        raise UserError(
            f"Too few dialogues: a comparison needs at least {MIN_TO_COMPARE} that every "
            f"simulator held out, and has {len(kept)}. Fit them all with the same --hold-out, or "
            "give other transcripts."
        )
    return kept
