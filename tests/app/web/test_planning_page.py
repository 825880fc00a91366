import subprocess
import sys

from tests.support.protocols import ARMS
from tests.support.site import Visitor

PAGE = "/admin/studies/persuasion/planning"
BARE = {
    "outcomes": [{"name": "donation", "primary": True}],
    "contrasts": [{"outcome": "donation", "control": ARMS[0]}],
    "payment": {"reward": 1, "minutes": 10, "decision": "bonus"},
}


def value(researcher, name):
    return researcher.page.select_one(f"[name='{name}']")["value"]


# One test, since each site starts a child process that has to load SciPy.
def test_a_researcher_explores_a_study_that_assumes_nothing(site):
    site.open_study(**BARE)
    researcher = site.researcher()

    researcher.get(PAGE)
    own = researcher.text
    assert "The power is not known yet for Donation ($)." in own
    assert researcher.table("#power table")[1][3:] == ["not given", "d = 0.74", "not known"]
    # 160 × (1 + 2) × 1.333
    assert "Total, academic account $639.84" in own
    assert "$6.00 an hour, which is below Prolific's minimum of $8.00" in own

    researcher.get(f"{PAGE}?attrition=0.1&donation-smallest_effect=0.15&donation-expected_sd=0,6")
    assert "what-if figures" in researcher.text
    # The R calls are in tests/study/reports/test_planning.py.
    assert researcher.table("#power table")[1][1:] == [
        "9% α = 0.05 / 3",
        "18% α = 0.05",
        "0.15 d = 0.25",
        "0.47 d = 0.78",
        "1,500",
    ]
    assert value(researcher, "donation-expected_sd") == "0,6"

    researcher.get(f"{PAGE}?target=100,000&donation-smallest_effect=1&donation-expected_sd=1")
    assert "The sample is large enough" in researcher.text
    assert "Rewards $100,000.00" in researcher.text

    assert researcher.get(f"{PAGE}?target=200&power=<80>").status_code == 422
    assert "such as 0.8 for 80%" in researcher.page.select_one("#f-power-error").get_text()
    assert (value(researcher, "target"), value(researcher, "power")) == ("200", "<80>")
    assert "A target of 160," in researcher.text

    researcher.get(PAGE)
    assert researcher.text == own


def test_the_page_needs_a_sign_in_and_a_study(site):
    assert site.researcher().get(PAGE).status_code == 404
    site.open_study()
    assert Visitor(site).get(PAGE).url.path == "/admin/sign-in"


def test_the_web_process_loads_no_heavy_library_for_planning():
    code = (
        "import sys, app.web.console.planning, study.reports.preregistration;"
        "print(*{'scipy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
