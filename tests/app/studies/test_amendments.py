import hashlib
import json

import pytest

from app.storage.tables import Status
from tests.support.cli import sim2human
from tests.support.model_stand_in import Text
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.site import read_csv

HERE = "/admin/studies/persuasion"


def manifest(out):
    return json.loads((out / "manifest.json").read_text())


@pytest.mark.usefixtures("each_database")
def test_an_amendment_has_its_author_reason_diff_and_count_and_each_person_keeps_their_version(
    site,
):
    site.open_study()
    researcher, early = site.researcher("editor"), site.person().reach_chat()

    researcher.edit("survey", {"survey.0.prompt": "How human did the conversation feel?"})
    between = site.person().reach_chat()
    packets = [researcher.get(f"{HERE}/packet{query}").text for query in ("", "?proposed=true")]
    assert ["How human" in packet for packet in packets] == [False, True]
    assert researcher.amend(reason=" ").status_code == 422
    researcher.amend(reason="People asked what <natural> meant.")
    late = site.person().reach_chat()

    assert "by editor, with 2 enrolled" in researcher.text
    assert "survey › naturalness › prompt How removed: natural added: human did" in researcher.text
    for person in (early, between, late):
        person.hurry()
    assert ["How human" in person.received for person in (early, between, late)] == [
        False,
        False,
        True,
    ]
    out = site.export()
    assert [row["protocol_version"] for row in read_csv(out / "participants.csv")] == [
        "1",
        "1",
        "2",
    ]
    facts = manifest(out)
    [amendment] = facts["amendments"]
    assert (amendment["reason"], facts["exploratory"]) == (
        "People asked what <natural> meant.",
        False,
    )
    for name, hash in (
        ("registration.json", facts["protocol_sha256"]),
        ("amendment-1.json", amendment["sha256"]),
    ):
        assert hashlib.sha256((out / name).read_bytes()).hexdigest() == hash
    assert "How human did" in (out / "preregistration.md").read_text()


def test_only_the_changes_that_were_read_are_recorded(site):
    site.open_study()
    reader, other = site.researcher(), site.researcher("editor")
    reader.edit("sample", {"sample.target": "200"})
    reader.get(f"{HERE}/registration")
    other.edit("contrasts", {"analysis.alpha": "0.2"})

    assert reader.fill("#amend form", {"reason": "More people."}).status_code == 422

    assert reader.boxes("#amend form")["reason"] == "More people."
    reader.get(f"{HERE}/protocol")
    reader.fill("form[action$=discard-edits]")
    assert (site.protocol().sample.target, site.protocol().analysis.alpha) == (160, 0.05)
    assert "Proposed amendment" not in reader.get(f"{HERE}/registration").text


SWAPPED = {"arms.1.name": ARMS[2], "arms.2.name": ARMS[1]}


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("arms", {"arms.0.name": "other"}, "list of arms can't be changed"),
        ("arms", SWAPPED, "mix their results"),
        ("sample", {"randomisation.block_repeats": "2"}, "random sequence depends on it"),
        ("sample", {"sample.recruitment": "links"}, "opened the other way"),
        ("payment", {"payment.reward": "1"}, "published reward"),
        ("survey", {"survey.0.points": "5"}, "another scale"),
        ("survey", {"survey.2.low": "Completely", "survey.2.high": "Not at all"}, "another scale"),
        ("survey", {"survey.4.prompt": "Select 3.", "survey.4.answer": "3"}, "one by one"),
    ],
)
def test_what_would_break_the_data_can_be_amended_only_until_the_study_opens(
    site, part, changes, message
):
    researcher = site.researcher()
    site.open_study()
    site.draft_study(name="unopened")
    site.move(Status.REGISTERED, "unopened")

    assert researcher.edit(part, changes).status_code == 422
    assert message in researcher.text
    researcher.edit(part, changes, study="unopened")
    assert researcher.amend(study="unopened").status_code == 200


def test_proposed_changes_are_never_passed_over(site):
    site.draft_study()
    site.move(Status.REGISTERED)
    researcher = site.researcher()
    researcher.edit("payment", {"payment.reward": "3"})
    path = write_protocol(site.folder, protocol_data(site.model_url, title="From a file"))

    assert (
        "Record or discard"
        in sim2human("study", "amend", "persuasion", path, "--reason", "x").stderr
    )
    assert "reward = 3.0" in researcher.get(f"{HERE}/protocol.toml").text
    researcher.get(HERE)
    assert researcher.fill("form[action$=open]").status_code == 422


@pytest.mark.usefixtures("each_database")
def test_someone_who_had_only_looked_consents_to_the_amended_text(site):
    site.open_study()
    researcher, onlooker = site.researcher(), site.person()
    researcher.edit("pages", {"pages.consent": "A new consent text."})
    researcher.amend()

    onlooker.consent()

    assert (onlooker.step, "A new consent text." in onlooker.text) == ("consent", True)
    onlooker.reach_chat()
    assert site.rows()[0]["protocol_version"] == "2"


def test_stopping_short_after_a_look_is_exploratory_and_a_knowing_withdrawal_is_reported(site):
    site.open_study()
    site.person().reach_chat().hurry()
    researcher = site.researcher()
    researcher.get(f"{HERE}/results")
    researcher.submit(reason="To see.")
    site.move(Status.CLOSED)
    researcher.get(f"{HERE}/participants")
    researcher.get(researcher.page.select_one("tbody a")["href"])
    researcher.fill("form[action$=withdraw]")

    researcher.get(f"{HERE}/results")

    assert "exploratory: the study was unblinded, and then closed short" in researcher.text
    assert "A researcher who could see the results withdrew the data of 1." in researcher.text
    out = site.export()
    assert (manifest(out)["exploratory"], manifest(out)["withdrawn_by_an_unmasked_researcher"]) == (
        True,
        1,
    )
    assert "unblinded while running" in (out / "preregistration.md").read_text()
    assert researcher.edit("arms", {"arms.0.decoding.temperature": "1"}).status_code == 422


def test_a_changed_arm_passes_the_preflight_first_and_its_address_stays_out_of_the_registry_text(
    site, stand_in
):
    site.open_study()
    researcher, moved = site.researcher(), site.model_url.replace("127.0.0.1", "localhost")
    researcher.edit("arms", {"arms.1.endpoint.model": "model-next", "arms.1.endpoint.url": moved})
    stand_in.queue(Text("Hello.", model="something-else"), model="model-next")

    assert researcher.amend().status_code == 422
    assert researcher.amend().status_code == 200

    text = researcher.get(f"{HERE}/preregistration.md").text
    assert "model-next" in text
    assert "localhost" not in text


@pytest.mark.parametrize(
    ("part", "changes", "exploratory"),
    [
        ("contrasts", {"contrasts.0.test": "mann-whitney"}, True),
        ("sample", {"sample.target": "200"}, True),
        ("arms", {"arms.0.prompt": "Try harder."}, True),
        ("pages", {"pages.debrief": "Thank you."}, False),
    ],
)
def test_changing_the_analysis_after_unblinding_makes_the_results_exploratory(
    site, part, changes, exploratory
):
    site.open_study()
    researcher = site.researcher()
    researcher.get(f"{HERE}/results")
    researcher.submit(reason="To see.")

    researcher.edit(part, changes)
    researcher.amend()

    assert ("Exploratory contrasts" in researcher.get(f"{HERE}/results").text) is exploratory
    labels = {row["exploratory"] for row in read_csv(site.export() / "contrasts.csv")}
    assert labels == {str(exploratory).lower()}


def test_the_amended_analysis_covers_those_who_came_before_it(site, stand_in):
    site.open_study()
    site.person().reach_chat().hurry(amount="0.50", empathy="3", comments="Fine.")
    site.export()
    survey = [
        one | {"reversed": True} if one["name"] == "empathy" else one
        for one in protocol_data()["survey"]
    ]
    outcomes = [
        *protocol_data()["outcomes"],
        {"name": "gave", "source": "donation", "at_least": 0.01},
    ]
    path = write_protocol(
        site.folder, protocol_data(site.model_url, survey=survey[:-1], outcomes=outcomes)
    )
    asked = len(stand_in.requests)

    outcome = sim2human("study", "amend", "persuasion", path, "--reason", "A coding slip.")

    assert "survey › empathy › reversed: from “no” to “yes”." in outcome.stdout
    assert "now exploratory" in outcome.stderr
    [row] = site.rows()
    assert (row["gave"], row["empathy"], row["survey_empathy"], row["survey_comments"]) == (
        "1.0",
        "5.0",
        "3",
        "Fine.",
    )
    assert len(stand_in.requests) == asked
    again = sim2human("study", "amend", "persuasion", path, "--reason", "Again.")
    assert (again.status, "nothing to amend" in again.stderr) == (1, True)


def test_a_corrected_coding_outlasts_a_later_rewording(site):
    site.open_study()
    researcher = site.researcher()

    for change in ({"survey.2.reversed": "on"}, {"survey.2.prompt": "Did it understand you?"}):
        site.person().reach_chat().hurry(empathy="7")
        researcher.edit("survey", change)
        researcher.amend()

    assert [row["empathy"] for row in site.rows()] == ["1.0", "1.0"]


def test_exclusion_rules_shape_the_per_protocol_analysis_and_leave_the_primary_one_whole(site):
    arms = protocol_data(site.model_url)["arms"][:2]
    site.open_study(arms=arms, exclusions=[{"signal": "attention_failures", "above": 0}])
    for answer in ("2", "2", "2", "5"):
        site.person().reach_chat().hurry(attention=answer)
    site.move(Status.CLOSED)

    out = site.export()

    last = read_csv(out / "participants.csv")[-1]
    assert (last["included"], last["per_protocol"], last["paid"]) == ("true", "false", "true")
    assert last["broken_rules"] == "attention failures above 0"
    totals = [
        int(row["n"]) + int(row["n_control"])
        for name in ("contrasts.csv", "contrasts-per-protocol.csv")
        for row in read_csv(out / name)[:1]
    ]
    assert totals == [4, 3]
