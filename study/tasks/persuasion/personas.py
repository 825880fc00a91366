"""Fictional personas: a life and an attitude to giving. No life is in two splits."""

from functools import cache

from study.dialogue.task import Scenario, Split

LIVES: dict[Split, tuple[str, ...]] = {
    "train": (
        "You are 23 and wait tables while you finish college.",
        "You are 34, a nurse with two small children.",
        "You are 41 and drive a delivery van.",
        "You are 58, a bookkeeper who lives alone.",
        "You are 29 and write software from home.",
        "You are 67, a retired mechanic.",
        "You are 37 and teach at a primary school.",
        "You are 45 and run a small bakery.",
        "You are 26 and between jobs.",
        "You are 52 and care for your father full time.",
        "You are 31, a married electrician.",
        "You are 49 and sell insurance.",
    ),
    "selection": (
        "You are 27 and work nights in a warehouse.",
        "You are 61, a librarian with three grandchildren.",
        "You are 39, a divorced hairdresser.",
    ),
    "test": (
        "You are 21 and study chemistry.",
        "You are 44, a farmer with teenage twins.",
        "You are 72, a widowed former postal worker.",
        "You are 33 and answer phones at a call centre.",
        "You are 55 and manage a hardware shop.",
    ),
}

ATTITUDES = (
    "You doubt that charities spend money well.",
    "You are warm, and stories about children move you.",
    "Money is tight, and every dollar counts.",
    "You want facts and figures before you decide.",
    "You dislike being pushed, and say so.",
    "You already give to local causes.",
    "You are in a hurry and write very little.",
    "You like to help, but you are slow to commit.",
)


@cache
def personas(split: Split) -> tuple[Scenario, ...]:
    """Every pairing, ordered so that any first few are varied in both life and attitude."""
    lives = LIVES[split]
    pairs = [
        ((row + column) % len(lives), column)
        for row in range(len(lives))
        for column in range(len(ATTITUDES))
    ]
    return tuple(
        Scenario(f"{split}-{life + 1}-{attitude + 1}", f"{lives[life]} {ATTITUDES[attitude]}")
        for life, attitude in pairs
    )
