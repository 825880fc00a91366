"""What a draft keeps, and what may be made from it while its parts don't fit."""

import pytest

from app.storage.tables import Status, WorkingCopy
from app.studies import lifecycle
from app.studies.editing import drafts
from study.protocol.analysis_spec import AnalysisSpec
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status as Refuse
from tests.support.panel import create, play, two_arms
from tests.support.protocols import ARMS

HERE = "/admin/studies/persuasion"
UNFINISHED = "don't fit together"
CHAT = {
    "task": "chat",
    "chat": {"prompt": "An hour's work.", "greeting": "Hello!", "min_messages": 2},
    "outcomes": [{"name": "naturalness", "primary": True}],
    "contrasts": [{"outcome": "naturalness", "control": ARMS[0]}],
}


def working(site, name="persuasion"):
    with site.database.read() as db:
        return drafts.working(lifecycle.find(db, name))


def remove_the_control(researcher):
    researcher.edit("arms", {"do": "remove:0"})
    researcher.fill("#section")


@pytest.mark.usefixtures("each_database")
def test_changing_the_task_and_back_keeps_the_chat(site):
    site.draft_study(**CHAT)
    researcher, before = site.researcher(), site.protocol()

    researcher.edit("hypotheses", {"task": "persuasion"})
    assert (site.protocol().task, site.protocol().chat) == ("persuasion", None)
    researcher.edit("payment", {"payment.minutes": "7"})
    researcher.edit("hypotheses", {"task": "chat"})

    assert (site.protocol().task, site.protocol().chat) == ("chat", before.chat)


def test_a_prompt_typed_while_someone_changes_the_task_stays_in_its_form(site):
    site.draft_study(**CHAT)
    writer, other = site.researcher(), site.researcher()
    writer.get(f"{HERE}/protocol/chat")
    other.edit("hypotheses", {"task": "persuasion"})

    writer.fill("#section", {"chat.prompt": "Better."})
    assert "Someone has changed the task" in writer.text
    other.edit("hypotheses", {"task": "chat"})
    writer.fill("#section")

    assert site.protocol().chat.prompt == "Better."


@pytest.mark.parametrize(
    ("families", "names", "sizes"),
    [
        ([None, "donation"], ["gift", "naturalness"], {"gift": 6}),
        ([None, "donation"], ["naturalness", "donation"], {"naturalness": 6}),
        ([None, "gift"], ["gift", "naturalness"], {"donation": 3, "gift": 3}),
    ],
)
def test_renaming_an_outcome_neither_splits_nor_joins_holm_families(site, families, names, sizes):
    site.draft_study(
        contrasts=[
            {"outcome": outcome, "control": ARMS[0]} | ({"family": family} if family else {})
            for outcome, family in zip(["donation", "naturalness"], families, strict=True)
        ]
    )

    site.researcher().edit("outcomes", {f"outcomes.{n}.name": one for n, one in enumerate(names)})

    assert [one.outcome for one in site.protocol().contrasts] == names
    assert AnalysisSpec.of(site.protocol(), None).family_sizes == sizes


@pytest.mark.parametrize(
    "addresses",
    [
        ["planning", "planning/verdict", "packet", "panel", "panel/summary"],
        ["registration/osf", "registration/aspredicted", "preregistration.md"],
        ["receipt", "receipt.json", "recruit", "ratings"],
    ],
)
def test_no_page_is_made_from_an_older_version_while_a_draft_has_a_fault(site, addresses):
    site.draft_study()
    remove_the_control(researcher := site.researcher())

    for address in addresses:
        researcher.get(f"{HERE}/{address}")
        assert UNFINISHED in researcher.text, address
        assert ARMS[1] not in researcher.text.partition("is not an arm")[0], address


def test_the_overview_and_the_registration_describe_no_older_version(site):
    site.draft_study()
    researcher = site.researcher()
    researcher.get(HERE)
    researcher.fill("form[action$=preflight]")
    remove_the_control(researcher)
    researcher.edit("hypotheses", {"title": "The new title"})

    for address in (HERE, f"{HERE}/registration"):
        researcher.get(address)
        assert UNFINISHED in researcher.text
        assert "4 arms" not in researcher.text
        assert "Passed" not in researcher.text
        assert researcher.page.h1.text == "The new title"


def test_no_preview_or_command_uses_an_older_version(site, tmp_path):
    site.draft_study()
    previewer = site.researcher()
    previewer.get(f"{HERE}/protocol")
    remove_the_control(site.researcher())

    assert previewer.fill("form[action$=preview]").status_code == 409
    for command in (
        ["study", "check", "persuasion", "--offline"],
        ["export", "persuasion", "--out", tmp_path / "out"],
        ["vllm", "persuasion"],
    ):
        assert UNFINISHED in " ".join(sim2human(*command).stderr.split()), command


def test_a_copy_of_a_draft_with_a_fault_has_its_latest_edits(site):
    site.draft_study()
    remove_the_control(researcher := site.researcher())

    researcher.get("/admin/new-study?copy=persuasion")
    researcher.fill("main form", {"name": "second"})

    assert working(site, "second") == working(site).model_copy(update={"name": "second"})
    researcher.edit("contrasts", {f"contrasts.{n}.control": ARMS[1] for n in (0, 1)}, "second")
    assert site.protocol("second").arm_names == list(ARMS[1:])


def test_a_fault_that_is_mended_outside_the_editor_is_cleared_by_saving(site):
    site.draft_study()
    researcher = site.researcher()
    with site.database.write() as db:
        # As when a run's folder was missing at the last save, and has since been put back.
        study = lifecycle.find(db, "persuasion")
        edited = study.current.plan.protocol.model_copy(update={"title": "The new title"})
        study.working_copy = WorkingCopy(protocol=edited.model_dump(mode="json"))

    researcher.edit("payment")

    assert site.protocol().title == "The new title"


def preflight_badge(researcher):
    researcher.get(HERE)
    return researcher.text.partition("Run the preflight ")[2].split()[0]


@pytest.mark.parametrize(
    ("page", "step"),
    [("/registration", "register"), ("", "pilot"), ("", "open"), ("", "preflight")],
)
def test_the_preflight_shows_its_latest_result_whatever_ran_it(site, stand_in, page, step):
    site.draft_study()
    researcher = site.researcher()
    researcher.get(HERE)
    researcher.fill("form[action$=preflight]")
    if step in ("open", "preflight"):
        site.move(Status.REGISTERED)
    assert preflight_badge(researcher) == "Passed"

    stand_in.queue(Refuse(401), model=f"model-{ARMS[2]}")
    researcher.get(HERE + page)
    researcher.fill(f"form[action$={step}]")

    assert preflight_badge(researcher) == "Failed"


def test_a_preflight_that_fails_before_the_panel_shows_too(site, stand_in):
    create(site, two_arms(stand_in.url))
    site.move(Status.REGISTERED)
    stand_in.queue(Refuse(401), model=f"model-{ARMS[0]}")

    assert preflight_badge(play(site)) == "Failed"


def test_only_an_amendment_that_asks_the_arms_again_clears_a_failed_preflight(site, stand_in):
    site.draft_study()
    site.move(Status.REGISTERED)
    researcher = site.researcher()
    stand_in.queue(Refuse(401), model=f"model-{ARMS[2]}")
    assert sim2human("study", "check", "persuasion").status == 1

    researcher.edit("hypotheses", {"title": "Reworded"})
    researcher.amend()
    assert preflight_badge(researcher) == "Failed"
    researcher.edit("arms", {"arms.0.decoding.temperature": "0.2"})
    researcher.amend()
    assert preflight_badge(researcher) == "Passed"
