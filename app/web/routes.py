"""Every feature's routes."""

from app.web import health as operations
from app.web.console import (
    accounts,
    imports,
    keys,
    log,
    monitor,
    panel,
    planning,
    receipts,
    registration,
    results,
    simulators,
    studies,
    team,
)
from app.web.console import chat_limits as admission
from app.web.console import links as invitations
from app.web.console import rating_routers as ratings
from app.web.console.editor import routes as editor
from app.web.console.editor import starting
from app.web.console.prolific import routes as prolific
from app.web.console.runs import arms, control
from app.web.console.runs import pages as runs
from app.web.participant import chat, rights
from app.web.participant import journey as enrolment

ROUTERS = [
    module.router
    for module in (
        # Routes are tried in order, and these are the most used.
        chat,
        enrolment,
        operations,
        rights,
        invitations,
        accounts,
        team,
        keys,
        admission,
        log,
        imports,
        studies,
        starting,
        editor,
        planning,
        registration,
        prolific,
        monitor,
        ratings,
        panel,
        results,
        receipts,
        simulators,
        runs,
        control,
        arms,
    )
]
