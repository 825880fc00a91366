"""A report as HTML: alone in one file, or as the body of a console page."""

from base64 import b64encode

from markupsafe import Markup

from study.reports.document import Report
from study.reports.templating import ENVIRONMENT


def svg_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def _css_string(text: str) -> Markup:
    return Markup('"' + "".join(f"\\{ord(character):06x}" for character in text) + '"')


# The layout is sent as it is written, so its values need only the usual escaping.
_LAYOUT = ENVIRONMENT.overlay(finalize=None, trim_blocks=True, lstrip_blocks=True)
_LAYOUT.filters.update(svg_address=svg_address, css_string=_css_string)


def page(report: Report) -> str:
    return _LAYOUT.get_template("layout/page.html").render(report=report)


def body(report: Report) -> Markup:
    return Markup(_LAYOUT.get_template("layout/body.html").render(report=report))
