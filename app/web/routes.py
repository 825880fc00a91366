"""Every feature's routes."""

from app.web import health
from app.web.console import (
    accounts,
    administration,
    imports,
    links,
    monitor,
    panel,
    planning,
    ratings,
    registration,
    results,
    runs,
    simulators,
    studies,
)
from app.web.console.editor import routes as editor
from app.web.console.prolific import routes as prolific
from app.web.participant import chat, journey, rater

# Routes are tried in order, so the most used come first.
_PUBLIC = (chat, journey, health, links, rater)
_SERVER = (accounts, administration, imports)
_STUDY = (studies, editor, planning, registration, prolific, monitor, ratings, panel, results)
_TRAINING = (simulators, runs)
ROUTERS = [module.router for module in (*_PUBLIC, *_SERVER, *_STUDY, *_TRAINING)]
