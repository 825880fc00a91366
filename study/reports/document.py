"""A report as plain data, which HTML and LaTeX are both made from. All its strings are text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar = "paragraph"
    text: str
    # "notice" stands out, "hint" recedes, and "quotation" is for pasting.
    style: str = ""


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar = "bullets"
    items: Sequence[str]


@dataclass(frozen=True)
class Heading:
    kind: ClassVar = "heading"
    text: str


@dataclass(frozen=True)
class Cell:
    text: str
    # A smaller line beneath.
    detail: str = ""
    span: int = 1


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it."""

    kind: ClassVar = "table"
    caption: str
    header: Sequence[Cell | str]
    rows: Sequence[Sequence[Cell | str]]
    note: str = ""
    # Whether it holds words, which are set flush left.
    wordy: bool = False


@dataclass(frozen=True)
class Picture:
    kind: ClassVar = "picture"
    # Goes into its file's name.
    name: str
    svg: str
    caption: str


Block = Paragraph | Bullets | Heading | Table | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    # What kind of document it is, and of which study and day.
    subtitle: str
    # Repeated on every printed page, for data that are not a registered study's people.
    banner: str
    sections: Sequence[Section]

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    @property
    def notices(self) -> list[str]:
        paragraphs = (one for one in self.blocks if isinstance(one, Paragraph))
        return [one.text for one in paragraphs if one.style == "notice"]


def cell(value: Cell | str) -> Cell:
    return value if isinstance(value, Cell) else Cell(value)
