"""Every feature's routes."""

from app.admin import account_routes, log_routes, result_routes, study_routes, team_routes
from app.admission import routes as admission
from app.chat import routes as chat
from app.editor import routes as editor
from app.editor import starting
from app.enrolment import routes as enrolment
from app.imports import routes as imports
from app.invitations import routes as invitations
from app.keys import routes as keys
from app.monitor import routes as monitor
from app.operations import routes as operations
from app.panel import routes as panel
from app.planning import routes as planning
from app.prolific import routes as prolific
from app.ratings import routes as ratings
from app.receipts import routes as receipts
from app.registration import routes as registration
from app.rights import routes as rights
from app.runs import arm_routes, control_routes
from app.runs import routes as runs
from app.simulators import routes as simulators

ROUTERS = [
    module.router
    for module in (
        # Routes are tried in order, and these are the most used.
        chat,
        enrolment,
        operations,
        rights,
        invitations,
        account_routes,
        team_routes,
        keys,
        admission,
        log_routes,
        imports,
        study_routes,
        starting,
        editor,
        planning,
        registration,
        prolific,
        monitor,
        ratings,
        panel,
        result_routes,
        receipts,
        simulators,
        runs,
        control_routes,
        arm_routes,
    )
]
