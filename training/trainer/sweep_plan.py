"""Which runs a sweep asks for, and which its folder holds. This needs no torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from study.common.documents import Document, read_json, validate
from study.common.errors import UserError, suggest
from study.common.files import write_text
from study.runs.conditions import CONDITIONS, ConditionName, usual_conditions
from study.runs.conditions.base import Base
from study.tasks import TASKS
from training.recipes.load import load_recipe
from training.recipes.schema import Recipe

SWEEP_FILE = "sweep.json"


class Planned(Document):
    condition: ConditionName
    # The base is not trained, so it is made once and has none.
    seed: int | None

    @property
    def name(self) -> str:
        return self.condition if self.seed is None else f"{self.condition}-{self.seed}"

    def recipe(self, reference: str) -> Recipe:
        try:
            return load_recipe(reference, condition=self.condition, seed=self.seed or 0)
        except UserError as error:
            raise UserError(f"For the condition {self.condition}, {error}") from None


class Sweep(Document):
    """Every run that a folder was ever asked for, so that none can quietly go missing."""

    format: Literal[1] = 1
    runs: tuple[Planned, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SWEEP_FILE
        if not os.path.isfile(path):  # noqa: PTH113
            return cls()
        return validate(cls, read_json(path), source=str(path))

    def write(self, folder: Path) -> None:
        write_text(folder / SWEEP_FILE, self.model_dump_json(indent=1) + "\n")

    def asked_for(
        self, reference: str, conditions: Sequence[str], seeds: Sequence[int]
    ) -> list[Planned]:
        """What is not given is as it was before. A seed's runs come together, base first."""
        base = load_recipe(reference, condition=Base.name)
        if self.runs and not conditions and not seeds:
            return list(self.runs)
        usual = usual_conditions(TASKS[base.task])
        conditions = conditions or [one.condition for one in self.runs] or usual
        seeds = seeds or [one.seed for one in self.runs if one.seed is not None] or [base.seed]
        runs = [Planned(condition=Base.name, seed=None)] if Base.name in conditions else []
        runs += [
            Planned(condition=condition, seed=seed)
            for seed in seeds
            for condition in conditions
            if condition != Base.name
        ]
        return list(dict.fromkeys(runs))


def parse_conditions(text: str | None) -> list[str]:
    for name in (names := _items(text)):
        if name not in CONDITIONS:
            raise UserError(
                f"--conditions: {name!r} is not a condition. {suggest(name, CONDITIONS)}"
            )
    return names


def parse_seeds(text: str | None) -> list[int]:
    for item in (items := _items(text)):
        if not (item.isdecimal() and len(item) <= 18):
            raise UserError(
                f"--seeds: {item!r} is not a seed. Give whole numbers from 0, such as 0,1,2."
            )
    return [*map(int, items)]


def _items(text: str | None) -> list[str]:
    return [] if text is None else [item.strip() for item in text.split(",")]
