import pandas as pd
import pytest

from study.api import UserError, analyse, read_protocol
from tests.support.protocols import protocol_data, write_protocol

# R: p <- c(t.test(b, a)$p.value, t.test(c, a)$p.value)
GIFTS = {"aardvark": [0, 0.5, 0.25, 1], "barnacle": [1, 1.5, 2, 1.25], "cuttlefish": [0.5, 2, 1, 0]}
P = [0.0161581154, 0.4067100347]
TABLE = pd.DataFrame(
    [(arm, True, gift) for arm, gifts in GIFTS.items() for gift in gifts]
    + [("dormouse", True, 1.0), ("dormouse", True, None), ("barnacle", False, 0.0)],
    columns=["arm", "included", "donation"],
)


def protocol(folder, *contrasts):
    outcomes = [{"name": "donation", "primary": True}]
    planned = [{"outcome": "donation", "control": "aardvark"} | keys for keys in contrasts]
    return read_protocol(
        write_protocol(folder, protocol_data(outcomes=outcomes, contrasts=planned))
    )


def test_a_contrast_that_is_not_estimable_stays_in_its_family(tmp_path):
    contrasts = analyse(protocol(tmp_path, {}), TABLE).contrasts

    assert list(contrasts["n"]) == [4, 4, 1]
    assert list(contrasts["estimate"][:2]) == [1.0, 0.4375]
    assert list(contrasts["p_adjusted"][:2]) == pytest.approx([3 * P[0], 2 * P[1]])
    assert contrasts["note"][2].startswith("not estimable")


def test_families_are_corrected_apart(tmp_path):
    apart = [{"arms": [arm], "family": arm} for arm in ("barnacle", "cuttlefish")]

    assert list(
        analyse(protocol(tmp_path, *apart), TABLE).contrasts["p_adjusted"]
    ) == pytest.approx(P)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="donation"), "no column 'donation'"),
        (TABLE.assign(included="false"), "only the booleans"),
        (TABLE.replace("dormouse", "Dormouse"), "an arm 'Dormouse'"),
    ],
)
def test_a_table_that_does_not_fit_the_protocol_is_refused(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        analyse(protocol(tmp_path, {}), table)
