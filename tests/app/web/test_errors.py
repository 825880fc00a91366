import pytest
from starlette.requests import Request

from app import errors
from app.web.middleware.errors import STATUSES, error_page


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        (errors.BadRequest, 400),
        (errors.Forbidden, 403),
        (errors.NotFound, 404),
        (errors.WrongState, 409),
        (errors.Gone, 410),
        (errors.TooMany, 429),
        (errors.Unavailable, 503),
    ],
)
def test_a_refusal_is_answered_with_its_words_and_the_status_of_its_kind(kind, status):
    request = Request({"type": "http", "path": "/p/token", "headers": []})

    page = error_page(request, kind("Not now", "Come back later."))

    assert page.status_code == status
    assert b"Not now" in page.body
    assert b"Come back later." in page.body
    assert ("retry-after" in page.headers) == (status in (429, 503))


def test_every_kind_of_refusal_has_a_status():
    assert set(errors.Refusal.__subclasses__()) <= STATUSES.keys()
