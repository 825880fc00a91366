import json
import re

import pytest

from tests.support.console_runs import RUNS, plant, sample, states, training_in, write_lines
from tests.support.receipt_runs import edit, made_up_check

HTMX = {"HX-Request": "true"}


def drawn(page, key):
    """Read each line back in the units of its axes' labels."""
    chart = page.select_one(f"#chart-{key} svg")
    across = [one for one in chart.select("text[text-anchor=middle]") if one.text != "Step"]

    def scale(ticks, axis):
        (a, low), (b, high) = [(float(one[axis]), float(one.text)) for one in (ticks[0], ticks[-1])]
        return lambda at: low + (float(at) - a) * (high - low) / (b - a)

    x, y = scale(across, "x"), scale(chart.select("text[text-anchor=end]"), "y")
    return {
        line.title.text: {
            "points": [
                (round(x(a), 1), round(y(b), 2))
                for a, b in re.findall(r"(\S+),(\S+)", line.polyline["points"])
            ],
            "warnings": [round(x(one["cx"])) for one in line.select("circle")],
            "dashes": line.polyline["stroke-dasharray"],
        }
        for line in chart.select("g")
    }


def test_the_list_gives_every_runs_state_and_any_collapse_in_words(site):
    plant(site, "good")
    plant(site, "cluster/Seed #1 50%?", collapsing=True)
    plant(site, "halted", done=5)
    plant(site, ".half.1234.partial")
    (plant(site, "unscored") / "panel/panel.json").unlink()
    (plant(site, "scoring") / "panel/panel.json").unlink()
    reader = site.researcher("read-only")

    with (
        training_in(plant(site, "busy", steps=50, done=4)),
        training_in(site.settings.runs / "scoring"),
    ):
        found = states(reader)

    assert found.pop("demo/single") == "finished"
    assert [one for one in found.items() if not one[0].startswith("demo/")] == [
        ("busy", "training"),
        ("scoring", "scoring"),
        ("cluster/Seed #1 50%?", "finished"),
        ("good", "finished"),
        ("halted", "stopped"),
        ("unscored", "stopped"),
    ]
    # 46 steps of 90 seconds.
    assert "Step 4 of 50, with about 1 h 9 min of training left." in reader.text
    warned = [one for one in reader.page.select(".run-list > li") if one.select(".collapse")]
    assert [one.a.text for one in warned if "demo/" not in one.a.text] == ["cluster/Seed #1 50%?"]
    assert "the selection reward fell from 0.500 to 0.100" in warned[0].text
    assert len(reader.page.select("[hx-get]")) == 2
    reader.get(warned[0].a["href"])
    assert reader.page.h1.text == "cluster/Seed #1 50%?"
    assert not reader.page.select("main form, #live[hx-get]")


def test_damaged_runs_are_named_and_spoil_no_page(site):
    plant(site, "good")
    huge = "\n".join(json.dumps({"step": n, "reward": (-1) ** n * 1e308}) for n in range(1, 9))
    damage = {
        "cut": ("manifest.json", '{"format": 1, "tas'),
        "newer": ("manifest.json", '{"format": 99}'),
        "nested": ("manifest.json", "[" * 100_000),
        "metrics": ("metrics.jsonl", '{"step": 1, "reward": "high"}'),
        "huge": ("metrics.jsonl", huge),
        "scores": ("panel/panel.json", "[]"),
    }
    for name, (file, text) in damage.items():
        (plant(site, name) / file).write_text(text)
    owner = site.researcher()

    found = states(owner)

    assert {name for name, state in found.items() if state == "damaged"} == set(damage)
    assert "line 1: reward can't be 'high'" in owner.text
    assert "Upgrade sim2human" in owner.text
    for page in ("view", "episodes", "numbers", "recipe", "arm"):
        assert owner.get(f"{RUNS}/{page}/cut").status_code == 200, page
    owner.get(f"{RUNS}/compare?run=cut&run=good")
    assert list(drawn(owner.page, "reward")) == ["good"]


@pytest.mark.parametrize("name", ["..%2Foutside", "%2Ftmp", "good%2Fpanel", "%00"])
def test_only_a_listed_name_leads_to_a_folder(site, name):
    plant(site, "good")
    plant(site, "../outside")

    assert site.researcher().get(f"{RUNS}/view/{name}").status_code == 404


def test_curves_of_several_runs_share_axes_and_mark_warnings(site):
    plant(site, "good")
    plant(site, "bad", collapsing=True)
    owner = site.researcher()

    owner.get(f"{RUNS}/compare?run=good&run=bad")

    held_out = drawn(owner.page, "held_out_reward")
    assert held_out["good"]["points"] == [(0, 0.45), (4, 0.65), (8, 0.85)]
    assert held_out["bad"]["points"] == [(0, 0.45), (4, 0.25), (8, 0.05)]
    assert (held_out["good"]["warnings"], held_out["bad"]["warnings"]) == ([], [8])
    assert held_out["good"]["dashes"] != held_out["bad"]["dashes"]
    assert drawn(owner.page, "entropy")["bad"]["points"][-1] == (8, 0.4)
    assert drawn(owner.page, "self_similarity")["bad"]["points"][-1] == (8, 0.9)
    assert not owner.page.select("#chart-simulator_variance, #panels-differ, #curves-differ")
    owner.get(f"{RUNS}/numbers/bad")
    header, start, *_, end = owner.table("table")
    assert header[:4] == ["Step", "Training reward", "Held-out score", "Entropy"]
    assert start[:4] == ["0", "", "0.4500", ""]
    assert end[:4] == ["8 Warning", "0.8000", "0.0500", "0.4000"]
    assert owner.get(f"{RUNS}/compare").status_code == 422


def test_curves_from_chats_of_other_lengths_are_flagged(site):
    plant(site, "good")
    plant(site, "brief")
    edit(site.settings.runs / "brief/manifest.json", {"recipe.rollouts": {"exchanges": 1}})
    owner = site.researcher()

    owner.get(f"{RUNS}/compare?run=good&run=brief")

    assert "not measured alike" in owner.page.select_one("#curves-differ").text


def test_a_long_curve_is_drawn_as_means_and_says_so(site):
    plant(site, "long", steps=200, every=100)
    owner = site.researcher()

    owner.get(f"{RUNS}/view/long")

    points = drawn(owner.page, "reward")["long"]["points"]
    assert (len(points), points[0], points[-1]) == (50, (2.5, 0.21), (198.5, 0.8))
    assert "A point is the mean of up to 4 steps." in owner.text


def test_only_runs_with_one_panel_share_a_table(site):
    plant(site, "good")
    plant(site, "bad", collapsing=True)
    plant(site, "reseeded", seed=1)
    plant(site, "halted", done=4)
    owner = site.researcher()

    owner.get(f"{RUNS}/compare?run=good&run=reseeded&run=bad&run=halted")

    header, good, selected, final, floor = owner.table("#scores-1-1")
    assert header[1:] == [
        "stranger held-out, fake",
        "chooser selection, fake",
        "tutor training, fake",
    ]
    assert good[:2] == ["good step 8, selected", "0.58 [0.38, 0.78] n = 9, 1 failed"]
    assert selected[::3] == ["bad step 4, selected", "1.54 [1.34, 1.74] n = 10"]
    assert final[0] == "bad step 8, final"
    assert floor == ["Doing nothing", "0.05", "0.05", "0.05"]
    assert owner.table("#scores-2-1")[1][0] == "reseeded step 8, selected"
    assert "reseeded (other episodes, seeds or decoding)" in owner.text
    assert "yet to score halted" in owner.text


def test_a_run_shows_its_checks_and_what_doing_nothing_was_measured_to_score(site):
    folder, owner = plant(site, "checked"), site.researcher()
    checks = [
        made_up_check("tutor", "training", competent=0.3, idle=0.28),
        made_up_check("stranger", "held-out", competent=0.5, idle=0.15),
    ]
    edit(folder / "manifest.json", {"checks": checks})
    edit(folder / "panel/panel.json", {"do_nothing": {}})

    owner.get(f"{RUNS}/view/checked")

    assert [one.text for one in owner.page.select("#checks h3 .status")] == ["failed", "passed"]
    assert "not clearly better than “does-nothing”. Its decision does not follow" in owner.text
    assert owner.table("#check-1")[-1][-1] == "0.02 [−0.06, 0.10] not clear"
    assert owner.table("#scores-1-1")[-1][1:] == ["0.30", "–", "0.56"]


def test_polling_brings_only_news_and_ends_with_the_run(site):
    folder, owner = plant(site, "busy", done=4), site.researcher()

    with training_in(folder):
        owner.get(f"{RUNS}/compare?run=busy")
        several = owner.page.select_one("#live")["hx-get"]
        owner.get(f"{RUNS}/view/busy")
        poll = owner.page.select_one("#live")["hx-get"]
        assert owner.request("GET", poll, headers=HTMX).status_code == 204
        with (folder / "metrics.jsonl").open("a") as file:
            file.write('{"step": 5, "reward": 0.9}\n')
        owner.request("GET", poll, headers=HTMX)
        assert "Step 5 of 8" in owner.text

    assert owner.request("GET", poll, headers=HTMX).headers["HX-Redirect"] == f"{RUNS}/view/busy"
    for address in (several, f"{RUNS}/state/busy"):
        owner.request("GET", address, headers=HTMX)
        assert "stopped" in owner.text
        assert not owner.page.select("[hx-get]")


def test_episodes_are_chats_by_step_labelled_as_simulated(site):
    call = {
        "kind": "called",
        "role": "agent",
        "calls": [{"name": "find_order", "arguments": '{"id": "<b>7</b>"}'}],
        "results": [{"text": "No such order.", "error": True}],
    }
    said = {"kind": "said", "role": "user", "text": "<script>alert(1)</script>"}
    path = plant(site, "good") / "samples.jsonl"
    write_lines(path, [sample(1), sample(2, said, call), {"step": 2}, "junk"])
    reader = site.researcher("read-only")

    reader.get(f"{RUNS}/episodes/good")

    assert "Simulated user <script>alert(1)</script>" in reader.text
    assert '{"id": "<b>7</b>"} Result No such order.' in reader.text
    assert not reader.page.select("main script, main b")
    assert "2 lines of samples.jsonl can't be read" in reader.text
    reader.get(f"{RUNS}/episodes/good?step=1")
    assert "Policy Plea 1. Simulated user Why? Simulated user chose 1.50, and 1.25" in reader.text
    assert "no person took part" in reader.text


def test_a_run_shows_its_hardware_and_why_its_gpu_was_not_used(site):
    file = plant(site, "slow") / "manifest.json"
    compute = {"hardware": "An abacus", "gpu_warning": "The <GPU> is not used."}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"compute": compute}))

    (reader := site.researcher("read-only")).get(f"{RUNS}/view/slow")

    assert "Trained on An abacus." in reader.page.select_one("#state").text
    assert reader.page.select_one("#state .notice").text == "The <GPU> is not used."
