"""analysis.R and analysis.py: fixed scripts, with the plan put in as literals."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from study.common.spreadsheets import guarded
from study.protocol.analysis_spec import AnalysisSpec

TEMPLATES = Path(__file__).with_name("templates")

_Value = bool | float | str | list["_Value"] | dict[str, "_Value"]
# An R script in plain ASCII means the same in every locale.
_ESCAPED_IN_R = re.compile(r'[^ -~]|["\\]')


def scripts(design: AnalysisSpec, label: str = "") -> Iterator[tuple[str, str]]:
    """`label` is comment lines, to stand above the plan."""
    languages: dict[str, tuple[str, Callable[[_Value], str]]] = {
        "analysis.R": ("<-", _in_r),
        "analysis.py": ("=", _in_python),
    }
    for name, (assign, literal) in languages.items():
        plan = "".join(f"{key} {assign} {literal(value)}\n" for key, value in _plan(design).items())
        template = (TEMPLATES / f"{name}.txt").read_text(encoding="utf-8")
        yield name, template.replace("# PLAN\n", label + plan)


def _plan(design: AnalysisSpec) -> dict[str, _Value]:
    return {
        "ARMS": list(design.arms),
        "OUTCOMES": [
            {"name": one.name, "scenarios": list(one.scenario_prefixes or [""])}
            for one in design.outcomes
        ],
        "CONTRASTS": [one.model_dump() for one in design.comparisons],
        "CATEGORICAL_COVARIATES": [one.name for one in design.covariates if not one.numeric],
        "NUMERIC_COVARIATES": [one.name for one in design.covariates if one.numeric],
        "ALPHA": design.analysis.alpha,
        "IMPUTE": design.analysis.missing == "multiple-imputation",
    }


def _in_r(value: _Value) -> str:
    match value:
        case bool():
            return str(value).upper()
        case int() | float():
            return repr(value)
        case str():
            return f'"{_ESCAPED_IN_R.sub(_r_escape, guarded(value))}"'
        case dict():
            return f"list({', '.join(f'{key} = {_in_r(one)}' for key, one in value.items())})"
        case [dict(), *_]:
            return "list(\n  " + ",\n  ".join(map(_in_r, value)) + "\n)"
    return f"c({', '.join(map(_in_r, value))})"


def _r_escape(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[0] in '"\\' else f"\\U{{{ord(found[0]):04x}}}"


def _in_python(value: _Value) -> str:
    match value:
        case int() | float():
            return repr(value)
        case str():
            return repr(guarded(value))
        case dict():
            return f"dict({', '.join(f'{key}={_in_python(one)}' for key, one in value.items())})"
        case [dict(), *_]:
            return "[\n" + "".join(f"    {_in_python(one)},\n" for one in value) + "]"
    return f"[{', '.join(map(_in_python, value))}]"
