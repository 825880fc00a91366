"""Where in a table an outcome comes from."""

from dataclasses import dataclass
from typing import Self

from study.protocol.analysis_spec import Variable


@dataclass(frozen=True)
class Quantity:
    """A column of numbers."""

    column: str
    minimum: float | None = None
    maximum: float | None = None
    # A reversed item scores this, less its answer.
    reversed_from: float | None = None

    def allows(self, value: float) -> bool:
        return (self.minimum is None or value >= self.minimum) and (
            self.maximum is None or value <= self.maximum
        )

    def score(self, value: float) -> float:
        return value if self.reversed_from is None else self.reversed_from - value

    @property
    def range(self) -> str:
        if self.minimum is not None and self.maximum is not None:
            return f"{self.minimum:.15g} to {self.maximum:.15g}"
        if self.minimum is not None:
            return f"at least {self.minimum:.15g}"
        return f"at most {self.maximum:.15g}"


@dataclass(frozen=True)
class Origin:
    """The mean of one column or several, which is missing if any of them is."""

    quantities: tuple[Quantity, ...]
    at_least: float | None = None
    binary: bool = False

    @classmethod
    def finished(cls, outcome: Variable) -> Self:
        """A column under the outcome's own name, as an export has it."""
        return cls(
            (Quantity(outcome.name, outcome.minimum, outcome.maximum),), None, outcome.binary
        )
