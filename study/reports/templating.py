"""Fill in a template from `templates/`, and read the result as a document.

A template is written in a small part of HTML. It is read into the types of `document.py`, from
which the page, the LaTeX tables and plain text are made. End tags are optional where HTML says so.

    <header><h1>Title</h1> <p class="hint">Subtitle</p> <p class="notice">Banner</p></header>
    <h2>Starts a section</h2>
    <h3>A heading</h3>
    <p>A paragraph. Its class may be "notice", "hint" or "quotation".</p>
    <ul> <li>An item </ul>
    <figure id="part-of-its-file-name" data-svg="{{ svg }}">Its caption</figure>
    <table class="text">   (the class sets the cells flush left)
      <caption>Its caption <small>A note on it</small></caption>
      <tr> <th>The first row is the header
      <tr> <td colspan="2">A cell <small>A smaller line</small> <small>and another</small>
    </table>

Break and indent lines freely: a template's white space counts as one space, and as none before
`,.;:` or beside a tag. A value is always text, and is kept exactly. Whatever is left empty (an
item, list, paragraph, table or section) is dropped, so it needs no `if` around it.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from selectolax.lexbor import LexborHTMLParser, LexborNode

from study.common import formatting
from study.reports.document import (
    Block,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Picture,
    Report,
    Section,
    Table,
)
from study.runs.record import Unknown
from study.stats import small_samples
from study.stats.hypothesis_tests import TESTS

# Besides HTML's own characters, those that `_parse` would tidy.
_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>\"' \t\n\r\f\v,.;:"}
_SPARE_SPACE = re.compile(r"\s+(?=[,.;:<])|(?<=>)\s+", re.ASCII)


def _escape(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    if isinstance(value, Cell):
        return Markup("{}<small>{}</small>").format(_escape(value.text), _escape(value.detail))
    return Markup(str(value).translate(_ENTITIES))


def _listed(items: Iterable[object]) -> Markup:
    # An item may come from a macro, and must not be escaped twice.
    return Markup(formatting.listed([_escape(item) for item in items]))


ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_escape,
    undefined=StrictUndefined,
)
ENVIRONMENT.globals["MISSING"] = formatting.MISSING
ENVIRONMENT.globals["interval"] = formatting.interval
ENVIRONMENT.globals["share"] = formatting.share
ENVIRONMENT.globals["TESTS"] = TESTS
ENVIRONMENT.globals["thresholds"] = small_samples
ENVIRONMENT.tests["unknown"] = lambda value: isinstance(value, Unknown)
ENVIRONMENT.filters.update(
    number=formatting.number,
    p_value=formatting.p_value,
    percent=formatting.percent,
    confidence_level=formatting.confidence_level,
    day=formatting.day,
    counted=formatting.counted,
    listed=_listed,
    quoted=formatting.quoted,
    # Unlike Jinja's `unique`, this tells upper case from lower.
    distinct=lambda items: list(dict.fromkeys(items)),
    each=lambda items, macro: [macro(item) for item in items],
    thousands="{:,}".format,
    compact="{:g}".format,
)


def render_report(template: str, /, **context: Any) -> Report:
    body = _parse(ENVIRONMENT.get_template(template).render(context))
    title, subtitle, banner = (
        _text(body.css_first(f"header {part}")) for part in ("h1", ".hint", ".notice")
    )
    return Report(title, subtitle, banner, _sections(body))


def render_sections(template: str, /, **context: Any) -> list[Section]:
    return _sections(_parse(ENVIRONMENT.get_template(template).render(context)))


def render_text(template: str, macro: str, /, *arguments: Any, **keywords: Any) -> str:
    """Return the words of one macro, for use outside a document."""
    write = getattr(ENVIRONMENT.get_template(template).module, macro)
    return _text(_parse(write(*arguments, **keywords)))


def _parse(html: str) -> LexborNode:
    tidy = re.sub(r"\s+", " ", _SPARE_SPACE.sub("", html), flags=re.ASCII).strip(" ")
    body = LexborHTMLParser(f"<!doctype html><body>{tidy}").body
    assert body
    return body


def _sections(body: LexborNode) -> list[Section]:
    sections: list[tuple[str, list[Block]]] = []
    for node in body.iter(include_text=True):
        if node.tag == "h2":
            sections.append((_text(node), []))
        elif node.tag != "header" and (block := _block(node)):
            sections[-1][1].append(block)
    return [Section(title, blocks) for title, blocks in sections if blocks]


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
            caption, wordy = _cell(node.css("caption")[0]), node.attrs.sget("class") == "text"
            return Table(caption.text, header, rows, caption.detail, wordy) if rows else None
    raise ValueError(f"A report can't hold {node.html!r}. Put text inside a paragraph or a cell.")


def _cell(node: LexborNode) -> Cell:
    details = filter(None, map(_text, node.css("small")))
    return Cell(node.text(deep=False), "\n".join(details), int(node.attrs.sget("colspan", "1")))


def _text(node: LexborNode | None) -> str:
    return node.text() if node else ""
