import json
from dataclasses import replace

import pytest

from app.storage.tables import Status
from app.studies import lifecycle
from app.studies.snapshot import take_snapshot
from study.dialogue.episode import Episode, StopReason
from study.reports.receipt import make_receipt
from study.reports.report import report_page
from study.reports.snapshot import PanelEpisode
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.receipt_runs import (
    CHOOSER,
    COLLAPSED_AT_16,
    TRAINING,
    made_up_check,
    planted,
    receipt_of,
    warned,
)

HERE = "/admin/studies/persuasion"
NOWHERE = "http://127.0.0.1:9/v1"


def hosted(*names):
    return [
        {"name": name, "endpoint": {"url": NOWHERE, "model": f"model-{name}"}} for name in names
    ]


def create(site, **changes):
    outcome = sim2human("study", "create", write_protocol(site.folder, protocol_data(**changes)))
    assert outcome.status == 0, outcome.stderr


def snapshot_of(site):
    with site.database.read() as db:
        return take_snapshot(db, lifecycle.find(db, "persuasion"))


def from_the_command(site, *arguments):
    out = site.folder / "receipt"
    outcome = sim2human("receipt", *arguments, "--out", out)
    assert outcome.status == 0, outcome.stderr
    return outcome.stdout, {path.name: path.read_text() for path in out.iterdir()}


def test_outcomes_are_masked_everywhere_until_the_study_closes(site, stand_in):
    endpoint = {"url": stand_in.url, "model": "m"}
    site.open_study(arms=[{"name": name, "endpoint": endpoint} for name in ARMS[:2]])
    for _ in range(4):
        site.person().reach_chat().hurry(amount="1.37")
    reader = site.researcher("read-only")

    def everything():
        printed, files = from_the_command(site, "--study", "persuasion")
        for name, text in files.items():
            assert reader.get(f"{HERE}/{name}").text == text
        reader.get(f"{HERE}/receipt")
        shown = "".join([printed, *files.values(), reader.text])
        assert stand_in.url not in shown
        return json.loads(files["receipt.json"])["humans"], shown

    masked, shown = everything()

    assert "1.37" not in shown
    assert "4 assigned and 4 finished" in shown
    assert "Outcomes are masked until the data are locked" in reader.text
    assert not any(arm in json.dumps(masked) for arm in ARMS)
    assert (masked["sample"]["assigned"], list(masked["outcomes"])) == (4, ["unknown"])
    with site.database.read() as db:
        study = lifecycle.find(db, "persuasion")
        assert lifecycle.is_masked(db, study)
        assert masked["protocol_sha256"] == study.current.sha256
    assert sorted(site.log()[-3:]) == [
        ("command line", "made a receipt", ""),
        ("read-only", "downloaded", "receipt.html"),
        ("read-only", "downloaded", "receipt.json"),
    ]

    site.move(Status.CLOSED)
    humans, shown = everything()

    assert "masked until" not in shown
    assert "Donation ($) primary 1.37 no interval, n = 2" in reader.text
    assert [(one["arm"], one["n"], one["mean"]) for one in humans["outcomes"][0]["arms"]] == [
        (arm, 2, 1.37) for arm in ARMS[:2]
    ]
    assert "not estimable" in humans["contrasts"][0]["p_adjusted"]["unknown"]
    assert humans["contrasts"][0]["significant"] is False
    assert not any(humans[label] for label in ("simulated", "pilot", "exploratory"))


@pytest.mark.parametrize(
    ("labels", "kind", "caption"),
    [
        ({"simulated": True}, "simulated_participants", "Simulated participants: the sample"),
        (
            {"pilot": True, "exploratory_because": "this is a pilot"},
            "exploratory",
            "Pilot participants, exploratory: the sample",
        ),
    ],
)
def test_a_rehearsal_or_a_pilot_never_reads_as_the_studys_people(site, labels, kind, caption):
    site.draft_study()

    files = make_receipt((), replace(snapshot_of(site), **labels), masked=False).files

    receipt = json.loads(files["receipt.json"])
    assert receipt["warnings"][0]["kind"] == kind
    assert labels.items() <= receipt["humans"].items()
    assert caption in files["receipt.html"]
    assert "People" not in files["receipt.html"]


def test_a_study_keeps_its_runs_and_a_sound_one_raises_no_warning(site):
    base, single = (planted(site.folder / name, like=name) for name in ("base", "single"))
    twin = planted(site.folder / "again/single", seed=1)
    create(
        site,
        arms=[
            {"name": ARMS[0], "run": str(base)},
            {"name": ARMS[1], "run": str(single), "other_runs": [str(twin)]},
        ],
    )

    snapshot = snapshot_of(site)
    short = replace(snapshot.conduct, episodes=snapshot.conduct.episodes[:-1])

    # Giving one of the study's own runs again changes nothing.
    receipt = receipt_of(single, study=snapshot, masked=True)

    assert receipt["warnings"] == []
    assert list(warned(receipt_of(study=replace(snapshot, conduct=short), masked=True))) == [
        "unfinished_panel"
    ]
    assert receipt["training"]["seeds"] == {"single": [0, 1]}
    assert receipt["training"]["arms"][1]["checkpoints"] == [
        {"run": "single", "step": 16},
        {"run": "single #2", "step": 16},
    ]
    assert [one["simulator"] for one in receipt["uses"]["study_panel"]] == [
        one["id"] for one in receipt["simulators"]
    ]
    own, on_study = receipt["results"]["runs"][0], receipt["results"]["study_panel"]["arms"][0]
    assert on_study["held_out"]["donation"]["interval"] == pytest.approx(
        own["final"]["held_out"]["donation"]["interval"]
    )


@pytest.mark.parametrize(
    "source",
    [
        {"endpoint": {"url": f"{NOWHERE}/hush", "model": "m", "api_key_env": "HUSH_KEY"}},
        {"weights": {"base": "/home/hush/model"}},
    ],
)
def test_an_export_never_tells_where_a_training_simulator_was(site, source):
    frozen = {"name": "frozen", "family": "other", "use": "training", **source}
    changes = dict.fromkeys((TRAINING, "panel.simulators.0", "recipe.simulator"), frozen)
    runs = [planted(site.folder / name, changes, like=name) for name in ("single", "ensemble")]
    create(site, arms=[{"name": a, "run": str(run)} for a, run in zip(ARMS, runs, strict=False)])

    outcome = sim2human("export", "persuasion", "--out", site.folder / "export")

    assert outcome.status == 0, outcome.stderr
    files = {path.name: path.read_bytes() for path in (site.folder / "export").rglob("*.*")}
    plan = snapshot_of(site).conduct.registration.plan
    assert b"frozen" in files["receipt.json"]
    assert [name for name, content in files.items() if b"hush" in content.lower()] == []
    # This is the text that registration hashes and an export then holds.
    assert "hush" not in plan.model_dump_json().lower()
    assert plan.rehearsal_model.base == CHOOSER


def test_what_only_a_study_can_get_wrong(site):
    run = planted(site.folder / "verbalized", COLLAPSED_AT_16, like="verbalized")
    served = {"name": "served", "family": "new", "use": "held-out"}
    create(
        site,
        arms=[
            hosted(ARMS[0])[0] | {"decoding": {"temperature": 1.9}},
            {"name": ARMS[1], "run": str(run), "step": 16},
        ],
        panel={"simulators": [served | {"endpoint": {"url": NOWHERE, "model": CHOOSER}}]},
    )
    snapshot = snapshot_of(site)
    played = [
        PanelEpisode(ARMS[0], "served", index, Episode("s", (), reason, outcomes), 10, index > 0)
        for index, (reason, outcomes) in enumerate(
            [
                (StopReason.FINISHED, {"donation": 0.5}),
                (StopReason.FINISHED, {"donation": 1.5}),
                (StopReason.TIMEOUT, None),
            ]
        )
    ]
    looked = replace(snapshot.conduct.registration, unblinded_at=("2026-03-01T09:00:00+00:00",))
    conduct = replace(snapshot.conduct, registration=looked, withdrawn_by_an_unmasked_researcher=1)
    snapshot = replace(snapshot, conduct=replace(conduct, episodes=played))
    other_seed = planted(site.folder / "spare", {"recipe.seed": 1}, like="verbalized")

    receipt = receipt_of(other_seed, study=snapshot, masked=True)

    found = warned(receipt)
    assert {kind: one["runs"] for kind, one in found.items()} == {
        "family_overlap": ["verbalized"],
        "selected_on_reported": ["verbalized"],
        "step_picked_by_hand": ["verbalized"],
        "collapse": ["verbalized"],
        "unequal_decoding": [],
        "unblinded_early": [],
        "withdrawn_unmasked": [],
        "unfinished_panel": [],
        "post_hoc_panel": [],
        "training_not_known": [],
        "run_not_in_study": ["spare"],
        "one_seed": ["verbalized"],
    }
    assert f"the arm “{ARMS[1]}” serves (step 16)" in found["collapse"]["message"]
    assert "temperature" in found["unequal_decoding"]["keys"]
    assert "scores for 2 of its 8 episodes" in found["unfinished_panel"]["message"]
    assert "played or chosen after" in found["post_hoc_panel"]["message"]
    assert found["selected_on_reported"]["message"].startswith("The study's panel reports “served”")
    assert (
        "step 16 of “verbalized”, not the selected step 8"
        in found["step_picked_by_hand"]["message"]
    )
    assert receipt["training"]["arms"][0]["checkpoints"] == {"unknown": "it is a hosted model"}
    scored, unplayed = receipt["results"]["study_panel"]["arms"]
    # R: t.test(c(0.5, 1.5))$conf.int. The time-out is missing data, and no zero.
    assert scored["held_out"]["donation"]["interval"] == [0, 2]  # Cut to the scale.
    assert (scored["post_hoc_episodes"], list(unplayed["held_out"])) == (2, ["unknown"])
    page = make_receipt((), snapshot, masked=False).files["receipt.html"]
    assert "Of 3 episodes, 1 had no score" in page
    assert "has not played its 4 episodes" in page


def test_the_report_and_the_receipt_give_the_checks_and_name_whoever_has_none(site):
    checks = [
        made_up_check("warm-start", "training", competent=0.5, idle=0.15),
        made_up_check("gpt2-p4g", "held-out", competent=0.3, idle=0.28),
    ]
    run = planted(site.folder / "single", {"checks": checks})
    added = hosted("added")[0] | {"family": "other", "use": "held-out"}
    create(
        site,
        arms=[*hosted(ARMS[0]), {"name": ARMS[1], "run": str(run)}],
        panel={"simulators": [added], "keep_run_simulators": True},
    )
    snapshot = snapshot_of(site)

    receipt, report = receipt_of(study=snapshot), report_page(snapshot)

    warning = warned(receipt)["failed_check"]
    assert (warning["simulator"], "trained" in warning["message"]) == ("gpt2-p4g", False)
    assert receipt["checks"]["not_checked"] == ["smollm2-360m", "added"]
    for text in ("passed", "does not follow", "is on record for “smollm2-360m” and “added”"):
        assert text in report
