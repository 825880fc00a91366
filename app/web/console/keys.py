from fastapi import APIRouter, Response

from app.accounts import key_bindings
from app.errors import InvalidForm
from app.forms import Form
from app.web.console.sessions import ConsoleSession, Owner
from app.web.context import AppContext, Context
from app.web.pages import Fields, redirect, render

router = APIRouter(prefix="/admin/keys")


@router.get("")
def show_keys(session: Owner, services: Context) -> Response:
    return _page(session, services, Form(), {})


@router.post("")
def change_binding(fields: Fields, session: Owner, services: Context) -> Response:
    try:
        binding = key_bindings.read_binding(fields.get("variable", ""), fields.get("host", ""))
    except InvalidForm as invalid:
        # What was typed for the variable may be the key itself.
        if "variable" in invalid.errors:
            fields["variable"] = ""
        return _page(session, services, fields, invalid.errors)
    change = key_bindings.unbind if fields.get("do") == "unbind" else key_bindings.bind
    with services.database.write() as db:
        change(db, binding, actor=session.name)
    return redirect("/admin/keys")


def _page(
    session: ConsoleSession, services: AppContext, typed: Form, errors: dict[str, str]
) -> Response:
    with services.database.read() as db:
        bound, uses = key_bindings.bound(db), key_bindings.uses(db)
    return render(
        "console/keys.html",
        status=422 if errors else 200,
        session=session,
        bound=sorted(bound),
        waiting=sorted(uses.keys() - bound),
        uses=uses,
        typed=typed,
        errors=errors,
    )
