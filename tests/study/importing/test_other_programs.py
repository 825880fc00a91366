"""Tables as Qualtrics, Prolific, oTree and SPSS write them, through both commands."""

import csv
import io
import json
import tomllib
from pathlib import Path

import openpyxl
import pytest
import tomli_w

from study.common.errors import UserError
from study.importing.imported import read_study
from study.importing.layout import read_layout
from study.importing.reading.grids import TableFile
from tests.support.cli import sim2human
from tests.support.site import read_csv

TABLES = Path(__file__).parent / "tables"
PLAN = tomllib.loads((TABLES / "plan.toml").read_text())
A, B = [2, 3, 4, 3, 1, 5], [5, 6, 7, 4, 6, 7]
# R: t.test(B, A)
R = {"estimate": 2.833333, "ci_low": 1.156253, "ci_high": 4.510414, "p": 0.003817}


def rows_of(name):
    text = (TABLES / name).read_text(encoding="utf-8-sig")
    return list(csv.reader(io.StringIO(text), delimiter=";" if name == "spss.csv" else ","))


def as_csv(rows, delimiter=",", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode(encoding)


def as_xlsx(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(saved := io.BytesIO())
    return saved.getvalue()


def twelve(**columns):
    rows = zip("aaaaaabbbbbb", A + B, *columns.values(), strict=True)
    return as_csv([("arm", "rating", *columns), *rows])


def labelled(lowest, highest):
    ratings = [{1: lowest, 7: highest}.get(one, one) for one in A + B]
    return as_csv([("arm", "rating"), *zip("aaaaaabbbbbb", ratings, strict=True)])


@pytest.fixture
def contrast(tmp_path):
    def contrast(content, outcome="rating", control="a"):
        (path := tmp_path / "table").write_bytes(content)
        options = ["--arm", "arm", "--outcome", outcome, "--control", control, "--json"]
        return sim2human("contrast", path, *options)

    return contrast


def imported(content, protocol=PLAN, **changes):
    layout = read_layout(tomli_w.dumps(protocol | changes), source="plan.toml")
    return read_study(TableFile("t.csv", content), layout)


def column(study, name):
    return [row[name] for row in study.snapshot.participants]


HEADED, PREVIEWED = rows_of("qualtrics-headers.csv"), rows_of("qualtrics-previews.csv")
CODES = {"IP Address": "0", "Survey Preview": "1", "Spam": "8"}
NUMERIC = [[CODES.get(cell, cell) for cell in row] for row in PREVIEWED]
HEADERS_LEFT_OUT = "Left out lines 2, 3: a further row of headings."
PREVIEWS_LEFT_OUT = "Left out lines 2, 3, 4: a preview or a test in Qualtrics."
IN_THREES = sorted(["s1", "s2", "s3", "s4"] * 3)
TWELVE_PEOPLE = {
    "Qualtrics' CSV": (as_csv(HEADED), HEADERS_LEFT_OUT),
    "Qualtrics' TSV": (as_csv(HEADED, "\t", "utf-16"), HEADERS_LEFT_OUT),
    "Qualtrics' xlsx": (as_xlsx(HEADED[:2] + HEADED[3:]), "Left out line 2: a further row"),
    "without Qualtrics' columns": (as_csv(row[3:] for row in HEADED), HEADERS_LEFT_OUT),
    "two exports joined": (as_csv(HEADED[:9] + HEADED[:3] + HEADED[9:]), "lines 2, 3, 11, 12"),
    "previews": (as_csv(PREVIEWED), PREVIEWS_LEFT_OUT),
    "spam": (as_csv(PREVIEWED), "Left out line 5: spam, according to Qualtrics."),
    "numeric export": (as_csv(row[:2] + row[3:] for row in NUMERIC), PREVIEWS_LEFT_OUT),
    "numeric xlsx": (
        as_xlsx([int(cell) if cell.isdecimal() else cell for cell in row] for row in NUMERIC),
        PREVIEWS_LEFT_OUT,
    ),
    "a Status of one's own": (twelve(Status=[1, 2, 8] * 4), ""),
    "labelled ends": (as_csv(rows_of("labelled-ends.csv")), "'Superb - 7' as 7"),
    "labels after": (labelled("1 = Not at all", "7 (Very)"), "'7 (Very)' as 7"),
    "labels above": (labelled("Not at all\n1", "Very much\n7"), "'Not at all 1' as 1"),
    "a label about knowing": (labelled(1, "Very knowledgeable - 7"), "7' as 7"),
    "a label about preferring": (
        labelled("1 = Does not apply at all", "7 = Strongly prefer B"),
        "",
    ),
    "long scenario": (as_csv(rows_of("long-scenario.csv")), ""),
    "oTree's bots": (as_csv(rows_of("otree-bots.csv")), "simulated"),
    "a topic as the subject": (twelve(subject=["Maths 1", "Maths 2", "Art 1"] * 4), ""),
    "a topic in one word": (twelve(subject=["Maths", "Law", "Art"] * 4), ""),
    "party identification": (twelve(pid=[1, 2, 3] * 4), ""),
    "a flag for workers": (twelve(worker=[0, 1] * 6), ""),
    "ids that start again in each arm": (twelve(id=[*range(1, 7)] * 2), "Column 'id'"),
    "an id of something else": (twelve(participant_id=range(12), id=[1, 2, 3] * 4), ""),
    "sessions and studies": (twelve(session_id=["s1", "s2"] * 6, STUDY_ID=["5f"] * 12), ""),
    "facts about participants": (
        twelve(
            participant_age=[20, 21, 22] * 4,
            participant_gender=[*"fmx"] * 4,
            participant_zip_code=[10115, 20095, 80331] * 4,
            participant_group_id=sorted([1, 2, 3, 4] * 3),
        ),
        "",
    ),
    "a lab's sessions": (twelve(session=IN_THREES, **{"session.code": IN_THREES}), ""),
    "oTree's numbers within a session": (
        twelve(**{"participant.id_in_session": [1, 2, 3] * 4, "participant.code": range(12)}),
        "",
    ),
    "raters of participants": (twelve(participant=range(12), rater_id=IN_THREES), ""),
    "raters of students": (twelve(student_id=range(12), rater_id=IN_THREES), ""),
    "two people with one name": (
        twelve(participant_name=[*"ABCDEFGHIJKA"]),
        "Column 'participant_name' repeats, as on lines 2, 13",
    ),
    "what may be an id": (twelve(run_id=IN_THREES), "each row was taken for a new person"),
    "ids that were removed": (twelve(PROLIFIC_PID=["XXXX"] * 12), ""),
    "ids that were not filled in": (
        twelve(PROLIFIC_PID=["{{%PROLIFIC_PID%}}", "", "NA"] * 2 + [f"5f{n}" for n in range(6)]),
        "",
    ),
}


@pytest.mark.parametrize("form", TWELVE_PEOPLE)
def test_twelve_people_give_rs_answer_however_their_table_was_exported(contrast, form):
    content, notice = TWELVE_PEOPLE[form]

    ran, study = contrast(content), imported(content)

    [row] = json.loads(ran.stdout)
    assert {key: row[key] for key in R} == pytest.approx(R, abs=1e-6)
    assert column(study, "rating") == A + B
    assert notice in " ".join(ran.stderr.split())
    assert notice in " ".join(study.notes)
    assert study.snapshot.simulated == (form == "oTree's bots")


def test_a_long_scenario_goes_whole_into_an_export_that_verifies(tmp_path):
    table, out = TABLES / "long-scenario.csv", tmp_path / "out"

    sim2human("import", table, "--protocol", TABLES / "plan.toml", "--out", out)

    [row] = read_csv(out / "contrasts.csv")
    assert {key: float(row[key]) for key in R} == pytest.approx(R, abs=1e-6)
    assert read_csv(out / "participants.csv")[1]["scenario"] == rows_of(table.name)[2][1]
    assert sim2human("verify", out).status == 0


@pytest.mark.parametrize(
    "name",
    [
        *("participant", "PROLIFIC_PID", "Participant id", "ResponseId", "worker_id", "WorkerId"),
        *("participant.code", "subject", "Subject Number", "respondent_id", "user_id", "id", "pid"),
        *("Participant Private ID", "Participant Public ID", "participant.label", "email"),
        *("participant_name", "Submission id", "SESSION_ID", "PROLIFIC_PID_1", "Input.worker_id"),
        *("rater_id", "student_id", "patient_id", "hashedParticipantID", "ID of the respondent"),
    ],
)
def test_six_people_are_never_counted_as_twenty_four(contrast, name):
    _, *rows = rows_of("repeated-people.csv")
    content = as_csv([(name, "arm", "rating"), *rows])
    message = f"olumn {name!r}. One participant is on lines 2, 3, 4, 5."

    ran = contrast(content)

    assert (ran.status, ran.stdout) == (1, "")
    assert message in " ".join(ran.stderr.split())
    with pytest.raises(UserError, match=message):
        imported(content)


@pytest.mark.parametrize("ids", [["AB", "CD", "EF", "GH"], [f"{{7A-{n}}}" for n in range(4)]])
def test_initials_and_braced_guids_are_ids_too(ids):
    with pytest.raises(UserError, match=r"'subject'. One participant is on lines 2, 3, 4"):
        imported(twelve(subject=sorted(ids * 3)))


def test_names_are_people_although_each_is_in_both_arms(contrast):
    ran = contrast(twelve(subject=["Ann", "Bob", "Cy", "Di Lee", "Ed", "Flo"] * 2))

    assert "'subject'. One participant is on lines 2, 8." in " ".join(ran.stderr.split())


def test_numbers_that_start_again_in_each_arm_are_refused_with_a_remedy_that_works(contrast):
    numbers = [*range(1, 7)] * 2

    refusal = " ".join(contrast(twelve(participant=numbers)).stderr.split())

    assert "If each arm numbers its people afresh, name the column 'id'" in refusal
    assert contrast(twelve(id=numbers)).status == 0


def test_someone_who_took_part_twice_is_found_although_each_response_has_its_own_id():
    content = twelve(ResponseId=[f"R_{n}" for n in range(12)], PROLIFIC_PID=[*range(1, 12), 1])

    with pytest.raises(UserError, match=r"'PROLIFIC_PID'. One participant is on lines 2, 13"):
        imported(content, columns={"participant": "ResponseId"})
    assert column(imported(content, columns={"participant": ""}), "rating") == A + B


@pytest.mark.parametrize("marker", ["CONSENT_REVOKED", "DATA_EXPIRED", "NA", "#NULL!"])
@pytest.mark.parametrize(
    ("covariate", "first"),
    [("age", [20, 21, 22, None, 24]), ("sex", ["Female", "Female", "Male", None, "Female"])],
)
def test_a_programs_mark_for_no_value_is_missing_in_a_covariate(marker, covariate, first):
    protocol = tomllib.loads((TABLES / f"prolific-{covariate}.toml").read_text())
    content = (TABLES / "prolific.csv").read_bytes().replace(b"CONSENT_REVOKED", marker.encode())

    values = column(imported(content, protocol), f"questionnaire_{covariate}")

    assert (values[:5], values.count(None)) == (first, 2)


def test_none_is_an_answer_and_so_a_category():
    study = imported(twelve(faith=["None", "Hindu"] * 6), analysis={"covariates": ["faith"]})

    assert column(study, "questionnaire_faith")[:2] == ["None", "Hindu"]


def spss_workbook():
    header, *rows = rows_of("spss.csv")
    numbers = [float(row[2].replace(",", ".")) if row[2].strip() else "#NULL!" for row in rows]
    return as_xlsx([header, *([*row[:2], one] for row, one in zip(rows, numbers, strict=True))])


@pytest.mark.parametrize(
    "content", [(TABLES / "spss.csv").read_bytes(), spss_workbook()], ids=["csv", "xlsx"]
)
def test_spss_files_keep_their_decimals_and_their_missing_value(contrast, content):
    protocol = tomllib.loads((TABLES / "prolific-age.toml").read_text())

    [row] = json.loads(contrast(content, "quality", "baseline").stdout)
    study = imported(content, protocol, columns={}, analysis={})

    assert (row["n"], row["estimate"]) == (9, pytest.approx(3.5 / 9 - 4.2 / 10))
    assert column(study, "quality")[:6] == [0.2, 0.5, 0.7, 0.7, None, 0.1]


@pytest.mark.parametrize(
    ("lowest", "highest", "message"),
    [
        ("-99", "7", "'-99' looks like a code for a missing value"),
        ("1", "999", "'999' looks like a code for a missing value"),
        ("1", "Don't know (8)", "is not a number"),
        ("1", "Not sure (7)", "is not a number"),
        ("Dreadful (1)", "No opinion (8)", "is not a number"),
        ("Dreadful (1)", "Other (8)", "is not a number"),
        ("Schlecht - 1", "Weiß nicht (8)", "is not a number"),
        ("Sehr gut (7)", "Weiß nicht (8)", "is not a number"),
        ("1", "7 or more", "is not a number"),
        ("Dreadful-1", "Superb-7", "is not a number"),
    ],
)
def test_a_value_that_may_be_no_point_of_the_scale_is_refused(contrast, lowest, highest, message):
    content = labelled(lowest, highest)

    assert message in " ".join(contrast(content).stderr.split())
    with pytest.raises(UserError, match=message):
        imported(content, outcomes=[{"name": "rating", "primary": True}])


def test_a_value_like_a_code_is_kept_where_the_range_or_its_neighbours_allow_it(contrast):
    within = {"name": "rating", "primary": True, "minimum": 0, "maximum": 100}

    assert max(column(imported(labelled(1, 99), outcomes=[within]), "rating")) == 99
    assert contrast(labelled(60, 99)).status == contrast(labelled(1, "99.0")).status == 0


def test_a_labelled_midpoint_is_a_point_of_the_scale():
    content = labelled("1 = Bad", "7 = Good").replace(b",4", b",4 = Neither")

    assert column(imported(content), "rating") == A + B


@pytest.mark.parametrize(("other", "remedy"), [("0.5", "-9.0"), ("0,5", "-9,0")])
def test_a_real_value_like_a_code_is_read_once_written_as_the_refusal_says(contrast, other, remedy):
    assert remedy in contrast(labelled("-9", other)).stderr
    assert contrast(labelled(remedy, other)).status == 0


def test_a_study_as_large_as_a_published_one_is_read():
    assert len(column(imported(b"arm,rating\n" + b"a,1\nb,2\n" * 10_950), "arm")) == 21_900
