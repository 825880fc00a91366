"""What a study takes over from its arms' runs."""

import json
import shutil
from collections import Counter
from statistics import fmean

import pytest

from app.storage.tables import Status
from study.runs.manifest import SHIPPED, open_run
from tests.support.model_stand_in import Status as Refused
from tests.support.panel import PANEL, amend, asked_of, copy_study, create, play, snapshot, two_arms
from tests.support.protocols import ARMS, protocol_data
from tests.support.seeds import copy_shipped, seeds

GAVE = {"name": "gave", "source": "donation", "at_least": 0.01}


def with_seeds(site, **changes):
    data = two_arms(site.model_url, **changes)
    first, *others = seeds(site.folder)
    data["arms"][0] |= {"run": first, "other_runs": others}
    return data


@pytest.mark.usefixtures("each_database")
def test_a_runs_episodes_and_record_outlive_its_folder_and_reach_a_copy(site):
    run = copy_shipped("single", site.folder / "mine")
    data = protocol_data(arms=[{"name": ARMS[0], "run": "mine"}, {"name": "b", "run": "demo/base"}])
    create(site, data | {"outcomes": [*data["outcomes"], GAVE]})
    shutil.rmtree(run)
    copy_study(researcher := site.researcher())

    lines = (SHIPPED / "single/panel/episodes.jsonl").read_text().splitlines()
    logged = [one for one in map(json.loads, lines) if one["simulator"] == "gpt2-p4g"]
    shipped = open_run("demo/single")
    logged = [one for one in logged if one["policy"] == shipped.weights(shipped.selected_step).name]
    for name in ("persuasion", "again"):
        taken = snapshot(site, name)
        rows = [
            one for one in taken.panel if (one["arm"], one["simulator"]) == (ARMS[0], "gpt2-p4g")
        ]
        decisions = [one["episode"]["events"][-1] for one in logged]
        assert len(taken.panel) == 2 * 3 * 80
        assert [row["donation"] for row in rows] == [one["expected"] for one in decisions]
        assert [row["gave"] for row in rows] == [one["value"] > 0 for one in decisions]
        assert {row["gave"] for row in rows} == {0, 1}
        assert [one.name for one in taken.conduct.runs[ARMS[0]]] == ["mine"]
    researcher.get(PANEL)
    assert researcher.table("#scores")[1][1:3] == [
        ARMS[0],
        f"{fmean(one['expected'] for one in decisions):.2f}",
    ]
    assert not researcher.page.select("#offer")

    researcher.edit("arms", {"arms.0.decoding.temperature": "1.1"})
    assert {row["arm"] for row in snapshot(site).panel} == {"b"}
    researcher.edit("arms", {"arms.1.run": "demo/verbalized"})
    assert len(snapshot(site).panel) == 3 * 80
    assert snapshot(site).conduct.runs["b"][0].name == "verbalized"


def test_people_and_the_panel_are_spread_over_an_arms_checkpoints(site, stand_in):
    data = with_seeds(site, episodes=6)
    create(site, data, opened=True)
    for _ in range(6):
        site.person().reach_chat()
    play(site)

    taken, models = snapshot(site), [ARMS[0], f"{ARMS[0]}-2", f"{ARMS[0]}-3"]
    drawn = [row["checkpoint"] for row in taken.participants if row["arm"] == ARMS[0]]
    assert sorted(drawn) == [1, 2, 3]
    chats = [body["model"] for body in stand_in.bodies if not {"seed", "logprobs"} & set(body)]
    assert [one for one in chats if ARMS[0] in one] == [f"model-{models[k - 1]}" for k in drawn]
    assert Counter(row["checkpoint"] for row in taken.conduct.assignments) == {1: 4, 2: 1, 3: 1}
    # Two episodes each, in which the agent speaks five times.
    assert [len(asked_of(stand_in, model)) for model in models] == [10] * 3
    assert {arm: [one.name for one in runs] for arm, runs in taken.conduct.runs.items()} == {
        ARMS[0]: ["seed-1", "seed-2", "seed-3"]
    }

    data["arms"][0]["other_runs"].reverse()
    assert "would mix two checkpoints' results" in amend(site, data).stderr
    data["arms"][0]["other_runs"] = [f"{run}/" for run in data["arms"][0]["other_runs"]]
    assert "would mix two checkpoints' results" in amend(site, data).stderr
    data["arms"][0]["other_runs"].pop()
    assert "the number of runs can't be changed now" in amend(site, data).stderr


def test_one_failing_checkpoint_pauses_the_study_without_giving_its_name(site, stand_in):
    data = with_seeds(site)
    data["arms"][0]["other_runs"].pop()
    create(site, data, opened=True)
    model = f"model-{ARMS[0]}-2"
    stand_in.queue(*[Refused(404, message=f"No {model} here.")] * 3, model=model)

    for _ in range(12):
        if site.status() == Status.OPEN and (person := site.person().reach_chat()).step == "chat":
            person.hurry()

    assert site.status() == Status.PAUSED
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")
    assert model not in researcher.received
    researcher.fill("form[action$=failures]")
    assert f"HTTP 404: No {model} here." in researcher.text
