from fastapi import APIRouter, Response

from app.admin.sessions import ConsoleSession, Owner
from app.keys import bindings
from app.pages import Fields, Form, InvalidForm, redirect, render
from app.services import Running, Services

router = APIRouter(prefix="/admin/keys")


@router.get("")
def show_keys(session: Owner, services: Services) -> Response:
    return _page(session, services, Form(), {})


@router.post("")
def change_binding(fields: Fields, session: Owner, services: Services) -> Response:
    try:
        binding = bindings.read_binding(fields.get("variable", ""), fields.get("host", ""))
    except InvalidForm as invalid:
        # What was typed for the variable may be the key itself.
        if "variable" in invalid.errors:
            fields["variable"] = ""
        return _page(session, services, fields, invalid.errors)
    change = bindings.unbind if fields.get("do") == "unbind" else bindings.bind
    with services.database.write() as db:
        change(db, binding, actor=session.name)
    return redirect("/admin/keys")


def _page(
    session: ConsoleSession, services: Running, typed: Form, errors: dict[str, str]
) -> Response:
    with services.database.read() as db:
        bound, uses = bindings.bound(db), bindings.uses(db)
    return render(
        "keys/keys.html",
        status=422 if errors else 200,
        session=session,
        bound=sorted(bound),
        waiting=sorted(uses.keys() - bound),
        uses=uses,
        typed=typed,
        errors=errors,
    )
