import signal
import subprocess
import sys
from collections import Counter
from unittest.mock import patch

import pytest
from sqlalchemy import update

from app.storage.panel_tables import PanelJob
from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.records.panel_episodes import record
from study.dialogue.episode import Episode, StopReason
from study.protocol.panel_schedule import Attempt
from tests.support.cli import sim2human
from tests.support.model_stand_in import Calls, Stall, Text, default_reply
from tests.support.model_stand_in import Status as Refused
from tests.support.panel import (
    PANEL,
    amend,
    asked_of,
    copy_study,
    create,
    play,
    simulator,
    snapshot,
    start,
    stored,
    two_arms,
    wait_for_the_end,
)
from tests.support.protocols import ARMS
from tests.support.shop import FIND, KETTLE, RETURN
from tests.support.site import wait_until


def test_a_hosted_arm_gets_the_same_requests_from_the_panel_as_from_a_person(site, stand_in):
    data = two_arms(stand_in.url)
    for arm in data["arms"]:
        arm |= {
            "prompt": "Rhyme. {task_prompt}",
            "decoding": {"temperature": 1.3, "max_tokens": 33},
        }
    create(site, data, opened=True)
    site.person().reach_chat().chat(*[default_reply("model-sim")] * 4)
    (_, _, arm), researcher = site.assignments()[0], play(site)

    with_person = asked_of(stand_in, arm, by_panel=False)
    with_panel = [{**body, "seed": None} for body in asked_of(stand_in, arm)]
    assert len(with_person) == 5
    assert with_person[0]["messages"][0]["content"].startswith("Rhyme. You are chatting")
    assert [with_panel.count(body | {"seed": None}) for body in with_person] == [2] * 5
    assert {body["seed"] for body in asked_of(stand_in, ARMS[0])} == {
        body["seed"] for body in asked_of(stand_in, ARMS[1])
    }
    assert "4 of 4 scored" in researcher.text
    assert f"Tokens {sum(one.tokens for one in stored(site)):,}" in researcher.text
    assert site.log()[-2:] == [
        ("editor", "started the panel", "4 episodes to play."),
        ("sim2human", "finished the panel", ""),
    ]


def test_a_tool_task_is_played_on_every_scenario_of_the_pool(site, stand_in):
    names = [KETTLE, "shop-logbook-cancel", "shop-sweater-lantern-exchange"]
    data = two_arms(stand_in.url, built_in="customer-service")
    create(site, data | {"scenarios": [{"name": name} for name in names]})
    stand_in.queue(*["Thanks. ###STOP###"] * 6, model="model-sim")

    researcher = play(site)

    rows = snapshot(site).panel
    assert [(row["arm"], row["scenario"]) for row in rows] == [
        (arm, name) for arm in ARMS[:2] for name in names
    ]
    assert "6 of 6 scored" in researcher.text


def test_an_arm_is_scored_on_the_calls_that_it_makes_with_its_own_prompt(site, stand_in):
    data = two_arms(stand_in.url, built_in="customer-service", scenarios=[{"name": KETTLE}])
    data["arms"][0]["prompt"] = "{task_prompt} Hurry."
    create(site, data)
    take = stand_in.take

    def by_turn(request):
        messages, usual = request.body["messages"], take(request)
        if request.is_preflight:
            return usual
        if request.body["model"] == "model-sim":
            return Text("A kettle." if len(messages) == 2 else "###STOP###")
        helps = messages[0]["content"].endswith("Hurry.") and messages[-1]["content"] == "A kettle."
        return Calls(FIND, RETURN) if helps else Text(f"Done by {request.body['model']}.")

    stand_in.take = by_turn
    researcher = play(site)

    assert [row["success"] for row in snapshot(site).panel] == [1, 1, 0, 0]
    assert {row["success_airline"] for row in snapshot(site).panel} == {None}
    assert "Task success" in researcher.table("#scores")[0][2]
    assert all(body["tools"] for body in asked_of(stand_in))


@pytest.mark.usefixtures("each_database")
def test_a_restart_in_mid_job_loses_and_doubles_nothing(site, stand_in):
    create(site, two_arms(stand_in.url, episodes=3))
    stand_in.queue(Stall(), Stall(), Refused(400), model="model-sim")
    start(researcher := site.researcher())
    before = wait_until(lambda: len(rows := stored(site)) == 4 and rows)
    researcher.get(f"{PANEL}/live")
    assert "3 of 6 scored" in researcher.text
    asked = len(asked_of(stand_in, "sim"))

    site.restart()
    wait_for_the_end(site)

    after = stored(site)
    assert [one.id for one in after[:4]] == [one.id for one in before]
    assert (len(after), len({one.key for one in after})) == (6, 6)
    # Two episodes of five messages. The one that failed waits for the next round.
    assert len(asked_of(stand_in, "sim")) == asked + 10
    assert Counter(row["donation"] is None for row in snapshot(site).panel) == {False: 5, True: 1}
    assert "Play 1 episode" in researcher.get(f"{PANEL}/live").text

    assert "6 of 6 scored" in play(site).text
    assert [one.failed for one in stored(site)].count(True) == 1
    assert None not in [row["donation"] for row in snapshot(site).panel]
    # As a worker would that had stalled past its lease.
    with site.database.write() as db:
        late = Episode("late", (), StopReason.FINISHED, {"donation": 2})
        study, last = lifecycle.find(db, "persuasion"), after[-1]
        record(db, study, last.key, Attempt(late, 0, last.arm_model), round=9)
    assert len(stored(site)) == 7


def test_it_can_be_stopped_and_plays_only_what_was_agreed_to(site, stand_in):
    create(site, two_arms(stand_in.url))
    researcher = site.researcher("editor")
    researcher.get(PANEL)
    assert "This will play 4 simulated episodes" in researcher.text
    assert "a hosted model charges" in researcher.text
    site.researcher().edit("panel", {"panel.episodes": "3"})
    assert researcher.fill("#offer form").status_code == 422
    assert stand_in.requests == []

    stand_in.queue(Stall(), model="model-sim")
    start(researcher)
    wait_until(lambda: len(stored(site)) == 5)
    researcher.fill("form[action$=stop]")

    assert "Play 1 episode" in researcher.text
    assert site.log()[-1] == ("editor", "stopped the panel", "")

    stand_in.queue(Stall(), model="model-sim")
    asked = len(asked_of(stand_in, "sim"))
    start(researcher)
    wait_until(lambda: len(asked_of(stand_in, "sim")) > asked)
    with patch("app.cli.study_panel.time", **{"sleep.side_effect": KeyboardInterrupt}):
        assert "Following it" in sim2human("study", "panel", "persuasion").stderr
    assert site.log()[-1] == ("command line", "stopped the panel", "")
    assert "6 of 6 scored" in play(site).text


def test_a_simulator_that_keeps_failing_stops_the_panel(site, stand_in):
    create(site, two_arms(stand_in.url, episodes=100))
    stand_in.queue(*[Refused(401, message="Bad <b>key</b>.")] * 200, model="model-sim")

    researcher = play(site)

    assert "The simulator 'sim' failed 8 episodes in a row" in researcher.text
    assert "HTTP 401: Bad <b>key</b>. Check that its server is up" in researcher.text
    assert 8 <= len(stored(site)) < 40
    assert "Bad" not in repr(snapshot(site).conduct.episodes)


def test_a_simulator_that_cannot_play_is_found_before_any_episode(site, stand_in):
    create(site, two_arms(stand_in.url), opened=True)
    stand_in.spares_preflight = False
    stand_in.queue(*[Refused(400, message="Unknown name 'seed'.")] * 2, model="model-sim")

    page, command = play(site).text, sim2human("study", "panel", "persuasion").stderr

    assert stored(site) == []
    assert "Simulator 'sim': HTTP 400: Unknown name 'seed'" in page
    assert ("choose that with “Provider”" in page, "with `provider`" in command) == (True, True)


def test_a_failing_arm_is_not_named_while_that_would_unmask_it(site, stand_in):
    create(site, two_arms(stand_in.url, episodes=8), opened=True)
    refusal = Refused(404, message=f"No model-{ARMS[1]} at {stand_in.url}.")
    stand_in.queue(*[refusal] * 10, model=f"model-{ARMS[1]}")

    researcher = play(site)

    assert "An arm failed 8 episodes in a row" in researcher.text
    assert "Participants in persuasion use the same model server" in researcher.text
    researcher.get("/admin/studies/persuasion/log")
    stand_in.spares_preflight = False
    command = sim2human("study", "panel", "persuasion")
    assert "An arm did not pass the preflight" in command.stderr
    for told in (researcher.received, command.stdout, command.stderr):
        # A failure's own words would show what kind of arm it is, or whose model.
        assert not any(name in told for name in (*ARMS, stand_in.url, "HTTP 404", "No model"))

    researcher.get("/admin/studies/persuasion")
    rehearsal = researcher.fill(
        "form[action$=rehearse]", {"players": "scripted", "participants": "2"}
    )
    assert snapshot(site, rehearsal.url.path.rpartition("/")[2]).panel == []
    copy_study(researcher)
    assert snapshot(site, "again").panel == []

    site.move(Status.CLOSED)
    researcher.get(PANEL)
    assert f"The arm {ARMS[1]} failed 8 episodes" in researcher.text


@pytest.mark.parametrize("end", ["closing", "unblinding"])
def test_a_panel_that_is_chosen_once_results_can_be_seen_is_post_hoc(site, stand_in, end):
    data = two_arms(stand_in.url)
    create(site, data, opened=True)
    assert "labelled post hoc" not in site.researcher().get(PANEL).text
    play(site)
    if end == "closing":
        site.move(Status.CLOSED)
    else:
        with site.database.write() as db:
            lifecycle.unblind(db, lifecycle.find(db, "persuasion"), actor="test", reason="A look.")
    data["panel"]["simulators"][0]["endpoint"]["timeout_seconds"] = 60
    assert amend(site, data).status == 0
    assert snapshot(site).post_hoc is False
    data["panel"]["simulators"] += [simulator(stand_in.url, "late")]
    stand_in.spares_preflight, asked = False, len(stand_in.requests)

    assert amend(site, data).status == 0

    assert {body["model"] for body in stand_in.bodies[asked:]} == {"model-late"}
    researcher = site.researcher()
    assert "will be labelled post hoc" in researcher.get(PANEL).text
    assert snapshot(site).post_hoc
    assert "Post hoc 4" in researcher.text
    play(site)
    taken = snapshot(site)
    labels = Counter((row["simulator"], row["post_hoc"]) for row in taken.panel)
    assert labels == {("sim", True): 4, ("late", True): 4}
    assert [one.post_hoc for one in taken.conduct.episodes] == [
        row["post_hoc"] for row in taken.panel
    ]
    assert taken.exploratory_because is None
    assert taken.conduct.registration.amendments[-1].changes == (
        "panel › simulators › late: added.",
    )

    researcher.get("/admin/studies/persuasion")
    copy = researcher.fill("form[action$=rehearse]", {"players": "scripted", "participants": "2"})
    assert [row["post_hoc"] for row in snapshot(site, copy.url.path.rpartition("/")[2]).panel] == [
        False
    ] * 8
    researcher.get(f"{copy.url.path}/panel")
    assert "This copy plays nothing itself" in researcher.text
    assert not researcher.page.select("#offer")


def test_a_registered_panel_that_plays_after_the_close_is_post_hoc(site, stand_in):
    create(site, two_arms(stand_in.url), opened=True)
    site.move(Status.CLOSED)

    researcher = play(site)

    assert "The panel is post hoc" in researcher.get("/admin/studies/persuasion/results").text


def test_episodes_outlive_a_move_of_the_server_but_not_a_new_prompt(site, stand_in):
    data = two_arms(stand_in.url)
    create(site, data)
    play(site)
    site.move(Status.REGISTERED)
    site.move(Status.OPEN)
    data["arms"][0]["endpoint"]["url"] = stand_in.url.replace("127.0.0.1", "localhost")
    data["arms"][1]["prompt"] = "Be curt."

    assert amend(site, data).status == 0

    assert [row["arm"] for row in snapshot(site).panel] == [ARMS[0]] * 2
    assert len(stored(site)) == 4
    copy_study(site.researcher())
    assert [row["arm"] for row in snapshot(site, "again").panel] == [ARMS[0]] * 2

    # The arm that owes nothing is asked too, or its model could play for the other.
    stand_in.twins = {f"model-{ARMS[1]}": f"model-{ARMS[0]}"}
    assert "An arm did not pass the preflight" in play(site).text
    stand_in.spares_preflight = False
    stand_in.queue(Refused(404), model=f"model-{ARMS[0]}")
    assert "4 of 4 scored" in play(site).text


def test_only_the_registered_snapshot_of_an_alias_counts(site, stand_in):
    data, alias = two_arms(stand_in.url), f"model-{ARMS[0]}"
    data["arms"][0]["endpoint"]["dialect"] = "openai"
    create(site, data)
    play(site)
    newer = Text("Hello.", model=f"{alias}-2025-01-01")
    stand_in.spares_preflight = False
    stand_in.queue(*[Text(f"Turn {n}.", model=newer.model) for n in range(6)], model=alias)

    assert sim2human("study", "register", "persuasion").status == 0

    assert [row["arm"] for row in snapshot(site).panel] == [ARMS[1]] * 2
    # The preflight's six, and all but the last of two episodes' ten messages.
    stand_in.queue(*[newer] * 15, model=alias)
    researcher = play(site)
    assert "3 of 4 scored" in researcher.text
    assert "another model answered than at the preflight" in researcher.text
    assert {(one.arm_model, one.simulator_model) for one in stored(site)[4:]} == {
        (newer.model, "model-sim")
    }
    (listed,) = researcher.get("/admin/studies/persuasion/receipt.json").json()["simulators"]
    assert listed["snapshot"] == {"answered_as": ["model-sim"]}
    assert "model-sim" in researcher.get("/admin/studies/persuasion/receipt").text


def test_the_command_resumes_after_ctrl_c_and_a_server_takes_over_after_a_kill(site, stand_in):
    create(site, two_arms(stand_in.url))
    stand_in.queue(Stall(), Stall(), model="model-sim")
    command = [sys.executable, "-m", "app.cli", "study", "panel", "persuasion"]

    def interrupted(by, episodes):
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            wait_until(lambda: len(stored(site)) == episodes)
            child.send_signal(by)
            return child.stderr.read().decode()

    assert "Finished episodes are kept" in interrupted(signal.SIGINT, 2)
    assert site.log()[-1] == ("command line", "stopped the panel", "")
    stand_in.queue(Stall(), model="model-sim")
    assert "This will play 2 simulated episodes" in interrupted(signal.SIGKILL, 3)

    with site.database.write() as db:
        db.execute(update(PanelJob).values(lease_until=0))
    followed = sim2human("study", "panel", "persuasion")

    assert (followed.status, len(stored(site))) == (0, 4)
    assert followed.stdout.count("2 of 2") == 2


def test_a_study_with_no_panel_says_how_to_get_one(site):
    site.draft_study()

    assert "This study has no panel" in site.researcher().get(PANEL).text
    assert "Add simulators to its protocol" in sim2human("study", "panel", "persuasion").stderr
    assert (snapshot(site).panel, snapshot(site).design.simulators) == ([], ())
