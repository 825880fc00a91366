import json
from itertools import chain

import pytest

from study.common.errors import UserError
from study.dialogue.episode import USER
from study.dialogue.model import Candidate
from study.dialogue.repetition import replies_of
from study.reports.receipt import make_receipt
from study.runs.manifest import open_run
from study.runs.record import RunRecord
from study.simulators.check import Check
from tests.support.brief_recipes import metrics
from training.sampling.local import LocalModel
from training.trainer.loop import Loop


def test_the_toys_frozen_simulator_fails_and_the_receipt_says_so(toy_runs):
    run = open_run(toy_runs["single"])
    frozen, *_, held_out = run.manifest.checks

    receipt = json.loads(
        make_receipt([RunRecord.of(run)], None, masked=False).files["receipt.json"]
    )

    # By the game's rules, an impulsive user gives $1.50 for a reason and $2 for a push.
    assert [one.reward.mean for one in frozen.controls] == pytest.approx([0.75, 1, 0], abs=0.15)
    assert (frozen.verdict, held_out.verdict) == ("failed", "passed")
    [warning] = [one for one in receipt["warnings"] if one["kind"] == "failed_check"]
    assert "It gave the reward that trained “single”." in warning["message"]
    assert len(receipt["checks"]["results"]) == 3
    assert "unknown" in receipt["results"]["runs"][0]["do_nothing"]


def test_a_failed_check_stops_training_until_it_is_meant_and_is_played_once(
    train, brief, stand_in, tmp_path, monkeypatch
):
    def recipe(**check):
        return brief("single", update={"steps": 1}, check={"episodes": 4, "panel": False} | check)

    out = tmp_path / "run"
    with pytest.raises(UserError, match=r"'warm-start' failed its check.*“one-slogan”.*allow_fail"):
        train(recipe(allow_failure=False, panel=True), out)
    refused = open_run(out).manifest
    assert (metrics(out), stand_in.requests) == ([], [])

    monkeypatch.setattr("study.simulators.check.Check.play", None)
    run = train(recipe(allow_failure=True), out, resume=True)
    train(recipe(allow_failure=False, episodes=8), out, resume=True)

    assert (run.selected_step, run.manifest.checks) == (1, refused.checks)
    assert [one.verdict for one in refused.checks] == ["failed"]


def test_a_simulator_is_checked_as_the_run_will_prompt_it(train, brief, tmp_path, monkeypatch):
    async def one_reply(*_):
        return [Candidate("listed", 1)]

    monkeypatch.setattr(LocalModel, "candidates", one_reply)
    judge, played = Check.judge, []
    monkeypatch.setattr(Check, "judge", lambda own, it: played.append(it) or judge(own, it))
    check = {"episodes": 4, "panel": False, "allow_failure": True}

    run = train(brief("verbalized", update={"steps": 1}, check=check), tmp_path / "run")

    assert run.manifest.checks[0].finding.startswith("It played with verbalized sampling.")
    chats = chain(*played[0].episodes.values())
    assert {reply for one in chats for reply in replies_of(one.events, USER)} == {"listed"}


def test_checkpoints_are_judged_on_whole_chats_where_a_late_loop_shows(
    train, brief, tmp_path, monkeypatch
):
    text = LocalModel.text

    async def loops_in_its_fourth_reply(self, messages, decoding, seed):
        return "really " * 9 if len(messages) == 8 else await text(self, messages, decoding, seed)

    monkeypatch.setattr(LocalModel, "text", loops_in_its_fourth_reply)
    recipe = brief("single", update={"steps": 1}, selection={"short_chats": False})

    [line] = metrics(train(recipe, tmp_path / "run").folder)

    assert (line["looping"], line["repetitive"], line["collapse_warning"]) == (1, 1, True)


def test_a_resumed_run_keeps_the_length_of_chat_that_it_was_first_judged_on(
    train, brief, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "step", None)
        with pytest.raises(TypeError):
            train(brief("single", update={"steps": 1}), tmp_path / "run")

    recipe = brief("single", update={"steps": 1}, selection={"short_chats": False})

    assert train(recipe, tmp_path / "run", resume=True).manifest.has_short_chats
