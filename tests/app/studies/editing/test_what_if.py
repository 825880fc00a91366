import pytest

from app.studies.editing.what_if import read_what_if
from study.protocol.schema import Protocol
from tests.support.protocols import ARMS, protocol_data

PROTOCOL = Protocol(
    **protocol_data(
        outcomes=[
            {"name": "donation", "primary": True, "smallest_effect": 0.15, "expected_sd": 0.6},
            {"name": "gave", "source": "donation", "at_least": 0.01},
        ],
        contrasts=[{"outcome": name, "control": ARMS[0]} for name in ("donation", "gave")],
    )
)


def test_typed_values_replace_the_protocols_and_a_blank_removes_one():
    typed = {
        "target": " 1,200 ",
        "attrition": ".15",
        "power": "0,9",
        "donation-expected_sd": "",
        "gave-control_rate": "0,125",
    }

    what_if = read_what_if(PROTOCOL, typed)

    sample, (donation, gave) = what_if.protocol.sample, what_if.protocol.outcomes
    assert (sample.target, sample.attrition, what_if.wanted) == (1200, 0.15, 0.9)
    assert (donation.smallest_effect, donation.expected_sd) == (0.15, None)
    assert gave.control_rate == 0.125


@pytest.mark.parametrize(
    ("field", "mistakes"),
    [
        ("target", ["", "1", "100001", "40.5", "1,2", "-8", "²", "9" * 5000]),
        ("attrition", ["10", "10%", "0.91", "-0.1", "nan"]),
        ("power", ["", "80", "1", "0.05", "inf"]),
        ("donation-smallest_effect", ["0", "-1", "1e999", "1,250", "lots"]),
        ("donation-expected_sd", ["0", "nan", "."]),
        ("gave-smallest_effect", ["20", "1"]),
        ("gave-control_rate", ["0", "1", "43"]),
    ],
)
def test_a_mistake_is_named_at_its_field_and_nothing_is_applied(field, mistakes):
    for mistake in mistakes:
        what_if = read_what_if(PROTOCOL, {"target": "200", field: mistake})

        assert (list(what_if.errors), what_if.protocol) == ([field], PROTOCOL), mistake
