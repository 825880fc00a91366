import asyncio
import json
import shutil
from collections import Counter
from itertools import pairwise

import pytest

from study.common.errors import UserError
from study.protocol.amending import as_registered, forbidden, weights_mixed_up
from study.protocol.changes import changes, plan_changes
from study.protocol.load import open_protocol
from study.protocol.panel_schedule import study_schedule
from study.protocol.preflight import preflight
from study.protocol.resolution import resolve, resolve_with_same_arms
from study.reports.preregistration import Registration, markdown
from study.runs.manifest import SHIPPED
from tests.support.protocols import protocol_data, write_protocol
from tests.support.seeds import seeds

HOSTED = {"url": "http://127.0.0.1:9/private", "model": "m", "api_key_env": "A_KEY"}
FAR = {"name": "far", "family": "f", "use": "held-out", "endpoint": HOSTED}
BASE = {"name": "b", "run": "demo/base"}


def file(folder, first=None, **changes):
    arms = [{"name": "aardvark"} | (first or {"run": "demo/single"}), BASE]
    return open_protocol(write_protocol(folder, protocol_data(arms=arms, **changes)))


def names(plan):
    return [member.name for member in plan.panel.simulators]


def test_what_the_protocol_leaves_out_comes_from_the_first_run(tmp_path):
    def plan(**panel):
        return resolve(file(tmp_path, panel=panel)).plan

    assert (names(plan()), plan().panel_episodes) == (
        ["warm-start", "smollm2-p4g", "gpt2-p4g"],
        80,
    )
    assert (plan(episodes=50).panel_episodes, len(plan(episodes=50).personas)) == (50, 40)
    assert names(plan(simulators=[FAR])) == ["far"]
    assert plan(simulators=[FAR]).panel.simulator_decoding.max_tokens == 24
    assert names(plan(simulators=[FAR], keep_run_simulators=True)) == [*names(plan()), "far"]
    assert str(SHIPPED) not in plan().canonical()
    with pytest.raises(UserError, match="the run has a simulator so named"):
        plan(simulators=[FAR | {"name": "gpt2-p4g"}], keep_run_simulators=True)
    with pytest.raises(UserError, match="'twin' is the same model as 'far'"):
        plan(simulators=[FAR, FAR | {"name": "twin", "endpoint": HOSTED | {"dialect": "openai"}}])


def hosted(folder, ports, *versions, panel=FAR, **settings):
    """Resolve as an amendment does, for arms whose servers all call their model the same."""
    arms = [
        {"name": name, "endpoint": {"url": f"http://127.0.0.1:{port}", "model": "m", **settings}}
        for name, port in zip(("aardvark", "b"), ports, strict=True)
    ]
    data = protocol_data(arms=arms, panel={"episodes": 2, "simulators": [panel]})
    earlier = versions[-1] if versions else None
    plan = resolve(open_protocol(write_protocol(folder, data)), earlier=earlier).plan
    return as_registered(versions, plan) if versions else plan


def keys(plan):
    return [{one.key for one in study_schedule(plan) if one.policy.arm is arm} for arm in plan.arms]


def test_a_dialect_makes_other_episodes_and_a_timeout_does_not(tmp_path):
    def first(**changes):
        return keys(hosted(tmp_path, (1, 2), **changes))[0]

    assert first(panel=FAR | {"endpoint": HOSTED | {"timeout_seconds": 5}}) == first()
    assert not first(panel=FAR | {"endpoint": HOSTED | {"dialect": "openai"}}) & first()
    assert not first(dialect="openai") & first()


def test_no_change_of_address_gives_an_arm_anothers_episodes(tmp_path):
    def refusals(*plans):
        *versions, proposed = (plan.protocol for plan in plans)
        return [fault.location[1] for fault in forbidden(versions, proposed, closed=False)]

    first = hosted(tmp_path, (1, 2))
    swapped, moved, shifted = (hosted(tmp_path, to, first) for to in ((2, 1), (3, 2), (3, 1)))
    followed = hosted(tmp_path, (3, 1), first, moved)

    assert (keys(moved), refusals(first, moved)) == (keys(first), [])
    assert (keys(swapped), refusals(first, swapped)) == (keys(first)[::-1], [0, 1])
    assert refusals(first, shifted) == refusals(first, moved, followed) == [1]
    for plan in (shifted, followed):
        assert not set.intersection(*keys(plan))
    shared = hosted(tmp_path, (1, 1))
    half = hosted(tmp_path, (3, 1), shared)
    whole = hosted(tmp_path, (3, 3), shared, half)
    assert (keys(whole), refusals(shared, half, whole)) == (keys(shared), [])


def test_weights_cannot_reach_another_place_in_two_steps_or_another_arm(tmp_path):
    one, two, three = seeds(tmp_path)
    first, step, last, taken = (
        resolve(file(tmp_path, {"run": run, "other_runs": others})).plan
        for run, *others in ((one, two), (one, three), (two, three), ("demo/base",))
    )

    assert list(weights_mixed_up([first], step)) == []
    assert "mix two checkpoints'" in str(*weights_mixed_up([first, step], last))
    assert "what 'b' has had" in str(*weights_mixed_up([first], taken))


def test_a_simulators_weights_are_pinned_and_outlive_their_folder(tmp_path):
    folder = shutil.copytree(SHIPPED / "base/simulators/2", tmp_path / "adapter")
    near = FAR | {"name": "near", "weights": {"base": "gpt2", "adapter": "adapter"}}
    del near["endpoint"]
    first = resolve(file(tmp_path, panel={"simulators": [near]}))
    pinned = first.plan.panel.simulators[0].weights
    assert (pinned.adapter, len(pinned.sha256)) == (None, 64)
    assert pinned.name in [weights.name for weights in first.found.weights]
    shutil.rmtree(folder)

    later = resolve_with_same_arms(file(tmp_path, panel={"simulators": [FAR, near]}), first.plan)

    assert later.plan.panel.simulators[1].weights == pinned


@pytest.mark.parametrize(("index", "use"), [(0, "training"), (1, "selection")])
def test_a_simulator_that_a_run_has_met_is_not_held_out(tmp_path, index, use):
    met = json.loads((SHIPPED / "single/manifest.json").read_text())["panel"]["simulators"][index]
    weights = {"base": met["weights"]["base"], "revision": "another"}
    if adapter := met["weights"]["adapter"]:
        weights["adapter"] = str(SHIPPED / "single" / adapter)
    panel = {"simulators": [{"name": "s", "family": "f", "use": "held-out", "weights": weights}]}
    earlier = resolve(file(tmp_path)).plan

    for pin in (resolve, lambda amended: resolve_with_same_arms(amended, earlier)):
        with pytest.raises(
            UserError, match=rf"simulators\[1\].use: 's' is not held out.*for {use}"
        ):
            pin(file(tmp_path, panel=panel))


def preregistered(plan):
    return markdown(Registration(plan, None, None, None, 0, 0, ()))


def test_a_simulators_address_is_never_published(tmp_path):
    moved = FAR | {"endpoint": HOSTED | {"url": "http://127.0.0.1:9/private-too"}}
    versions = [[], [FAR], [moved], [FAR | {"name": "order"}], []]
    plans = [resolve(file(tmp_path, panel={"simulators": one})).plan for one in versions]

    for before, after in pairwise(plans):
        changes = plan_changes(before, after)
        published = preregistered(after) + "".join(one.for_publication for one in changes)
        assert "private" in "".join(map(str, changes))
        assert not any(secret in published for secret in ("private", "A_KEY"))
        assert not any(one.affects_analysis for one in changes)


def test_the_panel_does_not_tie_a_checkpoint_to_a_scenario(tmp_path):
    first, second, _ = seeds(tmp_path)
    pool = [{"name": name, "brief": f"You are {name}."} for name in ("rich", "poor")]
    arm = {"run": first, "other_runs": [second]}
    resolved = resolve(
        file(tmp_path, arm, scenarios=pool, panel={"episodes": 40, "simulators": [FAR]})
    )

    own = [one for one in study_schedule(resolved.plan) if one.policy.arm.name == "aardvark"]

    assert Counter(one.policy.checkpoint for one in own) == {0: 20, 1: 20}
    assert len({(one.policy.checkpoint, one.scenario.id) for one in own}) == 4
    stored = {weights.name for weights in resolved.found.weights}
    assert len(stored & set(resolved.plan.local_models)) == 3
    for checkpoint in resolved.plan.arms[0].checkpoints:
        assert checkpoint.weights.sha256 in preregistered(resolved.plan)


@pytest.mark.parametrize(
    ("other", "message"),
    [("demo/verbalized", "has the condition verbalized"), ("demo/single", "has the same weights")],
)
def test_other_runs_are_other_seeds_of_one_condition(tmp_path, other, message):
    with pytest.raises(UserError, match=rf"arms\[1\].other_runs: .*{message}"):
        resolve(file(tmp_path, {"run": "demo/single", "other_runs": [other]}))


def test_the_preflight_asks_each_checkpoint(tmp_path, stand_in):
    first, *others = seeds(tmp_path)
    endpoint = {"url": stand_in.url, "model": "m"}
    plan = resolve(file(tmp_path, {"run": first, "other_runs": others, "endpoint": endpoint})).plan

    checked = asyncio.run(preflight(plan, stand_in.url)).arms[0]
    assert [one.reported_model for one in checked.checkpoints] == ["m", "m-2", "m-3"]

    stand_in.twins = {"m-3": "m"}
    with pytest.raises(UserError, match=r"\(checkpoint 1\) and 'aardvark' \(checkpoint 3\) should"):
        asyncio.run(preflight(plan, stand_in.url))


def test_a_steer_may_have_the_name_of_a_questions_key():
    [change] = changes({}, {"steer": {"points": "3", "reversed": "no"}})

    assert change.after == "points: 3, reversed: no"
