import pytest

from study.common.errors import UserError
from study.protocol.load import BUILT_IN, read_protocol
from tests.support.protocols import protocol_data, write_protocol

LIKERT = {"name": "q", "kind": "likert", "prompt": "?", "low": "No", "high": "Yes"}
ENDPOINT = {"url": "http://127.0.0.1:9/v1", "model": "m"}
SIMULATOR = {"name": "s", "family": "f", "use": "held-out", "endpoint": ENDPOINT}


def arms(*names, **keys):
    return [{"name": name, "endpoint": ENDPOINT | keys} for name in names]


def scale(*items, name="warmth"):
    return {"scales": [{"name": name, "items": items}]}


def contrast(**keys):
    return [{"outcome": "donation", "control": "aardvark"} | keys]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"titel": "x"}, "titel: unknown key. Did you mean 'title'?"),
        ({"sample": {"targt": 4}}, "sample.targt: unknown key. Did you mean 'target'?"),
        ({"sample": {}}, "sample.target: this key is required. Add it."),
        (
            {"arms": arms("a", "b", modle="x")},
            "arms[2].endpoint.modle: unknown key. Did you mean 'model'?",
        ),
        ({"arms": arms("a")}, "arms: "),
        ({"arms": arms("a", "A")}, "arms[2].name: the name 'a' is used twice. Rename one."),
        ({"arms": [{"name": "a"}, {"name": "b"}]}, "arms[1]: give `run`"),
        ({"task": "persuation"}, "Did you mean 'persuasion'?"),
        ({"name": "My study"}, "name: 'My study' can't name a study."),
        ({"format": 2}, "Upgrade sim2human."),
        (
            {"contrasts": contrast(control="ardvark")},
            "contrasts[1].control: 'ardvark' is not an arm. Did you mean 'aardvark'?",
        ),
        ({"contrasts": contrast(arms=["aardvark"])}, "'aardvark' is the control. Remove it."),
        (
            {"contrasts": contrast(outcome="gift")},
            "contrasts[1].outcome: 'gift' is not an outcome.",
        ),
        ({"contrasts": contrast(test="fisher")}, "needs an outcome of 0 or 1"),
        ({"contrasts": contrast() + contrast(control="barnacle")}, "are compared twice"),
        (
            {"outcomes": [{"name": "comments", "primary": True}]},
            "outcomes[1]: 'comments' is not a measure",
        ),
        ({"outcomes": [{"name": "arm", "source": "donation"}]}, "the export uses 'arm'"),
        ({"outcomes": [{"name": "donation"}]}, "mark at least one with `primary = true`"),
        (
            {"randomisation": {"strata": ["age"]}},
            "randomisation.strata: 'age' is not a required choice",
        ),
        ({"comprehension": [LIKERT]}, "comprehension[1]: give the right `answer`"),
        ({"comprehension": [LIKERT | {"answer": 8}]}, "`answer` must be one of"),
        (
            {"questionnaire": [LIKERT | {"kind": "slider"}]},
            "questionnaire[1].kind: Input should be 'likert', 'choice'",
        ),
        ({"questionnaire": [LIKERT | {"kind": "choice"}]}, "`low` is for likert questions only"),
        ({"survey": [LIKERT | {"name": "donation"}]}, "the task measures 'donation'"),
        (scale("naturalness", "empathi"), "scales[1].items: 'empathi' is not a likert question"),
        (scale("naturalness", "comments"), "'comments' is not a likert question"),
        (scale("empathy", "empathy"), "'empathy' is listed twice"),
        (scale("empathy"), "scales[1].items: "),
        (scale("empathy", "naturalness", name="donation"), "is named 'donation' too"),
        (scale("empathy", "q") | {"ratings": [LIKERT | {"points": 5}]}, "number of points"),
        ({"analysis": {"covariates": ["empathy"]}}, "analysis.covariates: 'empathy' is not a"),
        ({"analysis": {"missing": "zero"}}, "'complete-cases' or 'multiple-imputation'"),
        ({"panel": "scores"}, "panel: this must be a table of keys"),
        ({"panel": {"episodes": 8}}, "panel.simulators: no arm has a run to take simulators from"),
        ({"panel": {"simulators": [SIMULATOR] * 2}}, "panel.simulators[2].name: the name 's' is"),
        ({"arms": [one | {"other_runs": ["x"]} for one in arms("a", "b")]}, "go with a `run`"),
        (
            {"arms": [{"name": "a", "run": "x", "other_runs": ["y"], "step": 0}, *arms("b")]},
            "each run is at its selected step",
        ),
    ],
)
def test_a_broken_protocol_names_the_file_the_field_and_the_remedy(tmp_path, changes, message):
    path = write_protocol(tmp_path, protocol_data(**changes))

    with pytest.raises(UserError) as refusal:
        read_protocol(path)

    assert str(path) in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_protocol_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "windows.toml"
    path.write_text(BUILT_IN["persuasion"].read_text(encoding="utf-8"), encoding, newline="\r\n")

    assert read_protocol(path) == read_protocol("persuasion")
