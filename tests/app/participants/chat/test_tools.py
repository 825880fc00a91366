import asyncio
import json
import shutil
import threading

import pytest
from sqlalchemy import update

from app.storage.tables import Participant, Status
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted, play
from study.tasks import TASKS
from tests.support.cli import sim2human
from tests.support.model_stand_in import Calls, Text
from tests.support.needs import shared
from tests.support.protocols import protocol_data
from tests.support.shop import FIND, KETTLE, LOOK, ORDER, RETURN, customer, open_shop, ratings
from tests.support.site import read_csv

HERE = "/admin/studies/persuasion"


def leave(site, person):
    person.post(f"{person.here}/stop")
    person.submit(**ratings(site))


def scored_again(site):
    lines = sim2human("score", "customer-service", site.export() / "transcripts.jsonl", "--json")
    return [json.loads(line)["success"] for line in lines.stdout.splitlines()]


def transcript(researcher):
    researcher.get(f"{HERE}/participants")
    researcher.get(researcher.page.select_one("tbody a")["href"])
    if researcher.page.select_one(on_record := "form[action$=read]"):
        researcher.submit(on_record)
    return researcher.response


@pytest.mark.usefixtures("each_database")
def test_a_person_sees_only_the_agents_words_and_the_researcher_sees_each_call(site, stand_in):
    open_shop(site)
    person, researcher = customer(site), site.researcher()
    assert (len(person.messages), stand_in.requests) == (1, [])
    answer = Text("I found it.", resume=threading.Event(), pause_after_words=0)
    stand_in.queue(Calls(FIND, ("get_order_details", "{broken"), LOOK), answer)

    person.send("I am marnie@example.com. ###STOP###")
    answer.paused.wait(30)
    assert not person.reload().page.select_one(".looking-up").has_attr("hidden")
    answer.resume.set()
    person.read_reply()

    assert person.messages[1:] == ["I am marnie@example.com. ###STOP###", "I found it."]
    assert not any(word in person.received for word in ("get_order", "broken", ORDER, "Error:"))
    transcript(researcher)
    calls = [one.summary.get_text(" ", strip=True) for one in researcher.page.select(".call")]
    assert calls[1] == "get_order_details error {broken"
    assert any(
        "return requested" in row[1] and "delivered" in row[2]
        for row in researcher.table(".differences")
    )
    stand_in.queue(Calls(RETURN), "It is done.")
    person.chat("Return it.")
    assert "There is no difference" in transcript(researcher).text


def test_a_person_and_a_simulator_give_the_agent_the_same_messages_and_tools(site, stand_in):
    arms = [
        {"name": name, "endpoint": {"url": stand_in.url, "model": "served"}}
        for name in ("aardvark", "b")
    ]
    open_shop(site, arms=arms)
    task, lines = TASKS["customer-service"], ["It is marnie@example.com.", "Yes, return it."]
    for model in ("served", AGENT):
        stand_in.queue(
            Calls(FIND, LOOK, text="Wait."), "This kettle?", Calls(RETURN), "Done.", model=model
        )
    stand_in.queue(*lines, "###STOP###", model=USER)

    async def simulate():
        async with Connections() as connections:
            players = {
                role: Prompted(connections.model(stand_in.endpoint(role)), Decoding())
                for role in task.roles
            }
            return await play(
                task, task.known_scenarios()[KETTLE], players, limits=task.limits, seed=0
            )

    episode = asyncio.run(simulate())
    leave(site, customer(site).chat(*lines))

    def requests(name):
        return [
            (body["messages"], body["tools"]) for body in stand_in.bodies if body["model"] == name
        ]

    assert (len(requests("served")), len(requests("served")[0][1])) == (4, 16)
    assert requests("served") == requests(AGENT)
    assert (episode.outcomes["success"], site.rows()[0]["success"]) == (1, "1.0")


def test_an_abandoned_chat_is_scored_as_it_stands_and_a_failed_policy_scores_nothing(
    site, stand_in
):
    open_shop(site)
    stand_in.queue(Calls(RETURN), "Done.", "Hello.", Calls(RETURN), *[Calls(LOOK)] * 7)
    customer(site).chat("Return it.")
    customer(site).chat("Hello?")
    looper = customer(site).chat("Return it.")
    looper.submit(**ratings(site))
    assert [row["success"] for row in site.rows()] == ["", "", "0.0"]
    assert scored_again(site) == [None, None, False]

    with site.database.write() as db:
        db.execute(update(Participant).values(idle_since=0))

    assert [
        (row["status"], row["stop_reason"], row["success"], row["naturalness"])
        for row in site.rows()
    ] == [
        ("dropout", "abandoned", "1.0", ""),
        ("dropout", "abandoned", "0.0", ""),
        ("policy_failure", "call_limit", "0.0", "5.0"),
    ]
    assert looper.code
    assert scored_again(site) == [True, False, False]


def test_the_export_keeps_fictional_details_masks_real_ones_and_can_be_scored_again(site, stand_in):
    open_shop(site)
    own = ("find_user_id_by_email", {"email": "kim@example.org"})
    stand_in.queue(Calls(own, FIND, LOOK), "The kettle (4807111269)?", Calls(RETURN), "Done.")
    leave(
        site,
        customer(site).chat("kim@example.org, or marnie@example.com", "Yes. Ring 07700 900123."),
    )
    site.move(Status.CLOSED)

    out = site.export()

    rows = read_csv(out / "messages.csv")
    said = [row["text"] for row in rows if row["role"] != "tool"]
    assert said[1:4] == [
        "[email], or marnie@example.com",
        "The kettle (4807111269)?",
        "Yes. Ring [phone].",
    ]
    assert [(row["tool"], row["error"]) for row in rows if row["tool"]] == [
        (own[0], "true"),
        (FIND[0], "false"),
        (LOOK[0], "false"),
        (RETURN[0], "false"),
    ]
    assert not any("kim@" in path.read_text() for path in out.iterdir())
    scored = json.loads(
        sim2human("score", "customer-service", out / "transcripts.jsonl", "--json").stdout
    )
    assert scored["database_match"] is True
    assert {
        row["do_nothing"] for row in read_csv(out / "arms.csv") if row["outcome"] == "success"
    } == {"0.0"}

    with site.database.write() as db:
        # Retention waits for whoever is owed pay on Prolific.
        db.execute(update(Participant).values(recruiter="links"))
    assert sim2human("retention", "--days", 0, "--text", "--yes").status == 0
    assert "marnie" not in (site.export() / "transcripts.jsonl").read_text()
    assert site.rows() == read_csv(out / "participants.csv")
    assert scored_again(site) == [None]


def test_a_call_past_the_limit_of_one_message_is_not_made_in_scoring_either(site, stand_in):
    open_shop(site)
    stand_in.queue(Calls(*[LOOK] * 32, RETURN), "Done.")

    leave(site, customer(site).chat("Return it."))

    assert (site.rows()[0]["success"], scored_again(site)) == ("0.0", [False])


def test_the_do_nothing_score_is_that_of_the_scenarios_that_were_met(site, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data")))
    # By the specification, doing nothing passes retail 10 and fails retail 0.
    open_shop(site, scenarios=[{"name": "retail-10"}, {"name": "retail-0"}])
    leave(site, customer(site))

    out = site.export()

    [row] = read_csv(out / "participants.csv")
    floors = {
        one["arm"]: one["do_nothing"]
        for one in read_csv(out / "arms.csv")
        if one["outcome"] == "success"
    }
    assert floors.pop(row["arm"]) == {"retail-10": "1.0", "retail-0": "0.0"}[row["scenario"]]
    assert set(floors.values()) == {"0.5"}


def test_an_arms_prompt_can_add_to_the_tasks_own(site, stand_in):
    arms = [
        arm | {"prompt": "{task_prompt}\nBe brief."}
        for arm in protocol_data(site.model_url)["arms"]
    ]
    open_shop(site, arms=arms)

    customer(site).chat("Hello.")

    task = TASKS["customer-service"]
    own = task.prompt(AGENT, task.known_scenarios()[KETTLE])
    assert stand_in.bodies[0]["messages"][0]["content"] == f"{own}\nBe brief."


def pool_of(site, name):
    registered = site.researcher().get(f"/admin/studies/{name}/registration-1.json").json()
    return [scenario["id"].partition("-")[0] for scenario in registered["scenarios"]]


def test_a_study_keeps_the_pool_that_it_drew_and_refuses_to_score_on_other_data(
    site, monkeypatch, tmp_path
):
    open_shop(site, scenarios=[], name="small")
    for domain in ("retail", "airline"):
        shutil.copytree(
            shared(f"data/tau2-{domain}"),
            tmp_path / "data" / f"tau2-{domain}",
            copy_function=shutil.copyfile,
        )
    monkeypatch.setenv("SIM2HUMAN_DATA", str(tmp_path / "data"))
    open_shop(site, scenarios=[])
    researcher = site.researcher()

    researcher.edit("arms", {"arms.0.decoding.max_tokens": "99"}, study="small")
    assert researcher.amend(study="small").status_code == 200
    assert "shop-" in researcher.get("/admin/studies/small/registration-2.json").text
    assert "retail-" not in researcher.response.text
    assert pool_of(site, "small") == ["shop"] * 12
    assert pool_of(site, "persuasion") == ["retail", "airline"] * 15
    assert customer(site).step == "chat"

    changed = shutil.copytree(tmp_path / "data", tmp_path / "changed")
    database = changed / "tau2-retail" / "db.json"
    database.write_text(database.read_text().replace('"pending"', '"delivered"', 1))
    for folder, message in (
        (changed, "not those that this study was run on"),
        (tmp_path, "data get"),
    ):
        monkeypatch.setenv("SIM2HUMAN_DATA", str(folder))
        assert site.person().response.status_code == 503
        assert "turning participants away" in researcher.get(HERE).text
        assert message in transcript(researcher).text
        assert researcher.page.select_one("form[action$=withdraw]")
        assert message in sim2human("export", "persuasion", "--out", tmp_path / "out").stderr
    assert "unblinded early" not in [action for _, action, _ in site.log()]
