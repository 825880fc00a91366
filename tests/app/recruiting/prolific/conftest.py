import pytest

from tests.support.prolific_lab import Lab


@pytest.fixture
def lab(site, prolific):
    return Lab(site, prolific)
