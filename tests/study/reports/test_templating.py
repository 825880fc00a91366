import pytest
from hatchling.builders.wheel import WheelBuilder
from jinja2 import DictLoader, UndefinedError

from study.reports.document import Bullets, Cell, Paragraph, Picture, Report, Section, Table
from study.reports.templating import ENVIRONMENT, render_report, render_sections, render_text
from tests.support.needs import ROOT


@pytest.fixture
def template(monkeypatch):
    def install(source):
        monkeypatch.setattr(ENVIRONMENT, "loader", DictLoader({"test.html": source}))
        return "test.html"

    return install


def test_a_template_is_read_as_a_report_without_its_empty_parts(template):
    source = """
        <header><h1>Title</h1> <p class="hint">Subtitle</p></header>
        <h2>Full</h2>
        <p class="notice">
          {{ 1200 | counted("chat") }}
          {% if true %}, in {{ ["a", "b", "c"] | listed }}{% endif %}
          .
        </p>
        <table class="text">
          <caption>Means <small>A note.</small></caption>
          <tr> <th>Arm <th>Mean <th>n
          <tr> <td>a <td colspan="2">1 <small>x</small> <small></small> <small>y</small>
        </table>
        <h2>Empty</h2> <p> </p> <ul> <li> </ul> <table><caption></caption><tr><th>Arm</table>
    """

    header, row = [Cell("Arm"), Cell("Mean"), Cell("n")], [Cell("a"), Cell("1", "x\ny", span=2)]
    blocks = [
        Paragraph("1,200 chats, in a, b and c.", "notice"),
        Table("Means", header, [row], "A note.", flush_left=True),
    ]
    expected = Report("Title", "Subtitle", "", [Section("Full", blocks)])
    assert render_report(template(source)) == expected


@pytest.mark.parametrize(
    "text",
    ['</p><b id="x">', "&amp; &#10;", " two  spaces\r\n\n", ".a , b", "{{ 1 }}", "模\x01\x85"],
)
def test_a_value_is_kept_exactly_wherever_it_is_put(template, text):
    name = template("""
        {% macro said(words) %}Said {{ words }}{% endmacro %}
        {% if text is defined %}
          <h2>{{ text }}</h2>
          <ul> <li>{{ [said(text), text] | listed }} </ul>
          <figure id="{{ text }}" data-svg="{{ text }}">{{ text }}</figure>
        {% endif %}
    """)

    blocks = [Bullets([f"Said {text} and {text}"]), Picture(text, text, text)]
    assert render_sections(name, text=text) == [Section(text, blocks)]
    assert render_text(name, "said", text) == f"Said {text}"


@pytest.mark.parametrize(
    ("source", "error"), [("<p>{{ misspelt }}</p>", UndefinedError), ("Stray words", ValueError)]
)
def test_a_mistake_in_a_template_is_an_error(template, source, error):
    with pytest.raises(error):
        render_sections(template(f"<h2>Title</h2>{source}"))


def test_the_wheel_holds_every_template():
    packed = {file.path for file in WheelBuilder(str(ROOT)).recurse_included_files()}

    assert {str(path) for path in ROOT.glob("study/reports/templates/**/*.*")} < packed
