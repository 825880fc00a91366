"""What the routes of the Recruit and Payments tabs share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import Depends, Response
from sqlalchemy.orm import Session

from app.errors import InvalidForm, NotFound
from app.recruiting.prolific import statuses, study_links
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, amount, people
from app.recruiting.prolific.payments import Standing
from app.storage.recruiting_tables import Kind
from app.storage.tables import Study
from app.web.console.pages import InStudy, StudyConsole
from app.web.pages import EarlyResponse, public_origin
from study.common.errors import UserError


@dataclass(frozen=True)
class ProlificConsole(StudyConsole):
    context: ProlificContext

    @property
    def origin(self) -> str:
        return public_origin(self.request)

    def page_in(self, db: Session, study: Study, template: str, **values: Any) -> Response:
        return super().page_in(
            db,
            study,
            template,
            done=self.request.query_params.get("done"),
            connected=self.context.prolific.connected,
            money=lambda cents: amount(study, cents),
            people=people,
            statuses=statuses,
            is_public=study_links.is_public,
            Kind=Kind,
            Standing=Standing,
            **values,
        )


def with_errors_on(show: Callable[[ProlificConsole], Response]) -> Any:
    """Return a dependency that gives a route its `ProlificConsole`.

    If the route raises a `UserError`, `show` draws the tab with the cause and whatever was typed.
    """

    def open_tab(plain: InStudy) -> Iterator[ProlificConsole]:
        with plain.read() as (_, study):
            if study.simulated:
                raise NotFound(
                    "A rehearsal has no recruiting or pay", "Nobody real takes part in it."
                )
        services = plain.services
        context = ProlificContext(
            services.database, services.prolific, services.local, study.id, plain.actor
        )
        console = ProlificConsole(**vars(plain), context=context)
        try:
            yield console
        except InvalidForm as error:
            raise EarlyResponse(show(console.with_errors(error.errors))) from None
        except UserError as error:
            # Not 502, whose page a proxy may replace with its own.
            status = 424 if isinstance(error, ProlificError) else 409
            raise EarlyResponse(show(console.with_errors({"": str(error)}, status))) from None

    return Depends(open_tab)
