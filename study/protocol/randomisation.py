"""Permuted blocks. Every draw is a hash of the seed, so anyone can replay the sequence."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import TypeVar

from study.files import digest

T = TypeVar("T")


def allocation(
    *,
    seed: str,
    stratum: str,
    slot: int,
    arms: Sequence[str],
    block_repeats: int,
    scenarios: Sequence[str],
) -> tuple[str, str]:
    """Return the arm and the scenario of a stratum's `slot`, counted from 0."""
    places = [(arm, repeat) for repeat in range(block_repeats) for arm in arms]
    block, offset = divmod(slot, len(places))
    arm, repeat = _shuffled(places, seed, "arms", stratum, block)[offset]
    # Every arm's nth participant meets the same scenario.
    lap, index = divmod(block * block_repeats + repeat, len(scenarios))
    return arm, _shuffled(scenarios, seed, "scenarios", stratum, lap)[index]


def masks(seed: str, arms: Sequence[str]) -> dict[str, str]:
    """Return a letter for each arm, in the order of the letters."""
    return dict(zip(_shuffled(arms, seed, "masks"), ascii_uppercase, strict=False))


def _shuffled(items: Sequence[T], *key: object) -> list[T]:
    return sorted(items, key=lambda item: digest([*key, item]))
