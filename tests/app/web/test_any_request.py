"""Schemathesis sends every route odd addresses and forms. None may cause a server error."""

import os
import re

import pytest
import schemathesis
from fastapi.openapi.utils import get_openapi
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from sqlalchemy import select

from app.settings import BUNDLED
from app.storage.tables import Participant, Rater
from app.studies.editing.sections import SECTIONS
from tests.support.console_runs import plant
from tests.support.rating import add_raters, open_rated_study
from tests.support.site import RATINGS, UNDERSTOOD

EXAMPLES = int(os.environ.get("TEST_EXAMPLES", "3"))
# These would end the session, or start work that takes minutes.
LEFT_OUT = re.compile(r"/sign-out$|/rehearse$|^/admin/runs/(new|resume)")
# These take seconds each, and read nothing but the study's name.
SLOW = re.compile(r"/(results|export\.zip|report\.html|receipt.*|planning/verdict)$")
ODD = [
    "",
    " ",
    "0",
    "-1",
    "1",
    "2",
    "1e999",
    "nan",
    "9" * 30,
    "\0",
    "é",
    "²",
    "on",
    "../x",
    "a" * 300,
]


def field_names():
    """Forms are read by hand, so the schema lacks them, and the templates know."""
    pages = "".join(path.read_text() for path in (BUNDLED / "templates").rglob("*.html"))
    written = re.findall(r'(?:name=|field\(|tick\()"([\w.-]+)"', pages)
    edited = [field.key for section in SECTIONS.values() for field in section.boxes]
    return sorted(
        {*written, *edited, *RATINGS, *UNDERSTOOD, "amount", "consent", "problem"} - {"csrf"}
    )


def described(site, real, csrf):
    """Return the app's schema, with values that lead past the 404s, and with its forms."""
    spec = get_openapi(title="sim2human", version="1", routes=site.app.routes)
    odd = {"anyOf": [{"enum": ODD}, {"type": "string", "maxLength": 20}]}
    form = {
        "type": "object",
        "properties": {"csrf": {"enum": [csrf]}} | dict.fromkeys(field_names(), odd),
        "required": ["csrf"],
        "additionalProperties": False,
    }
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            for parameter in operation.get("parameters", ()):
                key = f"{path[:3]}{parameter['name']}"
                if values := real.get(key, real.get(parameter["name"])):
                    parameter["schema"] = {"type": "string", "enum": [*values * 3, "é\0", "-"]}
            if method == "post":
                content = {"application/x-www-form-urlencoded": {"schema": form}}
                operation["requestBody"] = {"required": True, "content": content}
    return spec


@pytest.mark.usefixtures("each_database")
def test_no_request_causes_a_server_error(prolific, site):
    open_rated_study(site)
    people = [site.person().reach_chat().hurry(), site.person().reach_chat(), site.person()]
    add_raters(site, 1)
    plant(site, "lab/finished")
    owner = site.researcher()
    owner.get("/admin/account")
    with site.database.read() as db:
        pseudonyms = list(db.scalars(select(Participant.pseudonym)))
        raters = list(db.scalars(select(Rater.token)))
    real = {
        "name": ["persuasion"],
        "/p/name": ["consent", "comprehension-1", "decision", "survey"],
        "/p/token": [one.here.rpartition("/")[2] for one in people],
        "/r/token": raters,
        "part": list(SECTIONS),
        "pseudonym": pseudonyms,
        "registry": ["osf", "aspredicted"],
        "rater": ["rater-1"],
        "run": ["lab/finished"],
    }
    schema = schemathesis.openapi.from_dict(described(site, real, owner.boxes("main form")["csrf"]))
    operations = [one.ok() for one in schema.get_all_operations()]
    operations.sort(key=lambda one: one.path.endswith(("/close", "/withdraw", "/stop")))
    statuses = []

    for operation in operations:
        if LEFT_OUT.search(operation.path):
            continue

        @given(operation.as_strategy())
        @settings(
            max_examples=1 if SLOW.search(operation.path) else EXAMPLES,
            deadline=None,
            derandomize=True,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def answers(case):
            response = case.call(
                base_url=site.url, cookies=dict(owner.cookies), allow_redirects=False, timeout=90
            )
            case.validate_response(response, checks=[not_a_server_error])
            statuses.append(response.status_code)

        answers()

    assert len(operations) > 100
    assert {200, 303, 404, 422} <= set(statuses)
    assert owner.get("/admin").url.path == "/admin"
