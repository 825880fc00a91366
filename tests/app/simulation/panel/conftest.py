import pytest


@pytest.fixture(autouse=True)
def queued_replies_are_the_panels(stand_in):
    stand_in.spares_preflight = True
