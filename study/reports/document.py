"""A report as plain data, which HTML and LaTeX are both made from. All its strings are text."""

from dataclasses import dataclass
from typing import ClassVar

from selectolax.lexbor import LexborNode


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar = "paragraph"
    text: str
    # "notice" stands out, "hint" recedes, and "quotation" is for pasting.
    style: str = ""


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar = "bullets"
    items: list[str]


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
    header: list[Cell]
    rows: list[list[Cell]]
    note: str = ""
    # For a table of words. Numbers are set flush right.
    flush_left: bool = False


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
    blocks: list[Block]


@dataclass(frozen=True)
class Report:
    title: str
    # What kind of document it is, and of which study and day.
    subtitle: str
    # Repeated on every printed page, for data that are not a registered study's people.
    banner: str
    sections: list[Section]

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    @property
    def notices(self) -> list[str]:
        paragraphs = (one for one in self.blocks if isinstance(one, Paragraph))
        return [one.text for one in paragraphs if one.style == "notice"]


def read_report(body: LexborNode) -> Report:
    """Read the HTML that `templating.py` describes, and drop whatever is empty."""
    sections: list[tuple[str, list[Block]]] = []
    for node in body.iter(include_text=True):
        if node.tag == "h2":
            sections.append((_text(node), []))
        elif node.tag != "header" and (block := _block(node)):
            sections[-1][1].append(block)
    filled = [Section(title, blocks) for title, blocks in sections if blocks]
    title, subtitle, banner = (
        _text(body.css_first(f"header {part}")) for part in ("h1", ".hint", ".notice")
    )
    return Report(title, subtitle, banner, filled)


def _block(node: LexborNode) -> Block | None:
    match node.tag:
        case "h3":
            return Heading(_text(node))
        case "p":
            return Paragraph(text, node.attrs.sget("class")) if (text := _text(node)) else None
        case "ul":
            items = [text for item in node.iter(include_text=True) if (text := _text(item))]
            return Bullets(items) if items else None
        case "figure":
            return Picture(node.attrs.sget("id"), node.attrs.sget("data-svg"), _text(node))
        case "table":
            header, *rows = ([_cell(one) for one in row.iter()] for row in node.css("tr"))
            caption, flush_left = _cell(node.css("caption")[0]), node.attrs.sget("class") == "text"
            return Table(caption.text, header, rows, caption.detail, flush_left) if rows else None
    raise ValueError(f"A report can't hold {node.html!r}. Put text inside a paragraph or a cell.")


def _cell(node: LexborNode) -> Cell:
    details = filter(None, map(_text, node.css("small")))
    return Cell(node.text(deep=False), "\n".join(details), int(node.attrs.sget("colspan", "1")))


def _text(node: LexborNode | None) -> str:
    return node.text() if node else ""
