import asyncio
import json

import pytest

from study.common.errors import UserError
from study.common.progress import quiet
from study.dialogue.client import Connections, Retries
from study.dialogue.model import Decoding
from study.runs import panel as panel_module
from study.runs.manifest import open_run
from study.runs.panel import Policy, line_up, score_on_panel
from study.simulators.members import Member, Panel
from study.simulators.scores import read_scores
from study.simulators.weights import Weights
from study.tasks.persuasion import Persuasion
from tests.support.model_stand_in import Status

REQUESTS_AN_EPISODE = 5 + 5 + 1


@pytest.fixture
def score(stand_in, tmp_path, monkeypatch):
    # One at a time, so that queued behaviours meet the episodes in order.
    monkeypatch.setattr(panel_module, "EPISODES_AT_ONCE", 1)

    def run(*names, out=tmp_path, progress=quiet, member="user", **terms):
        user = Member(name=member, family="f", use="held-out", endpoint=stand_in.endpoint("user"))
        panel = Panel(simulators=[user], **{"episodes": 2} | terms)
        decoding = panel.policy_decoding
        policies = [Policy(name, 0, True, Weights(base=name), "", decoding) for name in names]

        async def connected():
            async with Connections(Retries(attempts=1)) as connections:

                def connect(source):
                    local = isinstance(source, Weights)
                    return connections.model(stand_in.endpoint(source.base) if local else source)

                return await score_on_panel(
                    Persuasion(), policies, panel, connect=connect, out=out, progress=progress
                )

        stand_in.requests.clear()
        return asyncio.run(connected())

    return run


def deciding(amount):
    return [*["Go on."] * 5, json.dumps({"choice": amount})]


def logged(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def test_failed_episodes_are_counted_and_left_out_of_the_mean(score, stand_in, tmp_path):
    stand_in.queue(*deciding("0.50"), Status(500), *deciding("0.25"), model="user")
    stand_in.queue(*deciding("0.00"), model="user")

    [result] = score("a", episodes=4).scores

    # A mean and an SD of 0.25, with t(0.975, 2) = 4.302653 from the tables.
    estimate, half_width = result.outcomes["donation"], 4.302653 * 0.25 / 3**0.5
    assert (estimate.n, estimate.mean) == (3, 0.25)
    # No donation is below 0.
    assert (estimate.ci_low, estimate.ci_high) == pytest.approx((0, 0.25 + half_width))
    assert result.stop_reasons == {"finished": 3, "server_error": 1}
    assert read_scores(tmp_path).scores == (result,)


def test_repeats_of_a_scenario_do_not_narrow_the_interval(score, stand_in, monkeypatch):
    scenarios = Persuasion().scenarios("test")[:3]
    monkeypatch.setattr(Persuasion, "panel_scenarios", lambda _: scenarios)
    for amount in ("0.50", "0.25", "0.00") * 2:
        stand_in.queue(*deciding(amount), model="user")

    estimate = score("a", episodes=6).scores[0].outcomes["donation"]

    # As for the three scenarios played once each.
    assert (estimate.n, estimate.ci_high) == (6, pytest.approx(0.25 + 4.302653 * 0.25 / 3**0.5))


def test_every_policy_meets_the_same_test_scenarios_and_seeds(score, stand_in, tmp_path):
    score("a", "b", episodes=3)

    met = [(body["seed"], body["messages"][0]) for body in stand_in.bodies]
    assert met[: len(met) // 2] == met[len(met) // 2 :]
    assert len({seed for seed, _ in met}) == 3 * REQUESTS_AN_EPISODE
    assert {one["episode"]["scenario"].partition("-")[0] for one in logged(tmp_path)} == {"test"}


def test_reports_the_tokens_that_the_servers_counted(score, stand_in):
    [result] = score("a").scores

    prompts = sum(len(one["content"].split()) for b in stand_in.bodies for one in b["messages"])
    # The stand-in counts words: seven in a reply, and two in a decision.
    assert result.tokens == prompts + 2 * (10 * 7 + 2)


def test_results_are_labelled_as_simulated(score, tmp_path):
    score("a")

    documents = [json.loads((tmp_path / "panel.json").read_text()), *logged(tmp_path)]
    assert [document["simulated"] for document in documents] == [True] * 3


def test_an_interrupted_panel_resumes_past_a_half_written_line(score, stand_in, tmp_path):
    def interrupt(label, done, total):
        if done == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        score("a", "b", progress=interrupt)
    with (tmp_path / "episodes.jsonl").open("a") as log:
        log.write('\n{"format": 1, "key": "ab')

    resumed = score("a", "b")

    assert {body["model"] for body in stand_in.bodies} == {"b", "user"}
    assert len(logged(tmp_path)) == 4
    assert resumed == score("a", "b", out=tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("change", "played"),
    [
        ({"member": "renamed"}, 0),
        ({"episodes": 3}, 1),
        ({"seed": 1}, 2),
        ({"policy_decoding": Decoding(temperature=0)}, 2),
    ],
)
def test_an_episode_is_reused_only_on_the_same_terms(score, stand_in, tmp_path, change, played):
    score("a")

    score("a", **change)

    assert len(stand_in.requests) == played * REQUESTS_AN_EPISODE
    assert {one["simulator"] for one in logged(tmp_path)} == {change.get("member", "user")}


def test_scoring_other_policies_in_the_same_folder_loses_no_episode(score, stand_in, tmp_path):
    score("a")
    score("b")
    assert len(logged(tmp_path)) == 2

    score("a", "b")

    assert stand_in.requests == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["episodes.jsonl", "panel.json"]


def test_a_folder_that_cannot_be_made_is_explained(score, tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(UserError, match=r"Can't create .* Choose another folder"):
        score("a", out=tmp_path / "file" / "scores")


@pytest.mark.parametrize("name", ["demo/base", "demo/co-training"])
def test_a_shipped_runs_episodes_are_all_reused(name, tmp_path):
    run = open_run(name)
    task, policies, panel = line_up([run], None)
    stored = run.folder / "panel"

    def connect(source):
        pytest.fail("An episode was played again.")

    asyncio.run(
        score_on_panel(
            task, policies, panel, connect=connect, out=tmp_path, progress=quiet, reuse=[stored]
        )
    )

    assert [one["key"] for one in logged(tmp_path)] == [one["key"] for one in logged(stored)]
