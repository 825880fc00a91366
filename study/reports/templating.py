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

import json
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from selectolax.lexbor import LexborHTMLParser, LexborNode

from study.common import formatting
from study.dialogue.sent import as_sent
from study.reports.document import Report, Section, read_report
from study.runs.record import Unknown
from study.stats import small_samples
from study.stats.hypothesis_tests import TESTS

# Besides HTML's own characters, those that `_parse` would tidy.
_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>\"' \t\n\r\f\v,.;:"}
_SPARE_SPACE = re.compile(r"\s+(?=[,.;:<])|(?<=>)\s+", re.ASCII)


def _escape(value: object) -> Markup:
    return value if isinstance(value, Markup) else Markup(str(value).translate(_ENTITIES))


def _listed(items: Iterable[object]) -> Markup:
    # An item may come from a macro, and must not be escaped twice.
    return Markup(formatting.listed([_escape(item) for item in items]))


ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_escape,
    undefined=StrictUndefined,
)
ENVIRONMENT.globals["as_sent"] = as_sent
ENVIRONMENT.filters["json"] = partial(json.dumps, ensure_ascii=False)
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
    return read_report(_parse(ENVIRONMENT.get_template(template).render(context)))


def render_sections(template: str, /, **context: Any) -> list[Section]:
    return render_report(template, **context).sections


def render_text(template: str, macro: str, /, *arguments: Any, **keywords: Any) -> str:
    """Return the words of one macro, for use outside a document."""
    write = getattr(ENVIRONMENT.get_template(template).module, macro)
    return _parse(write(*arguments, **keywords)).text()


def _parse(html: str) -> LexborNode:
    tidy = re.sub(r"\s+", " ", _SPARE_SPACE.sub("", html), flags=re.ASCII).strip(" ")
    body = LexborHTMLParser(f"<!doctype html><body>{tidy}").body
    assert body
    return body
