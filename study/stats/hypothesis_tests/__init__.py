"""The tests that a contrast can use. To add one, write a module here and list its class below.

The web app reads this list, so these modules import numerical libraries only inside functions.
An export's analysis.py and analysis.R stand alone, and each needs its own version of a new test.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from study.common.formatting import listed
from study.stats.hypothesis_tests.base import HypothesisTest

_CLASSES = (
    "welch:Welch",
    "fisher:Fisher",
    "mann_whitney:MannWhitney",
    "ols:LeastSquares",
)
TESTS: dict[str, HypothesisTest] = {
    test.name: test for test in (resolve_name(f"{__name__}.{name}")() for name in _CLASSES)
}
DEFAULT_TEST = "welch"

if TYPE_CHECKING:
    TestName = str
    UnadjustedTestName = str
else:
    TestName = Literal[tuple(TESTS)]
    # The commands have no scenarios or covariates to adjust for.
    UnadjustedTestName = Literal[tuple(name for name, test in TESTS.items() if not test.adjusts)]


def unpooled_tests() -> str:
    """Name the tests that use complete cases even where a study imputes."""
    return f"{listed([test.short_label for test in TESTS.values() if not test.pools])} tests"
