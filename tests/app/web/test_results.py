import json
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from app.storage.tables import Status
from tests.support.protocols import ARMS
from tests.support.site import UNDERSTOOD

RESULTS = "/admin/studies/persuasion/results"
# R: t.test(c(1, 1.5, 2), c(0, 0.5, 0.25)) gives t = 3.873, df = 2.9412, p = 0.03156,
# and the interval 0.2111 to 2.2889.
GIFTS = {"aardvark": ["0", "0.5", "0.25"], "barnacle": ["1", "1.5", "2"]}


def captioned(visitor, words):
    return visitor.table(f'table:has(caption:-soup-contains("{words}"))')


def two_arms(site, names=tuple(GIFTS)):
    arms = [{"name": name, "endpoint": {"url": site.model_url, "model": "m"}} for name in names]
    contrasts = [
        {"outcome": outcome, "control": names[0]} for outcome in ("donation", "naturalness")
    ]
    site.open_study(arms=arms, contrasts=contrasts)


def give(site, gifts):
    left = {arm: list(amounts) for arm, amounts in gifts.items()}
    for _ in range(sum(map(len, gifts.values()))):
        person = site.person().reach_chat()
        person.hurry(amount=left[site.assignments()[-1][2]].pop())


@pytest.mark.usefixtures("each_database")
def test_an_open_study_shows_totals_and_no_outcomes(site):
    site.open_study()
    site.person().reach_chat().finish(amount="1.37")
    for _ in range(3):
        site.person().reach_chat()
    researcher = site.researcher()

    researcher.get("/admin/studies/persuasion")
    counts = researcher.table("#counts table")
    researcher.get("/admin/studies/persuasion/live")
    researcher.get(RESULTS)

    assert [row[:4] for row in counts[1:]] == [["All arms", "4", "1", "3"]]
    assert "masked until the data are locked" in researcher.text
    assert not any(secret in researcher.received for secret in (*ARMS, "1.37"))


def test_unblinding_needs_a_reason_and_stays_on_record(site):
    site.open_study()
    researcher = site.researcher()
    researcher.get(RESULTS)

    assert researcher.submit(reason=" ").status_code == 422
    researcher.submit(reason="A safety <review> for jo@example.org")
    site.move(Status.CLOSED)
    researcher.get(RESULTS)

    assert "Unblinded early" in researcher.text
    assert "A safety <review> for [email]" in researcher.text
    assert "not estimable" in researcher.text
    assert len(json.loads((site.export() / "manifest.json").read_text())["unblinded_early"]) == 1


def test_results_are_arm_minus_control_and_a_constant_outcome_says_why_not(site):
    two_arms(site)
    give(site, GIFTS)
    site.move(Status.CLOSED)
    researcher = site.researcher()

    researcher.get(RESULTS)

    assert captioned(researcher, "Observed means")[1][2].startswith("1.50 [0.26, 2.00]")
    assert captioned(researcher, "Planned contrasts on Donation ($)")[1] == [
        "barnacle − aardvark",
        "1.25 [0.21, 2.29]",
        "0.032",
        "0.032",
        # Two of the 20 ways to split six people are as extreme.
        "0.100",
        "t = 3.87 Welch, df 2.9",
        "2.53",
        "3, 3 intention to treat",
    ]
    assert "not estimable" in captioned(researcher, "Planned contrasts on Naturalness")[1][1]
    assert "was higher with barnacle" not in researcher.text
    assert "6 finished, short of the registered 160" in researcher.text
    assert "locked locally" in researcher.text
    assert "The study has no panel" in researcher.text
    assert "Unblinded" not in researcher.text
    assert "imulated participants" not in researcher.text


def test_arm_names_are_text_in_the_page_and_the_figure(site):
    names = ("<b>x</b>", r"$\broken{$ 模型")
    two_arms(site, names)
    site.move(Status.CLOSED)
    researcher = site.researcher()

    researcher.get(RESULTS)

    assert captioned(researcher, "Observed means")[0][1:] == list(names)
    assert b"<b>" not in b64decode(researcher.page.img["src"].partition(",")[2])


def test_the_flow_accounts_for_everyone_and_the_report_downloads_once_unmasked(site):
    two_arms(site)
    site.person().submit(consent="I do not agree")
    site.person()
    people = [site.person().reach_chat() for _ in range(4)]
    people[0].finish()
    people[1].hurry(attention="7")
    people[2].post(f"{people[2].here}/withdraw")
    researcher = site.researcher()

    assert "masked until" in researcher.get("/admin/studies/persuasion/report.html").text
    site.lock()
    response = researcher.get("/admin/studies/persuasion/report.html")

    assert "attachment" in response.headers["content-disposition"]
    totals = {
        row[0]: sum(int(cell.split()[0]) for cell in row[1:])
        for row in captioned(researcher, "Attrition")[1:]
    }
    assert totals == {
        "Assigned": 4,
        "Completed": 1,
        "Stopped the chat early": 1,
        "Withdrew": 1,
        "Still in progress": 1,
        "In the analysis": 2,
        "Missing Donation ($)": 2,
        "Missing Naturalness": 2,
        "Broke the rule: attention failures above 0": 1,
        "Per protocol": 1,
    }
    figures = (b64decode(one["src"].partition(",")[2]) for one in researcher.page("img"))
    flow = next(svg for svg in figures if b"Randomised" in svg)
    words = " ".join(" ".join(ElementTree.fromstring(flow).itertext()).split())
    assert "Opened the study 6 Randomised 4 Not randomised 2" in words
    assert "Did not consent 1" in words


def test_a_scale_and_a_covariate_reach_the_report(site):
    scale = {"name": "warmth", "items": ["empathy", "manipulated"]}
    site.open_study(
        questionnaire=[
            {"name": "age", "kind": "number", "prompt": "Age?", "minimum": 18, "maximum": 99}
        ],
        scales=[scale],
        outcomes=[{"name": "warmth", "primary": True}],
        contrasts=[{"outcome": "warmth", "control": ARMS[0], "test": "ols"}],
        analysis={"covariates": ["age"], "missing": "multiple-imputation"},
    )
    for age, empathy, manipulated in (("20", "3", "5"), ("40", "7", "1")):
        person = site.person().consent()
        person.submit(**UNDERSTOOD)
        person.submit(age=age)
        person.read_reply().hurry(empathy=empathy, manipulated=manipulated)
    site.move(Status.CLOSED)
    researcher = site.researcher()

    researcher.get(RESULTS)

    assert [row["warmth"] for row in site.rows()] == ["3.0", "7.0"]
    assert captioned(researcher, "Reliability")[1] == ["Warmth", "2", "2", "1.00 [1.00, 1.00]"]
    assert {"20.0 (–)", "40.0 (–)"} < set(captioned(researcher, "The sample")[1])


def test_a_study_that_is_unblinded_before_its_lock_says_that_its_figures_can_change(site):
    site.open_study()
    person, researcher = site.person().reach_chat(), site.researcher()
    site.move(Status.CLOSED)
    researcher.get(RESULTS)

    assert "not locked yet, so these figures may change" in researcher.submit(reason="To see.").text
    person.finish()
    assert "may change" not in researcher.get(RESULTS).text
