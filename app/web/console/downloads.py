from urllib.parse import quote

from fastapi import Response
from sqlalchemy.orm import Session

from app.storage.audit import log
from app.storage.tables import Study
from app.web.console.sessions import ConsoleSession

_MEDIA_TYPES = {"csv": "text/csv", "zip": "application/zip"}


def download(
    db: Session, study: Study | None, session: ConsoleSession, name: str, content: str | bytes
) -> Response:
    """Put the download on record and return it. `db` must be a write transaction."""
    log(db, study, session.name, "downloaded", name)
    name = f"{study.name}-{name}" if study else name
    return Response(
        content,
        media_type=_MEDIA_TYPES.get(name.rpartition(".")[2], "text/plain"),
        headers={"content-disposition": f'attachment; filename="{quote(name)}"'},
    )
