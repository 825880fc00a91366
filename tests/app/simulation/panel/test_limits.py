import re

from app.storage.tables import Status as Stage
from study.protocol.cost import model_costs
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status, Text
from tests.support.panel import (
    PANEL,
    amend,
    create,
    play,
    start,
    stored,
    two_arms,
    wait_for_the_end,
)
from tests.support.protocols import write_protocol
from tests.support.rate_limit import NO_CREDIT, RateLimit, priced
from tests.support.site import wait_until


def test_128_episodes_all_finish_under_a_limit_by_the_minute(site, stand_in):
    # A chat of one exchange keeps the test cheap.
    chat = {"prompt": "Be kind.", "min_messages": 1, "max_messages": 1}
    create(site, two_arms(stand_in.url, built_in="chat", episodes=64, chat=chat))
    take = stand_in.take
    stand_in.take = lambda request: take(request) if request.is_preflight else Status(429)
    start(researcher := site.researcher("editor"))
    wait_until(lambda: "It is waiting for" in researcher.get(PANEL).text, every=0.2)

    stand_in.take = take
    limit = RateLimit(stand_in, requests=40, minute=0.4)
    wait_for_the_end(site)

    assert [one.failed for one in stored(site)] == [False] * 128
    assert limit.accepted >= 256


def test_a_panel_stops_at_its_budget_and_goes_on_when_it_is_raised(site, stand_in, monkeypatch):
    monkeypatch.setattr("app.simulation.panel.playing.EPISODES_AT_ONCE", 1)
    create(site, data := priced(two_arms(stand_in.url), 10, 50))
    site.move(Stage.REGISTERED)
    sim2human("study", "cost", "persuasion", "--budget", "0.01")

    stopped = sim2human("study", "panel", "persuasion", "--yes")

    assert re.search(r"They will cost about \$0\.\d\d, or \$", stopped.stderr)
    assert "The panel lacks 3 episodes. The models' budget of $0.01 is spent." in stopped.stderr
    [first] = stored(site)
    assert not first.failed
    assert "is spent" in sim2human("study", "panel", "persuasion", "--yes").stderr

    assert amend(site, priced(data, 20, 100, max_concurrent=2)).status == 0
    sim2human("study", "cost", "persuasion", "--budget", "50")
    researcher = play(site)

    assert [one.failed for one in stored(site)] == [False] * 4
    *rows, total = researcher.table("#usage")[1:]
    assert [row[0].split()[1] for row in rows] == ["arm", "arm", "simulator"]
    tokens = sum(int(cell.replace(",", "")) for cell in total[2:4])
    assert tokens == sum(one.tokens for one in stored(site))


def test_no_credit_stops_a_panel_with_the_reason_and_fails_no_episode(site, stand_in):
    create(site, two_arms(stand_in.url))
    stand_in.queue(*[NO_CREDIT] * 4, model="model-sim")

    researcher = play(site)

    assert "It says “HTTP 429: You exceeded your current quota”. Add credit" in researcher.text
    assert stored(site) == []


def test_the_forecast_is_near_the_bill_when_replies_are_of_the_assumed_length(site, stand_in):
    """The stand-in counts words, so a word of four characters makes the two counts comparable."""
    data = priced(two_arms(stand_in.url), 3, 15)
    create(site, data)
    take, sizes = stand_in.take, {"model-sim": 40}

    def typical(request):
        answer, body = take(request), request.body
        if "response_format" in body or request.is_preflight:
            return answer
        return Text(" ".join(["abc"] * sizes.get(body["model"], 80)))

    stand_in.take = typical
    researcher = play(site)

    plan = resolve(open_protocol(write_protocol(site.folder, data))).plan
    _, _, prompt, reply, _ = (one.replace(",", "") for one in researcher.table("#usage")[-1])
    charged = (3 * int(prompt) + 15 * int(reply)) / 1e6
    forecast = model_costs(plan, 2)["The whole panel"]
    assert charged <= forecast.likely <= 1.25 * charged < forecast.longest
