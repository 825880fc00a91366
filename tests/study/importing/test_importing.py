import hashlib
import io
import tomllib

import openpyxl
import pytest
import tomli_w

from study.common.errors import UserError
from study.importing import panel as panel_reading
from study.importing.imported import read_study
from study.importing.layout import read_layout
from study.importing.reading.grids import TableFile
from study.importing.short_protocol import EXAMPLE
from study.reports.snapshot import NOT_PREREGISTERED
from tests.support.protocols import protocol_data

PROTOCOL = {
    "title": "Gifts",
    "arms": ["old", "new"],
    "outcomes": [{"name": "gift", "primary": True, "minimum": 0, "maximum": 2}],
    "contrasts": [{"outcome": "gift", "control": "old"}],
}
GIFT, FISHER = PROTOCOL["outcomes"][0], [{"outcome": "gift", "control": "old", "test": "fisher"}]
TRUST = {"name": "trust", "items": ["Q 1", "Q-1"], "reversed": ["Q-1"], "minimum": 1, "maximum": 7}
SIMULATORS = [{"name": "qwen", "family": "Qwen", "use": "held-out"}]
TABLE = "participant,arm,scenario,gift\na,old,rent,0\nb,new,trip,1.5\nc,old,trip,\nd,new,rent,2\n"
PANEL = "arm,simulator,scenario,gift\nold,qwen,rent,1\nnew,qwen,TRIP,2\nnew,Qwen,rent,\n"


def read(table=TABLE, *, panel=None, protocol=PROTOCOL, sheet=None, **changes):
    layout = read_layout(tomli_w.dumps(protocol | changes), source="p.toml")
    content = table if isinstance(table, bytes) else table.encode()
    played = panel and TableFile("panel.csv", panel.encode())
    return read_study(TableFile("data/t.csv", content), layout, panel=played, sheet=sheet)


def column(imported, name):
    return [row[name] for row in imported.snapshot.participants]


def with_column(name, *values):
    cells = zip(TABLE.splitlines(), [name, *values], strict=True)
    return "".join(f"{line},{value}\n" for line, value in cells)


def test_a_table_becomes_a_snapshot_that_says_where_it_came_from():
    table = with_column("comment", "hi", "", "", "") + "Total,,,3.5\n"

    imported = read(table)

    snapshot = imported.snapshot
    assert snapshot.exploratory_because == NOT_PREREGISTERED
    assert snapshot.source.sha256 == hashlib.sha256(table.encode()).hexdigest()
    assert snapshot.participants[2] == {
        **{"participant": "row-3", "arm": "old", "scenario": "trip", "status": "dropout"},
        **{"simulated": False, "pilot": False, "gift": None},
        **{"included": False, "exclusion_reason": "no outcome was recorded"},
        **{"per_protocol": False, "broken_rules": None},
    }
    assert imported.notes == [
        "Read 4 participants from t.csv.",
        "By arm: 2 in 'old', 2 in 'new'.",
        "Scenarios: 2.",
        "Outcome gift: 3 numbers from 0 to 2, 1 missing.",
        "Left out line 6: no arm.",
        "Columns ignored: 'comment'.",
    ]


def test_a_rule_spares_the_primary_analysis_and_imputation_keeps_a_dropout():
    imported = read(
        with_column("Speed", "-3", "", "0", "9"),
        exclusions=[{"signal": "Speed", "below": -2, "above": 8}],
        analysis={"missing": "multiple-imputation"},
    )

    assert column(imported, "included") == [True] * 4
    assert column(imported, "per_protocol") == [False, True, False, False]
    assert column(imported, "broken_rules")[0] == "Speed below -2 or above 8"
    assert "Speed" not in imported.snapshot.columns


def test_a_scale_is_the_mean_of_its_recoded_items_which_are_kept_as_answered():
    imported = read(
        "arm,Q 1,Q-1\nold,7,1\nnew,2,5\nnew,4,\n",
        scales=[TRUST],
        outcomes=[
            {"name": "trust", "primary": True},
            {"name": "gift", "source": "trust", "at_least": 7},
        ],
    )

    assert column(imported, "trust") == [7, 2.5, None]
    assert column(imported, "gift") == [1, 0, None]
    (scale,) = imported.snapshot.design.scales
    assert [column(imported, item) for item in scale.items] == [[7, 2, 4], [1, 5, None]]
    assert scale.reversed == scale.items[1:]


def test_a_covariate_is_numbers_or_categories_under_a_name_of_its_own():
    imported = read(
        "arm,gift,status,Âge\nold,1,Single,30\nnew,1,single,NA\nold,0,Wed,41.5\nnew,2,Single,22\n",
        analysis={"covariates": ["status", "Âge"]},
    )

    assert [one.numeric for one in imported.snapshot.design.covariates] == [False, True]
    assert column(imported, "questionnaire_status") == ["Single", "Single", "Wed", "Single"]
    assert column(imported, "questionnaire_age") == [30, None, 41.5, 22]
    assert column(imported, "status") == ["completed"] * 4


@pytest.mark.parametrize(
    ("values", "changes", "binary"),
    [
        ("0 1", {"outcomes": [GIFT | {"maximum": 1}]}, True),
        ("0 0.5", {"outcomes": [GIFT | {"maximum": 1}]}, False),
        ("0 1", {}, False),
        ("no yes", {"contrasts": FISHER}, True),
    ],
)
def test_an_outcome_is_binary_by_its_range_or_its_test(values, changes, binary):
    table = "arm,gift\nold,{}\nnew,{}\n".format(*values.split())

    assert read(table, **changes).snapshot.design.outcomes[0].binary is binary


def test_no_identifier_is_carried_over_and_masked_labels_stay_apart():
    secrets = ["5f8d04b2c1a9e3d7b6a4c2e0", "ann@example.org", "bo@example.org", "+44 7700 900123"]
    pid, ann, bo, phone = secrets
    table = f"""participant,arm,gift,scenario,recruiter,{phone}
        {pid},old,1,{pid},{ann},{bo}
        {ann},new,2,{phone},{bo},
        {bo},new,0,{pid},{ann},
        Write to {ann},,,,,"""

    imported = read(table, analysis={"covariates": ["recruiter"]})

    assert [secret for secret in secrets if secret in repr(imported)] == []
    assert column(imported, "scenario") == ["[id] (1)", "[phone] (2)", "[id] (1)"]
    assert len(set(column(imported, "questionnaire_recruiter"))) == 2


@pytest.mark.parametrize(
    "table",
    [
        "Gifts\n\nParticipant;ARM;Scenario;Gift\na;Old;rent;0\nb;new;trip;1,5\nc;old;trip;NA\n"
        "Participant;ARM;Scenario;Gift\nd;new ;rent;2\n".encode("utf-16"),
        TABLE.replace("1.5", "$1.50").replace(",", "\t").replace("\n", "\r\n"),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(table):
    assert read(table).snapshot.participants == read().snapshot.participants


def test_a_workbooks_sheet_is_chosen_and_its_numbers_name_arms():
    workbook, saved = openpyxl.Workbook(), io.BytesIO()
    for name, gift in (("Raw", 0), ("Clean", 1.25)):
        for row in [("Group", "gift"), (1, gift), (2, 2)]:
            (workbook[name] if name in workbook else workbook.create_sheet(name)).append(row)
    workbook.save(saved)

    imported = read(
        saved.getvalue(),
        sheet="clean",
        arms=["1", "2"],
        columns={"arm": "Group"},
        contrasts=[{"outcome": "gift", "control": "1"}],
    )

    assert (column(imported, "arm"), column(imported, "gift")) == (["1", "2"], [1.25, 2])


@pytest.mark.parametrize(
    ("table", "note"),
    [
        ("arm,gift\nold,1\n", "No participant id column"),
        ("arm,gift\nold,1\n", "No scenario column"),
        (TABLE.replace("a,old,rent", "a,old,"), "No scenario on line 2"),
        (TABLE.replace("a,old,rent", "a,old,rent."), "took 'rent.' and 'rent' as different"),
        (with_column("included", "true", "false", "false", "true"), "Kept line 3, though"),
        (with_column("simulated", *["TRUE"] * 4), "Read 4 simulated participants"),
    ],
)
def test_what_was_assumed_is_said(table, note):
    assert note in "\n".join(read(table).notes)


BY_X = {"analysis": {"covariates": ["x"]}}
MANY = "arm,gift,{}\n" + "".join(f"old,1,s{n // 2}\n" for n in range(500))


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (TABLE + "A,new,rent,1\n", {}, "One participant is on lines 2, 6. The participant is"),
        (TABLE + "e,old,rent,-99\nf,old,rent,3\n", {}, "Line 6: '-99' is out of range.*line 7"),
        (TABLE + "e,neww,rent,1\n", {}, "Line 6: 'neww' is not an arm.*Did you mean 'new'"),
        (TABLE.replace("b,new", "b,"), {}, "Line 3: there is no arm.*Fill in"),
        (TABLE + "e,,rent,1\nf,,rent,2\n", {}, "Line 6: there is no arm.*Fill in"),
        (
            with_column("x", 1, 2, 3, 4) + "e,,rent,,5\n",
            {"outcomes": [GIFT, {"name": "x"}]},
            "Line 6: there is no arm, though 'x' has a value",
        ),
        ("arm,gift\n,1\n,2\n", {}, "Line 2: there is no arm"),
        (TABLE + "e,old,rent,lots\n", {}, "'gift'. Line 6: 'lots' is not a number. Write"),
        (TABLE, {"contrasts": FISHER}, "Line 3: the outcome is 1.5.*`at_least`"),
        (with_column("x", *"wxyz"), BY_X, "Line 2: each of the 4 rows.*Group"),
        (with_column("x", "30", "41", "secret", "22"), BY_X, "Line 4: 'secret' is not a number"),
        (with_column("x", "a", "a", "b" * 2001, "a"), BY_X, "Line 4: .*over 2,000 characters"),
        (MANY.format("x"), BY_X, "Line 102: there are over 50 categories"),
        (MANY.format("scenario"), {}, 'Line 402: .*over 200.*scenario = ""'),
        ("arm,gift\n" + "old,1\n" * 100_001, {}, "100,001 rows, and the limit is 100,000"),
        ("Title\narm,gifts\nold,1\n", {}, "no column 'gift'. Did you mean 'gifts'.*line 2"),
        (TABLE, {"columns": {"scenario": "task"}}, "no column 'task'"),
        (TABLE, {"exclusions": [{"signal": "x", "above": 1}]}, "no column 'x'"),
        (TABLE + "e,old,rent,1,5\n", {}, "t.csv. Line 6 has 5 fields"),
        ("arm;gift\nold;1.250\n", {}, "'gift'. Line 2: '1.250' could be.*--decimal"),
        (with_column("simulated", 0, 1, 0, 0), {}, "Line 3: .*as simulated, and line 2 is not"),
        (with_column("pilot", "soon", 0, 0, 0), {}, "Line 2: 'soon' is not true or false"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_with_the_line_and_a_remedy(table, changes, message):
    with pytest.raises(UserError, match=message):
        read(table, **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "Upgrade sim2human"),
        ({"outcomes": [GIFT | {"maxium": 3}]}, r"\[1\].maxium: unknown key. Did you mean"),
        ({"arms": ["old", "new", "New "]}, r"arms\[3\]: 'New' is listed twice"),
        ({"arms": ["olde", "new"]}, "control: 'old' is not an arm. Did you mean 'olde'"),
        ({"contrasts": FISHER * 2}, "compared twice"),
        ({"contrasts": [FISHER[0] | {"arms": ["old"]}]}, "'old' is the control"),
        ({"outcomes": [GIFT | {"primary": False}]}, "mark at least one"),
        ({"outcomes": [GIFT | {"minimum": 2}]}, "`minimum` must be less"),
        ({"outcomes": [GIFT | {"at_least": 3}]}, "at_least: it must be"),
        ({"outcomes": [GIFT, {"name": "status"}]}, "the export uses 'status'"),
        ({"outcomes": [GIFT | {"source": "trust"}], "scales": [TRUST]}, "scale gives its range"),
        ({"scales": [TRUST | {"reversed": ["Q 2"]}]}, "'Q 2' is not one of its items"),
        ({"analysis": {"covariates": ["Participant"]}}, "both the participant and a covariate"),
        ({"analysis": {"covariates": ["gift"]}}, "both an outcome and a covariate"),
        ({"analysis": {"covariates": list("abcdefghijk")}}, "the limit is 10"),
        ({"exclusions": [{"signal": "x"}]}, "give `below`, `above`, or both"),
        ({"simulators": SIMULATORS * 2}, "'qwen' is listed twice"),
    ],
)
def test_a_bad_protocol_is_refused_at_its_key(changes, message):
    with pytest.raises(UserError, match=message):
        read(**changes)


def test_the_consoles_example_is_a_protocol():
    imported = read("arm,quality\nbaseline,1\ncandidate,5\n", protocol=tomllib.loads(EXAMPLE))

    assert column(imported, "quality") == [1, 5]


def test_a_full_protocol_needs_no_run_or_corpus_and_must_still_fit_together():
    data = protocol_data(built_in="customer-service", exclusions=[])
    data["scenarios"] = [{"name": "retail-7"}]
    data["arms"][0] = {"name": "aardvark", "run": "runs/gone"}
    names = [outcome["name"] for outcome in data["outcomes"]]
    table = f"arm,scenario,{','.join(names)}\naardvark,retail-7{',1' * len(names)}\n"

    imported = read(table, protocol=data)

    assert column(imported, "success") == [1]
    assert any("nothing was reversed" in note for note in imported.notes)
    with pytest.raises(UserError, match="'absent' is not a measure"):
        read(table, protocol=data, outcomes=[*data["outcomes"], {"name": "absent"}])


def test_a_panels_table_gives_episodes_on_peoples_scenarios():
    snapshot = read(
        with_column("liking", 1, 2, 3, 4),
        panel=PANEL,
        outcomes=[GIFT, {"name": "liking"}],
        simulators=SIMULATORS,
    ).snapshot

    assert [one.objective for one in snapshot.design.outcomes] == [True, False]
    assert [list(row.values()) for row in snapshot.panel] == [
        ["old", "qwen", "rent", 0, None, None, True, 1],
        ["new", "qwen", "trip", 1, None, None, True, 2],
        ["new", "qwen", "rent", 0, None, None, True, None],
    ]
    assert not snapshot.simulated


def test_episodes_are_matched_across_arms_only_if_the_table_says_so():
    def numbers(*names):
        rows = [f"{arm},qwen,1,{name}" for arm in ("old", "new") for name in names]
        panel = "\n".join(["arm,simulator,gift,episode", *rows])
        snapshot = read("arm,gift\nold,1\n", panel=panel, simulators=SIMULATORS).snapshot
        return [row["episode"] for row in snapshot.panel]

    assert numbers("x", "y") == [0, 1, 0, 1]
    assert numbers("", "") == [0, 1, 2, 3]


@pytest.mark.parametrize("at_least", [2, 0])
def test_zeros_and_ones_under_an_outcomes_name_are_not_cut_a_second_time(at_least):
    cut = {"outcomes": [GIFT | {"minimum": -2, "at_least": at_least}], "simulators": SIMULATORS}
    finished = PANEL.replace(",2", ",0")

    with pytest.raises(
        UserError, match=r"panel.csv, column 'gift'. It holds only 0 and 1.*`source`"
    ):
        read(panel=finished, **cut)
    with pytest.raises(UserError, match=r"t.csv, column 'gift'. It holds only 0 and 1"):
        read("arm,gift\nold,0\nnew,1\n", **cut)
    assert read(panel=PANEL, **cut).snapshot.panel[1]["gift"] == 1


def test_income_brackets_keep_their_names():
    brackets = ["25000-49999", "50000-74999"] * 2

    imported = read(with_column("x", *brackets), **BY_X)

    assert column(imported, "questionnaire_x") == brackets


def test_a_panel_keeps_its_own_personas_and_its_admission_of_being_post_hoc():
    panel = "arm,simulator,scenario,post_hoc,gave\nold,qwen,miser,true,1\nnew,qwen,saint,false,0\n"
    gave = {"name": "gave", "source": "gift", "at_least": 1}

    snapshot = read(
        "arm,gift\nold,1\n", panel=panel, outcomes=[GIFT, gave], simulators=SIMULATORS
    ).snapshot

    assert [(row["scenario"], row["post_hoc"], row["gave"]) for row in snapshot.panel] == [
        ("miser", True, 1),
        ("saint", None, 0),
    ]


@pytest.mark.parametrize(
    ("panel", "simulators", "message"),
    [
        (PANEL, [], r"how the simulators of panel.csv were used: 'qwen'.*\[\[simulators\]\]"),
        (PANEL + "old,llama,rent,1\n", SIMULATORS, "Line 5: 'llama' is not a simulator"),
        (PANEL + ",qwen,rent,1\n", SIMULATORS, "Line 5: there is no arm"),
        (PANEL + "old,,rent,1\n", SIMULATORS, "'simulator'. Line 5: the cell is empty"),
        (PANEL + "old,qwen,tripp,1\n", SIMULATORS, "Line 5: no participant met.*mean 'trip'"),
        (PANEL + "old,qwen,rent,-99\n", SIMULATORS, "panel.csv, column 'gift'. Line 5: '-99'"),
        (PANEL + "old,qwen,rent,1\n", SIMULATORS, "3 distinct episodes"),
        ("arm,simulator,gift\nold,qwen,1\n", SIMULATORS, "People had scenarios"),
        ("arm,simulator,scenario\nold,qwen,rent\n", SIMULATORS, "no column for any outcome"),
        ("arm,simulator,scenario,episode,gift\n" + "old,qwen,rent,7,1\n" * 2, SIMULATORS, "2, 3"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_bad_panel_is_refused(panel, simulators, message, monkeypatch):
    monkeypatch.setattr(panel_reading, "MAX_DISTINCT_EPISODES", 2)

    with pytest.raises(UserError, match=message):
        read(panel=panel, simulators=simulators)
