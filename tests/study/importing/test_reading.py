import io
import tracemalloc
import zipfile

import openpyxl
import pytest

from study.common.errors import UserError
from study.importing.reading.grids import TableFile
from study.importing.reading.outcomes import read_outcomes
from study.importing.reading.tables import find_table

CLEAN = "id,arm,gift\n1,Contrôle,0.5\n2,señal,1.25\n3,Contrôle,-1\n4,señal,2\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BY_ARM = {"Contrôle": [0.5, -1], "señal": [1.25, 2]}
SHEET = [["arm", "gift"], ["Contrôle", 0.5], ["señal", 1.25], ["Contrôle", "-1"], ["señal", 2]]


@pytest.fixture
def read(tmp_path):
    """Read text, bytes, or a workbook given as rows by sheet."""

    def read(content, **options):
        path = tmp_path / "table"
        if isinstance(content, dict):
            workbook = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = workbook.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            workbook.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_outcomes(
            path, **{"arm": "arm", "outcome": "gift", "control": "Contrôle", **options}
        )

    return read


def column(*cells, separator=";"):
    rows = [("arm", "gift"), *(("a", cell) for cell in cells), ("Contrôle", "0")]
    return "".join(f"{separator.join(row)}\n" for row in rows)


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ô", "o\u0302"),
    "title": "Gifts, by arm; wave 2\n\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "spaces around quotes": CLEAN.replace("señal", ' "señal" '),
    "invisible marks": CLEAN.replace("2,señal", "2,\x1b[32mseñal\x1b[0m\u200b"),
    "header case": CLEAN.replace("arm,gift", "ARM,Gift"),
    "trailing separator": CLEAN.replace("\n", ",\n").replace("gift,", "gift"),
    "emoji": CLEAN.replace("1,C", "👩\u200d🔧 ✅,C"),
    "UTF-8 only at the end": CLEAN.replace("1,C", "x" * 300_000 + ",C"),
    "long transcript": CLEAN.replace("1,C", '"' + "so, then\n" * 20_000 + '",C'),
    "units row": CLEAN.replace("gift\n", "gift\n,,USD\n"),
    "totals row": CLEAN + ",Total,2.75\n",
    "footnote": CLEAN + ",Source: wave 2,\n",
    "two files joined": CLEAN.replace("3,C", "id,arm,gift\n3,C"),
    "workbook": {"Data": SHEET},
    "workbook with notes": {"Notes": [["Hello"]], "Data": [["Title"], [], *SHEET]},
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(read, form) -> None:
    assert read(SAME_TABLE[form]).by_arm == BY_ARM


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Контроль", "cp1251"), ("łącznie", "cp1250"), ("対照グループ", "cp932")],
)
def test_a_windows_code_page_is_read_and_named(read, name, encoding) -> None:
    outcomes = read(f"arm,gift\n{name},1\nb,2\n".encode(encoding), control=name)

    assert outcomes.by_arm == {name: [1], "b": [2]}
    assert encoding in outcomes.notices[0]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,250", "0,5"], [1.25, 0.5]),
        (["0,125"], [0.125]),
        (["1.250,5", "1\u00a0250"], [1250.5, 1250]),
        (["1,250.5"], [1250.5]),
        (["−2", "1.5E-1", "１２", ".5"], [-2, 0.15, 12, 0.5]),
        (["$0.50", "-$1", "2"], [0.5, -1, 2]),
        (["TRUE", "no", "Yes", "1"], [1, 0, 1, 1]),
    ],
)
def test_numbers_as_people_write_them(read, cells, numbers) -> None:
    assert read(column(*cells)).by_arm["a"] == numbers


def test_percentages_are_read_as_percentage_points(read) -> None:
    assert read("arm;gift\na;12,5 %\nContrôle;50%\n").by_arm == {"a": [12.5], "Contrôle": [50]}


def test_a_point_in_a_comma_separated_file_is_decimal(read) -> None:
    assert read(column("1.250", separator=",")).by_arm["a"] == [1.25]


@pytest.mark.parametrize(("decimal", "number"), [("point", 1.25), ("comma", 1250)])
def test_an_ambiguous_number_follows_the_option(read, decimal, number) -> None:
    assert read(column("1.250"), decimal=decimal).by_arm["a"] == [number]


def test_arm_names_are_text(read) -> None:
    outcomes = read("arm,gift\nNone,1\nNA,2\n01,3\n1,4\n1.0,5\n", control="none")

    assert outcomes.control == "None"
    assert outcomes.by_arm == {"01": [3], "1": [4], "1.0": [5], "NA": [2], "None": [1]}


def test_a_workbooks_numbers_and_truth_values_keep_their_meaning(read) -> None:
    rows = [["arm", "gift"], [1, True], [2, False]]

    assert read({"Data": rows}, control="1", binary=True).by_arm == {"1": [1], "2": [0]}


def test_spellings_merge_by_case_and_never_by_punctuation(read) -> None:
    outcomes = read(CLEAN + "5,SEÑAL,3\n6,señal.,4\n")

    assert outcomes.by_arm == {**BY_ARM, "señal": [1.25, 2, 3], "señal.": [4]}
    assert outcomes.notices[0] == "Took 'señal' and 'SEÑAL' as one arm."
    assert outcomes.notices[1].startswith("Took 'señal' and 'señal.' as different arms.")


def test_rows_left_out_are_reported_by_their_line_in_the_file(read) -> None:
    outcomes = read("Title\n" + CLEAN + '"5\n5",señal,NA\n\n6,señal,\n7,,1\n8,quit,\n')

    assert outcomes.by_arm == {**BY_ARM, "quit": []}
    assert outcomes.notices == [
        "Left out line 11: no arm.",
        "Left out line 7: the outcome is 'NA'.",
        "Left out lines 10, 12: no outcome.",
    ]


def test_the_sheet_option_settles_which_sheet(read) -> None:
    assert read({"Raw": SHEET[:3], "Clean": SHEET}, sheet="clean").by_arm == BY_ARM


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (column("1", "about 2"), {}, "Line 3: the outcome 'about 2' is not a number"),
        (column("#DIV/0!"), {}, "Line 2: the outcome '#DIV/0!'"),
        (column("inf"), {}, "Line 2: the outcome 'inf'"),
        (column("10²"), {}, "Line 2: the outcome '10²'"),
        (column("1e999"), {}, "Line 2: '1e999' is too large"),
        (column("yes", "maybe"), {}, "Line 3: the outcome 'maybe'"),
        (column("no", "5"), {}, "Line 2: the outcome 'no'"),
        (column("1.250"), {}, "Line 2: '1.250' could be 1.25 or 1250.*--decimal"),
        (column("0.5", "0,5"), {}, "'0.5' on line 2 .* '0,5' on line 3"),
        (column("0.5"), {"decimal": "comma"}, "Line 2: '0.5' is not a number with a decimal comma"),
        (column("50%", "0.5"), {}, "different units"),
        (column("$1", "1 €"), {}, "different units"),
        (column("1", "2"), {"binary": True}, "Line 3: Fisher's test needs 0 or 1"),
        (column("1,5", separator=","), {}, "Line 2 has 3 fields"),
        ("arm,gift,why\nContrôle,1,\nb,1,5,\n", {}, "Line 3 has 4 fields"),
        (CLEAN.replace("2,señal", '2,"señal'), {}, "Line 3 opens a quotation mark"),
        (CLEAN.replace("id", "gift"), {}, "more than one column 'gift'"),
        (EUROPEAN, {"outcome": "gifts"}, "no column 'gifts'. Did you mean 'gift'"),
        (CLEAN, {"control": "Control"}, "no arm 'Control'. Did you mean 'Contrôle'"),
        (CLEAN, {"outcome": "ARM"}, "two different columns"),
        (CLEAN, {"sheet": "Data"}, "Leave out --sheet"),
        (column(), {}, "only the control"),
        ("arm,gift\n", {}, "No row"),
        ("arm,gift\nÄ,1\n".encode("mac-roman"), {"control": "Ä"}, "no arm.*'CSV UTF-8'"),
        ("", {}, "is empty"),
        (b"PK\x03\x04 cut short", {}, "not a readable xlsx"),
        (b"\xd0\xcf\x11\xe0", {}, "old or password-protected"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x01\x02", {}, "does not look like a table"),
        ({"Raw": SHEET, "Clean": SHEET}, {}, "'Raw', 'Clean'. Choose one with --sheet"),
        ({"Raw": SHEET}, {"sheet": "Row"}, "no sheet 'Row'. Did you mean 'Raw'"),
    ],
)
def test_a_refusal_names_its_cause(read, content, options, message) -> None:
    with pytest.raises(UserError, match=message):
        read(content, **options)


@pytest.mark.parametrize("limit", ["grids.MAX_MEGABYTES", "workbooks.MAX_UNPACKED_MEGABYTES"])
def test_a_file_over_the_limit_is_refused(read, monkeypatch, limit) -> None:
    monkeypatch.setattr(f"study.importing.reading.{limit}", 0)

    with pytest.raises(UserError, match="over 0 MB"):
        read({"Data": SHEET})


def edited_workbook(old, new, part="xl/worksheets/sheet1.xml"):
    """SHEET as a workbook, with a change to its XML."""
    workbook, saved, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in SHEET:
        workbook.active.append(row)
    workbook.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as to:
        for name in source.namelist():
            text = source.read(name).decode()
            assert name != part or old in text
            to.writestr(name, text.replace(old, new, 1) if name == part else text)
    return edited.getvalue()


END = "</sheetData>"


def with_rows(lines, cell='<c r="XFD{}" s="0"/>'):
    rows = "".join(f'<row r="{line}">{cell.format(line)}</row>' for line in lines)
    return edited_workbook(END, rows + END)


STRAYS = {
    "a far cell": lambda: with_rows([200_000]),
    "the last column": lambda: with_rows(range(300, 600)),
    "all merged": lambda: edited_workbook(
        END, END + '<mergeCells><mergeCell ref="C1:XFD1048576"/></mergeCells>'
    ),
}


@pytest.mark.parametrize("stray", STRAYS)
def test_far_off_formatting_costs_a_workbook_no_memory(read, stray) -> None:
    file = TableFile("t.xlsx", STRAYS[stray]())
    tracemalloc.start()
    try:
        table, (_, peak) = find_table(file, columns=["arm"]), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert [row.cells for row in table.rows] == SHEET[1:]
    assert peak < 20e6


def with_more_sheets(count, cells):
    workbook, saved = openpyxl.Workbook(), io.BytesIO()
    for row in SHEET:
        workbook.active.append(row)
    for _ in range(count):
        sheet = workbook.create_sheet()
        sheet["A1"] = "Notes"
        for cell in cells:
            sheet[cell].number_format = "0.0"
    workbook.save(saved)
    return saved.getvalue()


def test_only_the_tables_own_sheet_is_read_to_its_end(read, monkeypatch) -> None:
    monkeypatch.setattr("study.importing.reading.workbooks.MAX_ROWS", 1000)

    assert read(with_more_sheets(20, ["A1048576"])).by_arm == BY_ARM


SWOLLEN = {
    "cells in the first rows": lambda: with_more_sheets(7, [f"XFD{n}" for n in range(1, 201)]),
    "row 1,048,576": lambda: with_rows([1_100_000]),
    "20,000,000 cells": lambda: with_rows([6, *range(300, 1600)], '<c r="XFD{}"><v>1</v></c>'),
    "100 times": lambda: edited_workbook(END, " " * 20_000_000 + END),
    "XML elements": lambda: edited_workbook("<fonts", "<a/>" * 600_000 + "<fonts", "xl/styles.xml"),
    "200 sheets": lambda: edited_workbook(
        "</sheets>", '<sheet name="x" sheetId="1"/>' * 200 + "</sheets>", "xl/workbook.xml"
    ),
    "not a readable": lambda: edited_workbook("<work", '<!DOCTYPE w [<!ENTITY a "b">]><work'),
}


@pytest.mark.parametrize("limit", SWOLLEN)
def test_a_small_workbook_that_swells_is_refused_at_a_stated_limit(read, limit) -> None:
    with pytest.raises(UserError, match=limit):
        read(SWOLLEN[limit]())
