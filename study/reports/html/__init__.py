"""A report as HTML: alone in one file, or as the body of a console page."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from study.reports.document import Report, cell


def svg_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def _css_string(text: str) -> Markup:
    return Markup('"' + "".join(f"\\{ord(character):06x}" for character in text) + '"')


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(cell=cell, svg_address=svg_address, css_string=_css_string)


def page(report: Report) -> str:
    return _templates.get_template("page.html").render(report=report)


def body(report: Report) -> Markup:
    return Markup(_templates.get_template("body.html").render(report=report))
