"""Each forger recomputes the manifest's hashes, so that those alone would catch nothing."""

import pytest

from tests.support.forging import (
    PEOPLE,
    everywhere,
    remove,
    replace_text,
    set_cell,
    set_manifest,
    verified,
)


def swap_arms(rows):
    other = next(row for row in rows[1:] if row["arm"] != rows[0]["arm"])
    rows[0]["arm"], other["arm"] = other["arm"], rows[0]["arm"]


def flip_a_success(rows):
    row = next(row for row in rows if row["success"] == "0.0")
    row["success"] = "1.0"


def other_checkpoint(rows):
    rows[0]["checkpoint"] = str(int(rows[0]["checkpoint"]) % 3 + 1)


def call_it_a_withdrawal(rows):
    kept = {
        "participant",
        "arm",
        "scenario",
        "simulated",
        "pilot",
        "protocol_version",
        "checkpoint",
    }
    rows[0].update(dict.fromkeys(rows[0].keys() - kept, ""), status="withdrawn")
    rows[0].update(exclusion_reason="withdrew", included="false", per_protocol="false")


def empty_the_first_chat(rows):
    rows[0].update(events=[], messages=[])


FORGERIES = {
    "an arm swapped in the table": (
        everywhere(swap_arms, PEOPLE[:1]),
        {"randomisation": "disagree", "participants": "no transcript"},
    ),
    "an arm swapped everywhere": (everywhere(swap_arms), {"randomisation": "› arm is"}),
    "another checkpoint": (
        everywhere(other_checkpoint, PEOPLE[:2]),
        {"randomisation": "› checkpoint is"},
    ),
    "a participant dropped from the table": (
        everywhere(lambda rows: rows.pop(0), PEOPLE[:1]),
        {"randomisation": "participants.csv lacks", "contrasts.csv": "› n"},
    ),
    "participants dropped everywhere": (
        everywhere(lambda rows: [rows.pop(0) for _ in range(8)]),
        {"randomisation": "Somebody is missing"},
    ),
    "a participant counted twice": (
        everywhere(lambda rows: rows.append(rows[0] | {"participant": "twin"})),
        {"randomisation": "was given 2 times"},
    ),
    "a stratum made up": (
        everywhere(lambda rows: rows[0].update(stratum='["new"]'), PEOPLE[:2]),
        {"randomisation": "does not allow"},
    ),
    "one more gap than there are withdrawals": (
        everywhere(lambda rows: [rows.pop(at) for at in (3, 1, 0)]),
        {"randomisation": "Somebody is missing"},
    ),
    "a changed outcome": (
        everywhere(flip_a_success, PEOPLE[:1]),
        {"contrasts.csv": "row 2 › estimate is", "transfer.csv": "› people is"},
    ),
    "a changed rating": (
        set_cell("participants.csv", 0, ease="1.25"),
        {"participants": "› ease is 1.25", "contrasts.csv": "row 4"},
    ),
    "someone left out by hand": (
        set_cell("participants.csv", 0, included="false"),
        {"participants": "› included is false, and should be true"},
    ),
    "a changed p": (
        set_cell("contrasts.csv", 1, p_adjusted="0.049"),
        {"contrasts.csv": "row 3 › p_adjusted is 0.049"},
    ),
    "a contrast left out": (
        everywhere(list.pop, ["contrasts-per-protocol.csv"]),
        {"contrasts-per-protocol.csv": "2 rows, and should have 3"},
    ),
    "a changed panel": (
        set_cell("panel.csv", 2, success="0"),
        {"panel": "row 4 › success is 0.0, and should be 1.0", "transfer.csv": "› panel is"},
    ),
    "a withdrawal that leaves a chat and ratings": (
        everywhere(call_it_a_withdrawal, PEOPLE[:1]),
        {"withdrawals": "still has a chat", "ratings": "was rated, and has no data"},
    ),
    "a withdrawal that leaves answers": (
        set_cell("participants.csv", 2, survey_naturalness="3"),
        {"withdrawals": "survey_naturalness is '3', and should be empty"},
    ),
    "a chat that is left in messages.csv": (
        everywhere(empty_the_first_chat, PEOPLE[2:]),
        {"participants": "transcript lacks the agent's message at 0"},
    ),
    "an early look passed over": (
        set_manifest(exploratory=False, exploratory_because=None),
        {"blinding": "it was unblinded, and then closed with"},
    ),
    "a failed check hidden": (
        set_cell("participants.csv", 4, attention_failures="0"),
        {"participants": "attention_failures is 0, and should be 1"},
    ),
    "a count of messages": (
        set_cell("participants.csv", 0, user_messages="9"),
        {"participants": "user_messages is 9, and should be 1"},
    ),
    "half a success": (
        set_cell("participants.csv", 0, success="0.5"),
        {"ranges": "row 2 › success is 0.5, and should be 0 or 1"},
    ),
    "a score for a failed episode": (
        set_cell("panel.csv", 0, success="2"),
        {"panel": "success is 2.0, and should be empty", "ranges": "panel.csv, row 2"},
    ),
    "a post hoc panel passed off": (
        set_cell("panel.csv", 1, post_hoc="false"),
        {"panel": "row 3 › post_hoc is false"},
    ),
    "an episode dropped": (everywhere(list.pop, ["panel.csv"]), {"panel": "has 7 episodes"}),
    "tables that nothing gives": (
        remove("panel.csv", "panel-transcripts.jsonl"),
        {"gaps.csv": "can't be recomputed", "simulator-ranks.csv": "no such table"},
    ),
    "a rater's answer": (
        set_cell("ratings.csv", 0, tact="4.5"),
        {"ratings": "› ratings_tact is", "agreement.csv": "› icc_single is"},
    ),
    "a column that is not described": (
        everywhere(lambda rows: rows.pop(0), ["codebook.csv"]),
        {"codebook": "participants.csv › participant is not in it"},
    ),
    "a label taken off": (
        set_cell("contrasts.csv", 0, exploratory="false"),
        {"contrasts.csv": "› exploratory is false"},
    ),
    "another seed": (set_manifest(seed="1" * 32), {"seed": "not the registered one"}),
    "the seed held back": (set_manifest(seed=None, status="open"), {"seed": "gives no seed"}),
    "an amendment held back": (set_manifest(amendments=[]), {"registration": "amendment-1.json"}),
    "a changed analysis plan": (
        replace_text("analysis-plan.json", '"ols"', '"welch"'),
        {"analysis plan": "comparisons 2 › test is 'welch', and should be 'ols'"},
    ),
    "a changed protocol": (
        replace_text("protocol.toml", "alpha = 0.05", "alpha = 0.1"),
        {"protocol": "alpha is 0.1"},
    ),
    "a changed registration": (
        replace_text("registration.json", '"alpha":0.05', '"alpha":0.1'),
        {"registration": "registration.json has the SHA-256"},
    ),
    "text among the numbers": (
        set_cell("participants.csv", 3, success="yes"),
        {"results": "participants.csv, row 5 has 'yes' under 'success'"},
    ),
    "a plan of another shape": (
        lambda folder: (folder / "amendment-1.json").write_text('{"protocol": 1}'),
        {"protocol": "not as sim2human writes"},
    ),
    "a later format": (set_manifest(format=2), {"manifest": "Upgrade sim2human"}),
    "a broken manifest": (set_manifest(amendments=3), {"manifest": "amendments"}),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_fails(copy, name, monkeypatch):
    forge, expected = FORGERIES[name]
    if not any(check.endswith((".csv", "results")) for check in expected):
        # These take nearly all of the time.
        monkeypatch.setattr("study.export.verify.result_checks", lambda _: [])
    forge(copy)

    checks = verified(copy)

    assert checks.get("files", "passed").startswith("passed")
    for check, words in expected.items():
        assert checks[check].startswith("failed"), checks[check]
        assert words in checks[check]
