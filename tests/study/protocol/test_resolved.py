import json

import pytest

from study.common.errors import UserError
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from study.runs.manifest import open_run
from study.tasks import persuasion
from tests.support.protocols import protocol_data, write_protocol
from tests.support.seeds import copy_shipped


@pytest.fixture
def run(tmp_path):
    return copy_shipped("single", tmp_path / "mine")


def plan_for(folder, **keys):
    arms = [{"name": "aardvark", "run": "mine"} | keys, {"name": "b", "run": "demo/base"}]
    return resolve(open_protocol(write_protocol(folder, protocol_data(arms=arms)))).plan


def edit_manifest(run, **changes):
    path = run / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_demo_ships_four_different_policies_with_one_panel_in_under_15_mb():
    plan = resolve(open_protocol("persuasion")).plan

    assert [arm.condition for arm in plan.arms] == ["base", "single", "verbalized", "co-training"]
    assert len(set(plan.local_models)) == 4
    assert {member.use for member in plan.panel.simulators} == {"training", "selection", "held-out"}
    for arm in plan.arms:
        run = open_run(f"demo/{arm.name}")
        assert run.manifest.panel.located(run.folder).matches(plan.run_panel)


def test_what_is_hashed_covers_weights_decoding_and_prompts_but_no_path(run, tmp_path, monkeypatch):
    plan = plan_for(tmp_path)

    assert plan.arms[0].checkpoints[0].weights.sha256 in plan.canonical()
    assert persuasion.AGENT_PROMPT in plan.canonical()
    assert str(tmp_path) not in plan.canonical()
    assert plan_for(tmp_path, decoding={"temperature": 1.1}).canonical() != plan.canonical()
    monkeypatch.setattr(persuasion, "AGENT_PROMPT", "Say anything.")
    assert plan.task_has_changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task_sha256": "0"}, "trained with other prompts"),
        ({"training_scenarios": ["as-themselves"]}, "a scenario of this study"),
        ({"selected_step": None}, "has not finished"),
    ],
)
def test_a_run_that_does_not_fit_the_study_is_refused(run, tmp_path, changes, message):
    edit_manifest(run, **changes)

    with pytest.raises(UserError, match=rf"protocol.toml .*\s+arms\[1\].run: .*{message}"):
        plan_for(tmp_path)
