"""Permuted blocks. Every draw is a hash of the seed, so anyone can replay the sequence."""

from collections.abc import Sequence
from typing import Any, TypeVar

from study.common.files import canonical_json, digest
from study.protocol.questions import Answer
from study.protocol.resolved import ResolvedProtocol

T = TypeVar("T")


def stratum_of(answers: Sequence[Answer]) -> str:
    """`answers` are to the questions that the randomisation is stratified by, in their order."""
    return canonical_json(answers) if answers else ""


def draw(plan: ResolvedProtocol, *, seed: str, stratum: str, slot: int) -> tuple[str, str, int]:
    """Return a slot's arm, scenario and checkpoint. Slots and checkpoints are counted from 0."""
    place: dict[str, Any] = {
        "seed": seed,
        "stratum": stratum,
        "slot": slot,
        "arms": plan.protocol.arm_names,
        "block_repeats": plan.protocol.randomisation.block_repeats,
    }
    arm, scenario = allocation(**place, scenarios=[scenario.id for scenario in plan.pool])
    return arm, scenario, checkpoint(**place, count=len(plan.arm(arm).checkpoints))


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
    arm, nth = _place(seed, stratum, slot, arms, block_repeats)
    # Every arm's nth participant meets the same scenario.
    lap, index = divmod(nth, len(scenarios))
    return arm, _shuffled(scenarios, seed, "scenarios", stratum, lap)[index]


def checkpoint(
    *, seed: str, stratum: str, slot: int, arms: Sequence[str], block_repeats: int, count: int
) -> int:
    """Return which of its arm's `count` checkpoints a slot meets, counted from 0."""
    arm, nth = _place(seed, stratum, slot, arms, block_repeats)
    # Shuffled afresh on every lap, since taking turns could fall into step with the scenarios.
    lap, index = divmod(nth, count)
    return _shuffled(range(count), seed, "checkpoints", stratum, arm, lap)[index]


def _place(
    seed: str, stratum: str, slot: int, arms: Sequence[str], block_repeats: int
) -> tuple[str, int]:
    """Return a slot's arm, and its number among that arm's slots."""
    places = [(arm, repeat) for repeat in range(block_repeats) for arm in arms]
    block, offset = divmod(slot, len(places))
    arm, repeat = _shuffled(places, seed, "arms", stratum, block)[offset]
    return arm, block * block_repeats + repeat


def _shuffled(items: Sequence[T], *key: object) -> list[T]:
    return sorted(items, key=lambda item: digest([*key, item]))
