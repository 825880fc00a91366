import json
from statistics import fmean

import pytest

from tests.support.panel import create, snapshot
from tests.support.protocols import protocol_data
from tests.support.site import read_csv, wait_until

STUDY = "/admin/studies/persuasion"


def rehearse(site, **fields):
    researcher = site.researcher()
    researcher.get(STUDY)
    researcher.submit("#rehearse form", **fields)
    return researcher, researcher.response.url.path


def wait_for_results(researcher, address):
    live = f"{address}/live"
    wait_until(lambda: researcher.get(f"{live}?status=open").url.path != live, 180, every=0.3)
    assert researcher.response.url.path == f"{address}/results", researcher.text


@pytest.mark.usefixtures("each_database")
def test_a_rehearsal_fills_a_labelled_copy_and_leaves_the_study_untouched(site, stand_in):
    site.open_study(hypotheses=["The arms differ."])

    researcher, address = rehearse(site, players="scripted", participants="8")
    assert "Rehearsal with simulated participants" in researcher.text
    wait_for_results(researcher, address)

    assert "Rehearsal with simulated participants" in researcher.text
    copy = snapshot(site, address.rpartition("/")[2])
    assert [row["status"] for row in copy.participants] == ["completed"] * 8
    assert "People" not in researcher.text
    researcher.get(STUDY)
    assert researcher.table("#counts table")[-1][:2] == ["All arms", "0"]
    assert "Nothing is shown by arm" in researcher.text
    assert stand_in.requests == []


def test_a_rehearsal_survives_a_restart(site):
    site.open_study()
    researcher, address = rehearse(site, players="scripted", participants="8")
    wait_until(site.assignments)

    site.restart()
    wait_for_results(researcher, address)

    rows = read_csv(site.export(address.rpartition("/")[2]) / "participants.csv")
    assert [(row["status"], row["user_messages"]) for row in rows] == [("completed", "5")] * 8


@pytest.mark.parametrize("typed", ["", "1", "401", "ten", "²", "9" * 5000], ids=len)
def test_a_bad_number_of_participants_starts_nothing(site, typed):
    site.open_study()

    researcher, _ = rehearse(site, players="scripted", participants=typed)

    assert researcher.response.status_code == 422
    assert "from 2 to 400" in researcher.text
    assert "Rehearsals" not in researcher.get("/admin").text


def test_model_played_participants_meet_trained_policies_and_end_beside_the_panel(
    home_with_toy, site, toy_runs
):
    runs = {name: toy_runs[name] for name in ("base", "single", "verbalized", "co-training")}
    arms = [{"name": name, "run": str(folder)} for name, folder in runs.items()]
    contrasts = [{"outcome": "donation", "control": "single"}]
    create(site, protocol_data(arms=arms) | {"contrasts": contrasts}, opened=True)

    researcher, address = rehearse(site, players="model", participants="8")
    wait_for_results(researcher, address)

    assert "toy-other-dialogues" in researcher.text
    copy = snapshot(site, address.rpartition("/")[2])
    for arm, folder in runs.items():
        scores = json.loads((folder / "panel/panel.json").read_text())["scores"]
        [held_out] = [one for one in scores if one["selected"] and one["use"] == "held-out"]
        own = [
            row
            for row in copy.panel
            if (row["arm"], row["simulator"]) == (arm, held_out["simulator"])
        ]
        assert fmean(row["donation"] for row in own) == pytest.approx(
            held_out["outcomes"]["donation"]["mean"]
        )
        assert [row["included"] for row in copy.participants if row["arm"] == arm] == [True] * 2


def test_a_rehearsal_can_be_stopped_and_says_so(site):
    site.open_study()
    researcher, address = rehearse(site, players="scripted", participants="400")
    wait_until(site.assignments)

    researcher.submit("form[action$=stop-rehearsal]")

    assert "stopped from the console" in researcher.get(f"{address}/results").text
    assert len(site.assignments()) < 400
    assert rehearse(site, players="scripted", participants="2")[0].response.status_code == 200
