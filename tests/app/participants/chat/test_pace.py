import threading

from bs4 import BeautifulSoup

from tests.support.model_stand_in import Cut, Text
from tests.support.site import read_csv

REPLY = "Twenty characters.. " * 2


def test_a_quick_model_is_held_to_the_pace_and_the_report_gives_each_arms_delay(site, stand_in):
    site.open_study(pace={"first_words_seconds": 0.5, "characters_per_second": 40})
    stand_in.queue("Hi.", Cut("Taken back"), REPLY)
    person = site.person().reach_chat()

    events = person.send_streamed("Why?")

    pieces = [text for name, text in events if name in ("replace", "append")]
    assert len(pieces) > 2
    assert f"<p>{REPLY}".startswith("".join(pieces))
    export = site.export()
    reply = read_csv(export / "messages.csv")[-1]
    assert reply["text"] == REPLY.strip()
    assert float(reply["first_token_seconds"]) >= 0.5
    assert float(reply["seconds"]) >= 0.5 + 39 / 40
    assert float(reply["model_seconds"]) < float(reply["seconds"])
    assert "no sooner than 0.5 s" in (export / "preregistration.md").read_text()

    report = BeautifulSoup((export / "report.html").read_text(), "html.parser")
    whole = report.find("th", string="Whole reply").parent.get_text(" ")
    quick, slow = sorted(float(row["seconds"]) for row in read_csv(export / "messages.csv")[::2])
    shown = [float(word) for word in whole.split() if "." in word]
    wanted = [(quick + slow) / 2, quick + 0.95 * (slow - quick)]
    assert all(abs(one - other) < 0.006 for one, other in zip(shown, wanted, strict=True))


def test_reloading_does_not_bring_a_paced_reply_sooner(site, stand_in):
    site.open_study(pace={"first_words_seconds": 30})
    stand_in.queue(reply := Text("Not yet.", threading.Event()))
    person = site.person().consent().understand()
    assert reply.paused.wait(30)
    reply.resume.set()

    for _ in range(5):
        assert person.reload().messages == []
    assert "Not yet" not in person.received
