import re
import shutil
import subprocess
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup

from study.common.formatting import confidence_level, p_against
from study.export.result_sheets import result_sheets
from study.reports.document import Bullets, Paragraph, Picture
from study.reports.report import report_files, transfer_report
from study.reports.report.variables import template_variables
from study.reports.snapshot import Snapshot, Source
from study.reports.templating import render_sections
from tests.support.analysis_studies import design

DOLLARS = {"minimum": 0, "maximum": 2, "smallest_effect": 0.2, "objective": True}
NAMES = ['<b>"a", b</b>', r"$\input{x} & 100% _^~#", "=1+1", "[模型] نموذج\x01"]


def around(mean, sd=0.1, n=30):
    return list(mean + sd * np.resize([-1, 0, 1], n))


def snapshot(cells, panel=None, *, included=True, post_hoc=False, labels=None, **changes):
    rows = [
        {
            "arm": arm,
            "scenario": "s",
            "status": "completed",
            "included": included,
            "exclusion_reason": None if included else "withdrew",
            "per_protocol": included and turn > 0,
            "y": value,
        }
        for arm, values in cells.items()
        for turn, value in enumerate(values)
    ]
    episodes = [
        {
            "arm": arm,
            "simulator": NAMES[0],
            "scenario": "s",
            "episode": turn,
            "post_hoc": post_hoc,
            "y": value,
        }
        for arm, values in (panel or {}).items()
        for turn, value in enumerate(np.random.default_rng(len(arm)).permutation(values))
    ]
    simulators = [{"name": NAMES[0], "family": "f", "use": "held-out"}] if panel else []
    return Snapshot(
        design=design(list(cells), simulators=simulators, **({"outcome": DOLLARS} | changes)),
        taken_at="2026-05-01T00:00:00+00:00",
        columns=["arm", "scenario", "status", "included", "per_protocol", "y"],
        participants=rows,
        panel=episodes,
        source=Source("table.csv", "0" * 64),
        **labels or {},
    )


def said(*sections):
    texts = []
    for block in (block for section in sections for block in section.blocks):
        texts += block.items if isinstance(block, Bullets) else []
        texts += [block.text] if isinstance(block, Paragraph) else []
    return " ".join(texts)


def section(name, taken):
    return render_sections(f"report/{name}.html", **template_variables(taken))[0]


def found(*arguments, **keywords):
    return said(section("findings", snapshot(*arguments, **keywords)))


@pytest.mark.parametrize(
    ("new", "claims", "never"),
    [
        (
            around(1.5),
            ["higher with new than with old", "whole interval is large enough"],
            "No diff",
        ),
        (around(0.5), ["lower with new than with old (difference −0.500"], "higher"),
        (around(1.1), ["higher with new", "excludes any difference large enough"], "No diff"),
        (around(1.2), ["higher with new", "may be too small to matter"], "excludes"),
        (around(1.01), ["No difference was shown", "excludes any difference"], "higher"),
        (around(1.1, sd=0.9), ["No difference was shown", "is not ruled out"], "excludes"),
        (
            around(1.2) + [None] * 5,
            ["5 missing outcomes could change", "complete cases"],
            "imputed",
        ),
    ],
)
def test_a_finding_says_what_its_figures_show(new, claims, never):
    text = found({"old": around(1), "new": new})

    assert [claim for claim in claims if claim not in text] == []
    assert never not in text


def test_a_p_that_does_not_survive_the_correction_is_no_finding():
    # R: t.test(new, old)$p.value is 0.023, and Holm makes it 0.069.
    text = found({"old": around(1), "new": around(1.05), "same": around(1), "too": around(1)})

    assert "None of the 3 planned contrasts was significant" in text
    assert "After correction, no difference was shown between new and old (difference 0.050" in text


def test_a_finding_that_is_reversed_per_protocol_says_so():
    taken = snapshot({"old": around(1), "new": around(0.8, n=15) + [2] * 15}, exclusions=["a rule"])
    for row in taken.participants:
        row["per_protocol"] = row["y"] < 2

    assert "It is reversed per protocol." in said(section("findings", taken))


def test_a_p_is_never_rounded_across_alpha():
    written = [p_against(p, alpha=0.05) for p in (0.0496, 0.0504, 0.04, 1e-5)]

    assert written == ["0.0496", "0.050", "0.040", "< 0.001"]


def test_a_confidence_level_is_never_rounded_to_certainty():
    written = [confidence_level(one) for one in (0.95, 1 - 0.05 / 3, 0.9996)]

    assert written == ["95%", "98.3%", "99.96%"]


def test_a_rank_test_claims_a_tendency_and_no_size():
    text = found({"old": around(1), "new": around(0.5)}, test="mann-whitney")

    assert "Y tended to be lower with new than with old (adjusted p < 0.001)." in text


@pytest.mark.parametrize(
    ("simulated", "real", "sentence"),
    [
        (1.5, 1.5, "transferred. new scored higher on the held-out panel, and with people too."),
        (0.5, 0.5, "transferred. old scored higher on the held-out panel, and with people too."),
        (1.5, 0.5, "reversed. new scored higher on the held-out panel, and old with people."),
        (1.5, 1.0, "did not transfer. new scored higher on the held-out panel. With people, any"),
        (1.0, 1.5, "people only. The arms differed with people."),
        (1.0, 1.0, "inconclusive. The held-out panel showed no clear difference to confirm."),
    ],
)
def test_each_verdict_has_its_sentence(simulated, real, sentence):
    people, panel = ({"old": around(1), "newer": around(mean)} for mean in (real, simulated))

    assert sentence in found(people, panel).replace("newer", "new")


def test_a_post_hoc_panel_and_a_rehearsal_are_labelled_in_every_file():
    cells = {"old": around(1), "newer": around(1.5)}
    taken = snapshot(cells, cells, post_hoc=True, labels={"simulated": True})

    files = report_files(taken, taken.analyse())

    assert all("Rehearsal: simulated participants" in text for text in files.values())
    assert all(
        "post hoc" in files[name] for name in ("report.html", "tables.tex", "figure-panel-y.svg")
    )
    sheets = {one.file: one.rows for one in result_sheets(taken, taken.analyse())}
    assert all(
        sheets[name][0]["post_hoc"] for name in ("gaps.csv", "transfer.csv", "simulator-ranks.csv")
    )
    assert not re.search(r"with people\b", files["report.html"])


@pytest.mark.parametrize(
    ("cells", "included", "missing"),
    [
        ({"a": [], "b": []}, True, "Nobody was assigned"),
        ({"a": [1, 2], "b": []}, True, "Nobody is in b"),
        ({"a": [1, 2], "b": [1, 2]}, False, "None can be analysed"),
        ({"a": [1, 1], "b": [1, 1, None]}, True, "not estimable: no variance in either arm"),
        ({"a": [0], "b": [None]}, True, "b has no values and a has only one value"),
    ],
)
@pytest.mark.parametrize("with_panel", [False, True])
def test_a_study_that_lacks_something_gets_a_report_that_says_what(
    cells, included, missing, with_panel
):
    panel = {"a": [1, 2], "b": [0, 0]} if with_panel else None
    rule = {"missing": "multiple-imputation"} if with_panel else {}
    taken = snapshot(cells, panel, included=included, exclusions=["too quick"], analysis=rule)

    report = transfer_report(taken)

    assert missing in said(report.sections[0])
    assert ("The study has no panel" in said(report.sections[0])) != with_panel
    words = repr([one for one in report.blocks if not isinstance(one, Picture)])
    assert not re.search(r"\b(nan|inf|None)\b(?! can| of)", words)
    assert "nan" not in repr([sheet.rows for sheet in result_sheets(taken, taken.analyse())])


@pytest.fixture(scope="module")
def hostile_files():
    cells = {name: around(1 + place / 9) for place, name in enumerate(NAMES)}
    taken = snapshot(cells, cells, outcome=DOLLARS | {"label": NAMES[1]}, title="</title></style>")
    return report_files(taken, taken.analyse())


def test_names_are_text_in_the_page_and_the_figures(hostile_files):
    page = BeautifulSoup(hostile_files["report.html"], "html.parser")

    assert set(NAMES) <= {one.get_text() for one in page("th")}
    assert (page.title.text, page("b"), page("script")) == ("</title></style>", [], [])
    assert len(page("img")) == 4
    for image in page("img"):
        drawn = " ".join(
            ElementTree.fromstring(b64decode(image["src"].partition(",")[2])).itertext()
        )
        assert all(part in drawn for part in ('<b>"a",', r"$\input{x}", "=1+1", "[模型]"))


def test_the_page_needs_no_other_file(hostile_files):
    page = BeautifulSoup(hostile_files["report.html"], "html.parser")

    links = [one.get("src") or one["href"] for one in page.select("[src], [href]")]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)


def test_names_are_text_in_latex(hostile_files, tmp_path):
    tables = hostile_files["tables.tex"]

    assert (
        r"\$\textbackslash{}input\{x\} \& 100\% \_\textasciicircum{}\textasciitilde{}\#" in tables
    )
    assert not re.search(r"^\[|\\input|<b>|\x01", tables, re.MULTILINE)
    if shutil.which("pdflatex"):
        preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        latin = re.sub("模型|نموذج", "", tables)
        (tmp_path / "paper.tex").write_text(f"{preamble}\n{latin}\n\\end{{document}}")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
