"""What someone typed into a form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from study.common.errors import UserError
from study.dialogue.model import storable


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes


class Form(dict[str, str]):
    """Each field's last value. Ticked boxes that share a name, and files, are kept beside them."""

    def __init__(
        self, pairs: Sequence[tuple[str, str]] = (), uploads: Mapping[str, Upload] | None = None
    ) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            self._values.setdefault(name, []).append(storable(value))
        super().__init__({name: values[-1] for name, values in self._values.items()})
        self.uploads = uploads or {}

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])


def whole_number(typed: str, low: int, high: int, what: str) -> int:
    typed = typed.strip()
    if not (typed.isdecimal() and len(typed) < 9 and low <= int(typed) <= high):
        raise UserError(f"Enter a number of {what} from {low:,} to {high:,}.")
    return int(typed)
