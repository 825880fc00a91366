import json

from app.storage.tables import Status
from tests.support import receipt_runs
from tests.support.cli import sim2human
from tests.support.closed_study import take_part
from tests.support.protocols import protocol_data
from tests.support.transcripts import a_fit, planted

HERE = "/admin/studies/persuasion"


def pages(fitting):
    return protocol_data()["pages"] | {"fitting": fitting}


def counts(researcher):
    researcher.get(f"{HERE}/simulators")
    return [int(one.contents[0]) for one in researcher.page.select("#offer .figures dd")]


def test_only_those_who_agreed_and_stayed_are_used(site):
    site.open_study(pages=pages("asked"))
    people = {
        text: take_part(site, text, **consent)
        for text, consent in {
            "Agreed.": {"fitting": "Yes"},
            "Refused.": {"fitting": "No"},
            "Skipped.": {},
            "Withdrew.": {"fitting": "Yes"},
            "": {"fitting": "Yes"},
        }.items()
    }
    people["Withdrew."].post(f"{people['Withdrew.'].here}/withdraw")
    researcher = site.researcher()
    assert researcher.get(f"{HERE}/simulators").status_code == 409
    early = sim2human("simulator", "states", "study:persuasion", "--control", "dynamic")
    assert "are not locked" in early.stderr
    site.move(Status.CLOSED)

    assert counts(researcher) == [1, 2, 1, 1]
    assert "needs ten usable chats, and this study has 1" in researcher.text
    lines = map(json.loads, (site.export() / "transcripts.jsonl").read_text().splitlines())
    assert [line["may_fit"] for line in lines] == [True, False, False, False, True]


def test_an_amendment_does_not_widen_a_consent_that_was_given(site):
    site.open_study(pages=pages("no"))
    researcher, early = site.researcher(), site.person()
    early.submit(consent="I agree to take part", fitting="Yes")

    researcher.edit("pages", {"pages.fitting": "stated"})
    researcher.amend()
    early.understand().read_reply().chat("Before.").hurry()
    late = take_part(site, "After.")
    site.move(Status.CLOSED)

    assert ["imitate participants" in one.received for one in (early, late)] == [False, True]
    assert counts(researcher) == [1, 1, 0, 0]


def test_a_simulator_fitted_to_a_study_may_join_another_studys_panel_but_not_its_own(
    site, tmp_path
):
    site.open_study()
    site.draft_study(name="next")
    site.move(Status.CLOSED)
    seed_sha256 = json.loads((site.export() / "registration.json").read_text())["seed_sha256"]
    fit = a_fit(source={"studies": [{"name": "persuasion", "seed_sha256": seed_sha256}]})
    weights, researcher = planted(tmp_path / "fitted", fit), site.researcher()

    def seat(study, steer="mood = negative"):
        researcher.get(f"/admin/studies/{study}/protocol/panel")
        researcher.fill("#section", {"do": "add"})
        boxes = {"name": "ours", "family": "f", "kind": "weights", "steer": steer}
        boxes |= {f"weights.{key}": value for key, value in weights.items()}
        researcher.fill(
            "#section", {f"panel.simulators.0.{key}": one for key, one in boxes.items()}
        )
        return researcher.text

    assert "was fitted to this study's own participants" in seat("persuasion")
    assert "There is no mood 'cross'" in seat("next", "mood = cross")
    seat("next")
    assert site.protocol("next").panel.simulators[0].steer == {"mood": "negative"}

    run = receipt_runs.planted(
        tmp_path / "run", {f"{receipt_runs.HELD_OUT}.weights.fit": fit.model_dump()}
    )
    for study, warns in (("persuasion", True), ("next", False)):
        result = sim2human("receipt", run, "--study", study, "--out", tmp_path / study)
        assert ("(fitted_to_this_study)" in result.stdout) == warns
