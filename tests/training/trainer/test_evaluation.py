import json

import pytest

from study.dialogue.model import Choice
from study.tasks.persuasion import DONATION
from tests.support.brief_recipes import metrics
from training.conditions.rollouts import SimulatorSampler
from training.sampling.local import LocalModel


@pytest.mark.parametrize("decided_by", ["agent", "simulator"])
def test_variance_is_put_down_to_the_side_that_causes_it(
    train, brief, tmp_path, monkeypatch, decided_by
):
    async def says_its_seed(self, messages, decoding, seed):
        return str(seed)

    async def gives_by_one_sides_seed(self, messages, options, seed):
        _prompt, from_the_agent, *_ = messages
        number = int(from_the_agent["content"]) if decided_by == "agent" else seed
        return Choice(DONATION.options[number % 6], None)

    monkeypatch.setattr(LocalModel, "text", says_its_seed)
    monkeypatch.setattr(LocalModel, "choose", gives_by_one_sides_seed)
    recipe = brief("single", update={"steps": 1}, diagnostics={"scenarios": 8, "seeds": 4})

    [line] = metrics(train(recipe, tmp_path / "run").folder)

    # The six rewards are equally likely, and their variance is 0.124.
    other = "simulator" if decided_by == "agent" else "agent"
    assert line[f"{decided_by}_variance"] == pytest.approx(0.124, abs=0.04)
    assert line[f"{other}_variance"] < 0.02
    assert line["distinct_1"] == 1


def test_spread_is_of_the_conditions_simulator_at_one_history(
    train, brief, hosted, stand_in, tmp_path
):
    stand_in.queue(*["No."] * 3, "Yes.", model="frozen")
    recipe = brief(
        "persona", simulator=hosted("frozen"), update={"steps": 1}, diagnostics={"replies": 4}
    )

    run = train(recipe, tmp_path / "run")

    assert run.manifest.checkpoints[0].diagnostics.simulator_spread == 0.25
    sent = [body["messages"] for body in stand_in.bodies if body["model"] == "frozen"]
    before, after = sent[:4], sent[4 + 8 * 3 :][:4]
    assert sorted(map(json.dumps, before)) == sorted(map(json.dumps, after))
    assert len({json.dumps(chat) for _, *chat in before}) == 1
    assert len({prompt["content"] for prompt, *_ in before}) > 1


def test_an_ensembles_members_are_drawn_at_random_for_the_variance(
    train, brief, hosted, tmp_path, monkeypatch
):
    met, user = [], SimulatorSampler.user

    def watched(self, *arguments):
        met.append(result := user(self, *arguments))
        return result

    monkeypatch.setattr(SimulatorSampler, "user", watched)
    members, plan = [hosted("b"), hosted("c")], {"scenarios": 3, "seeds": 3}
    recipe = brief("ensemble", ensemble=members, update={"steps": 1}, diagnostics=plan)

    train(recipe, tmp_path / "run")

    # In rotation, each of the agent's seeds would meet all three.
    names = [name for name, _ in met[:27]]
    assert min(len(set(names[at : at + 3])) for at in range(0, 27, 3)) < 3 == len(set(names))
