import json
import shutil
from collections import defaultdict
from statistics import fmean

import pytest
from bs4 import BeautifulSoup
from scipy import stats

from study.common.errors import UserError
from study.reports.comparison import compare_runs
from study.reports.comparison.contents import contents
from study.reports.comparison.entries import Scored, entries_of
from study.reports.curves import mean_curve
from study.runs.manifest import open_run, runs_in
from study.simulators.episodes import read_logs
from tests.support.receipt_runs import COLLAPSED_AT_16, bare, planted, warned


@pytest.fixture
def plant(tmp_path):
    def make(condition, seed=0, changes=None, **rewards):
        folder = tmp_path / f"{condition}-{seed}"
        return planted(folder, changes, like=condition, seed=seed, **rewards)

    return make


def compared(*runs, scored=None):
    return contents(entries_of([*map(open_run, runs)], scored), {})


def contrast(comparison, condition, control):
    pairs = {(one["condition"], one["control"]): one for one in comparison["contrasts"]}
    return pairs[condition, control]


def ends(of):
    return pytest.approx((of["mean"], of["ci_low"], of["ci_high"]), abs=1e-8)


def test_one_seed_is_paired_by_episode_at_each_checkpoint_and_ranks_nothing(plant):
    found = compared(
        plant("verbalized", selected=[0.5, 0.25, 1, 0.75], final=[0.5, None, 1, 0.75]),
        plant("single", final=[0, 0.25, 0.5, 1]),
        plant("base", final=[0, 0, 0, 0]),
    )

    gain = contrast(found, "verbalized", "single")
    # R: t.test(c(.5, .25, 1, .75), c(0, .25, .5, 1), paired = TRUE), and again with the NA.
    assert ends(gain["selected"]) == (0.1875, -0.4092086822, 0.7842086822)
    assert ends(gain["final"]) == (0.25, -0.8256631824, 1.325663182)
    assert contrast(found, "verbalized", "base")["final"]["mean"] == 0.75
    assert len(found["contrasts"]) == 3
    assert [one["name"] for one in found["conditions"]] == ["base", "single", "verbalized"]
    assert found["conditions"][2]["runs"][0]["failed_episodes"] == 1
    assert "can't rank the methods" in warned(found)["one_seed"]["message"]


def test_several_seeds_are_paired_by_seed_whatever_their_order(plant):
    singles = [plant("single", s, final=[one] * 4) for s, one in enumerate([0.25, 0.5, 0.25])]
    pools = [plant("population", s, selected=[x] * 4) for s, x in enumerate([0.5, 0.625, 0.25, 1])]

    found = compared(*singles, *reversed(pools))

    gain = contrast(found, "population", "single")
    # R: t.test(c(.5, .625, .25), c(.25, .5, .25), paired = TRUE)
    assert ends(gain["selected"]) == (0.125, -0.185517214, 0.435517214)
    assert (gain["selected"]["unit"], gain["unpaired"]) == ("runs", ["population-3"])
    assert list(warned(found)) == ["unpaired_seeds"]


def test_conditions_with_no_seed_in_common_are_not_paired(plant):
    found = compared(plant("single", 0), plant("single", 1), plant("persona", 2))

    assert "no seed in common" in contrast(found, "persona", "single")["selected"]["note"]


def test_a_copy_a_repeated_seed_or_other_settings_are_no_second_seed(plant, tmp_path):
    first = plant("single")
    again = planted(tmp_path / "again", {"compute.seconds": 1001})
    faster = plant("single", 1, {"recipe.update.learning_rate": 0.1})

    found = compared(first, shutil.copytree(first, tmp_path / "copy"), again, faster)

    assert {one["name"]: [run["run"] for run in one["runs"]] for one in found["conditions"]} == {
        "single": ["single-0"],
        "single #2": ["again"],
        "single #3": ["single-1"],
    }
    assert set(warned(found)) == {"one_seed", "not_another_seed", "unequal_settings"}


def test_an_odd_answer_from_a_hosted_simulator_does_not_part_two_seeds(plant):
    found = compared(plant("single", 0, {"reward": "mixed"}), plant("single", 1))

    assert [one["name"] for one in found["conditions"]] == ["single"]
    assert warned(found)["unequal_settings"]["keys"] == ["reward"]


def test_runs_scored_together_are_judged_on_that_panel(plant, tmp_path):
    run = plant("single")
    other = planted(tmp_path / "scores", final=[1, 1, 1, 0])
    panel = open_run(other).manifest.panel
    kin = panel.simulators[2].model_copy(update={"family": "smollm2"})
    panel = panel.model_copy(update={"simulators": (kin,)})

    found = compared(run, scored=Scored(other / "panel", panel))

    assert found["conditions"][0]["selected"]["held_out"]["mean"] == 0.75
    assert "family_overlap" in warned(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"panel.seed": 1}, "did not meet the same simulators and scenarios"),
        ({"selected_step": None}, "has no scores yet"),
        ({"panel.episodes": 5}, "lacks some of the episodes of 'persona-0'"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(plant, changes, message):
    with pytest.raises(UserError, match=message):
        compared(plant("single"), plant("persona", 0, changes))


def test_the_files_hold_the_curves_the_caveats_and_names_as_text(plant, tmp_path):
    odd = planted(tmp_path / "<img src=x> $\\x$", {"compute.trained_tokens": 2000}, seed=1)
    runs = [plant("single", 0, COLLAPSED_AT_16), odd, bare(plant("verbalized")), plant("base")]

    comparison = compare_runs([*map(open_run, runs)], left_out={"persona-0": "failed"})
    comparison.write(tmp_path)

    data = json.loads((tmp_path / "comparison.json").read_text())
    page = BeautifulSoup((tmp_path / "comparison.html").read_text(), "html.parser")
    singles, [old] = (one["runs"] for one in data["conditions"][1:])
    assert (data["format"], data["simulated"], data["do_nothing"]) == (1, True, None)
    assert mean_curve(singles, "selection_reward") == pytest.approx({0: 0.4, 8: 0.48, 16: 0.33})
    assert [one["collapse_steps"] for one in singles] == [[16], []]
    assert (old["curves"]["held_out_reward"], old["curves"]["selection_reward"][0][0]) == ([], 8)
    for expected in (
        "Simulated: every user here is a model",
        "not corrected for multiplicity",
        "“persona-0” failed",
        f"“{odd.name}” had 2.50 times the trained tokens",
        "shows signs of collapse",
    ):
        assert expected in page.text
    assert [one["src"][:18] for one in page("img")] == ["data:image/svg+xml"]
    [figure] = [block.svg for block in comparison.report.blocks if block.kind == "picture"]
    assert all(text in figure for text in ("Simulated users", "collapse warning", "step 0"))


def test_the_shipped_runs_means_are_their_panels_own(tmp_path):
    names = runs_in(tmp_path)

    found = {one["condition"]: one for one in compared(*names)["conditions"]}

    for run in map(open_run, names):
        for score in json.loads((run.folder / "panel/panel.json").read_text())["scores"]:
            at = found[run.manifest.condition]["selected" if score["selected"] else "final"]
            ours, theirs = at["simulators"][score["simulator"]], score["outcomes"]["donation"]
            assert 2 * ours["mean"] == pytest.approx(theirs["mean"])
            # Each scenario is played twice, and counts once.
            by_scenario = defaultdict(list)
            for one in read_logs([run.folder / "panel"]).values():
                if (one.policy, one.simulator) == (score["weights"], score["simulator"]):
                    by_scenario[one.episode.scenario].append(one.episode.outcomes["donation"])
            means = [*map(fmean, by_scenario.values())]
            high = stats.ttest_1samp(means, 0).confidence_interval().high
            assert 2 * ours["ci_high"] == pytest.approx(high)
