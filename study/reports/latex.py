"""A report's tables as LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from study.reports.document import Cell, Report, Table

_LINES_A_PAGE = 36
_PREAMBLE = """\
% Needs \\usepackage{booktabs,graphicx}.
% For names in scripts other than Latin, use XeLaTeX or LuaLaTeX with a font that has them.
"""
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        # After the end of a row, these would be read as its options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "−": "$-$",
        "α": r"$\alpha$",
    }
)


def tables_tex(report: Report) -> str:
    tables = (part for one in report.blocks if isinstance(one, Table) for part in _parts(one))
    return "\n".join([_PREAMBLE, *(_table(one, report.banner) for one in tables)])


def escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def _parts(table: Table) -> Iterator[Table]:
    """A float can't break across pages."""
    details = (one.detail for row in table.rows for one in row)
    size = _LINES_A_PAGE // max((2 + one.count("\n") for one in details if one), default=1)
    for start in range(0, len(table.rows), size):
        caption = f"{table.caption}, continued" if start else table.caption
        yield replace(table, caption=caption, rows=table.rows[start : start + size])


def _table(table: Table, banner: str) -> str:
    side = "l" if table.flush_left else "r"
    caption = " ".join(filter(None, [f"{table.caption}.", table.note, banner and f"({banner}.)"]))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{escaped(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{side * (len(table.header) - 1)}}}",
        r"\toprule",
        _row(table.header, side),
        r"\midrule",
        *(_row(row, side) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[Cell], side: str) -> str:
    written = (_cell(one, side if place else "l") for place, one in enumerate(cells))
    return " & ".join(written) + r" \\"


def _cell(one: Cell, side: str) -> str:
    text = escaped(one.text)
    if one.span > 1:
        return rf"\multicolumn{{{one.span}}}{{l}}{{{text}}}"
    if not one.detail:
        return text
    lines = [text, *(rf"\footnotesize {escaped(line)}" for line in one.detail.split("\n"))]
    stacked = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"
