"""What the endpoints of a run or a panel have used, and the budget that stops it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from study.common.documents import Document, read_stored
from study.common.errors import UserError
from study.dialogue.usage import Meter, Usage, in_dollars

USAGE_FILE = "usage.jsonl"
SAVE_SECONDS = 10
# In place of a model's name.
PREFLIGHTS = "Preflights"


class _Line(Document):
    format: Literal[1] = 1
    used: dict[str, Usage]


class Ledger:
    """Its file is only added to, so it has what every process and every stopped step used."""

    def __init__(self, folder: Path, budget: float | None, *, remedy: str) -> None:
        self._folder, self._budget, self._remedy = folder, budget, remedy
        self._meter, self._saved_at = Meter[str](), time.monotonic()
        self._dollars = 0.0
        self.read()

    def add(self, name: str, usage: Usage) -> None:
        self._meter.add(name, usage)
        self._dollars += usage.dollars or 0
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        # A run's folder must stay empty until its preflight is over.
        if self._is_in_use() and (used := self._meter.take()):
            # The leading newline keeps this line apart from one that a kill left unfinished.
            with (self._folder / USAGE_FILE).open("a", encoding="utf-8") as file:
                file.write(f"\n{_Line(used=used).model_dump_json()}")

    def _is_in_use(self) -> bool:
        return self._folder.is_dir() and any(self._folder.iterdir())

    def read(self) -> None:
        """Take in what other processes have saved."""
        self.save()
        if self._budget is not None:
            self._dollars = sum(read_usage(self._folder).values(), Usage()).dollars or 0

    @property
    def is_spent(self) -> bool:
        return self._budget is not None and self._dollars >= self._budget

    def refusal(self) -> UserError:
        return UserError(
            f"The budget of {in_dollars(self._budget or 0)} is spent: the models have cost "
            f"{in_dollars(self._dollars)}. {self._remedy}"
        )


def read_usage(folder: Path) -> Mapping[str, Usage]:
    """Return each model's usage by its name. It is empty if no endpoint was asked."""
    meter, path = Meter[str](), folder / USAGE_FILE
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in path.read_bytes().splitlines():
            with suppress(ValidationError):
                for name, usage in read_stored(_Line, line, source=str(path)).used.items():
                    meter.add(name, usage)
    return meter.take()
