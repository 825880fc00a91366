"""Walks every route that the app has, so that a new one is covered without being listed here."""

import re
from itertools import product

import pytest
import tomli_w
from fastapi.openapi.utils import get_openapi
from sqlalchemy import select

from app.storage.base import Base
from app.storage.tables import Participant, ProtocolVersion
from app.studies.editing.sections import SECTIONS
from tests.support.console_runs import plant
from tests.support.protocols import protocol_data
from tests.support.rating import add_raters, open_rated_study
from tests.support.site import Visitor

HERE = "/admin/studies/persuasion"
OWN_ACCOUNT = ("/admin/account", "/admin/sign-out")
OWNERS_ALONE = re.compile(
    r"/admin/team|/admin/keys|/key\.csv|/payments/(?!check)|/recruit/(?!pause|resume|check)"
)


@pytest.fixture
def routes(prolific, site):
    """Return each method and address, filled in so that they lead to things that exist."""
    open_rated_study(site)
    person = site.person().reach_chat().hurry()
    add_raters(site, 1)
    plant(site, "lab/finished")
    with site.database.read() as db:
        pseudonym = db.scalar(select(Participant.pseudonym))
    values = {
        "name": ["persuasion"],
        "part": list(SECTIONS),
        "token": [person.here.rpartition("/")[2]],
        "pseudonym": [pseudonym],
        "registry": ["osf", "aspredicted"],
        "rater": ["rater-1"],
        "run": ["lab/finished"],
    }
    found = []
    for path, methods in get_openapi(title="t", version="1", routes=site.app.routes)[
        "paths"
    ].items():
        for chosen in product(*(values.get(key, ["1"]) for key in re.findall(r"{(\w+)}", path))):
            address = re.sub(r"{\w+}", "{}", path).format(*chosen)
            found += [(method.upper(), address) for method in methods]
    assert {("POST", f"{HERE}/recruit/publish"), ("POST", f"{HERE}/amend")} < set(found)
    # What would end the session, or the study, comes last.
    return sorted(found, key=lambda route: route[1].endswith(("/sign-out", "/close")))


def console(routes):
    return [one for one in routes if one[1].startswith("/admin") and "/sign-in" not in one[1]]


def dump(site, *, without=()):
    # These are written on a timer, and not by a request.
    without = ("heartbeat", "model_usage", *without)
    with site.database.read() as db:
        tables = [table for name, table in Base.metadata.tables.items() if name not in without]
        return {table.name: db.execute(select(table)).all() for table in tables}


def versions(site):
    with site.database.read() as db:
        return db.scalars(
            select(ProtocolVersion.canonical).filter_by(study_id=1).order_by(ProtocolVersion.id)
        ).all()


def csrf_of(researcher):
    researcher.get("/admin/account")
    return researcher.boxes("main form")["csrf"]


def test_nothing_under_admin_answers_without_a_sign_in(site, routes):
    stranger, before = Visitor(site), dump(site)

    for method, address in console(routes):
        assert stranger.request(method, address).url.path == "/admin/sign-in", address

    assert "persuasion" not in stranger.received
    assert dump(site) == before


def test_nothing_under_admin_changes_without_its_own_forms_token(site, routes):
    owner, someone_elses = site.researcher(), csrf_of(site.researcher())
    before = dump(site)

    for method, address in console(routes):
        for token in ("", "é", someone_elses) if method == "POST" else ():
            assert owner.post(address, csrf=token).status_code == 403, address

    assert dump(site) == before


def test_each_role_is_held_to_what_it_may_do(site, routes, prolific):
    reader, editor = site.researcher("read-only"), site.researcher("editor")
    tokens = {reader: csrf_of(reader), editor: csrf_of(editor)}
    before = dump(site, without=("study_log",))

    for method, address in console(routes):
        if address not in OWN_ACCOUNT:
            status = reader.request(method, address, {"csrf": tokens[reader]}).status_code
            assert status == 403 if method == "POST" else status < 500, address
        if OWNERS_ALONE.search(address):
            assert editor.request(method, address, {"csrf": tokens[editor]}).status_code == 403, (
                address
            )

    assert dump(site, without=("study_log",)) == before
    with site.database.read() as db:
        assert db.scalar(select(Participant.prolific_pid)) not in reader.received
    assert prolific.studies == {}


def test_only_an_amendment_changes_a_registered_protocol_and_every_change_is_logged(site, routes):
    owner = site.researcher()
    registered = versions(site)
    upload = {"file": ("p.toml", tomli_w.dumps(protocol_data(site.model_url, title="Uploaded")))}
    # Whatever any form could ask for, so that each route gets as far as it can.
    offers = {
        **{
            "name": "persuasion",
            "start": "upload",
            "reason": "Because.",
            "link": "https://osf.io/x",
        },
        **{"pilots": "2", "number": "2", "role": "editor", "csrf": csrf_of(owner)},
        **{
            "title": "Edited",
            "sample.target": "80",
            "pages.title": "Edited",
            "payment.minutes": "9",
        },
        **{
            "arms.0.decoding.temperature": "0.1",
            "analysis.alpha": "0.5",
            "survey.0.prompt": "Edited?",
        },
    }

    def form_for(address):
        for page in (address, f"{HERE}/protocol", f"{HERE}/registration"):
            owner.get(page)
            if owner.page.select_one(selector := f"form[action='{address}']"):
                return owner.boxes(selector)
        return {}

    for method, address in routes:
        if address == f"{HERE}/amend":
            continue
        fields = form_for(address) | offers if method == "POST" and "/admin" in address else {}
        before, entries = dump(site, without=("sign_in_tries",)), len(site.log())

        response = owner.request(method, address, fields, files=upload if fields else None)

        assert response.status_code < 500, address
        assert versions(site) == registered, address
        changed = dump(site, without=("sign_in_tries",)) != before
        # A preview is a visit, and its reply may be stored during a later request.
        if address.endswith("/preview"):
            site.person(response.url.path).read_reply()
        elif address.startswith("/admin") and (
            changed or "content-disposition" in response.headers
        ):
            assert len(site.log()) > entries, address

    # The walk did get its edits as far as they can go without an amendment.
    assert sum(action == "proposed a change" for _, action, _ in site.log()) >= 8
    amender = site.researcher()
    # The walk has closed the study, and its arms can no longer be changed.
    amender.edit(
        "arms",
        {
            "arms.0.decoding.temperature": "",
            "arms.0.decoding.top_p": "",
            "arms.0.decoding.max_tokens": "",
        },
    )
    amender.amend()
    assert versions(site)[:-1] == registered
    assert site.protocol().analysis.alpha == 0.5
