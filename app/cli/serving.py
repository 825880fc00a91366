"""The commands that run the web app. Its slow import waits until a process will serve it."""

import logging
import secrets
import socket
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from app.accounts import accounts
from app.cli.output import stderr, stdout
from app.jobs.logs import start_logging
from app.jobs.processes import (
    LocalServer,
    SupervisorsServer,
    end_with_parent,
    listen,
    origin,
    require_train_extra,
)
from app.settings import Settings
from app.storage.opening import open_database
from study.common.errors import UserError

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="Processes. More than one needs PostgreSQL.")
    ] = 1,
) -> None:
    """Run the app: the participants' pages, and the console under /admin."""
    settings = Settings()
    settings.check_for_serving()
    start_logging(settings.log_level)
    with (
        listen(host, port) as listener,
        open_database(settings) as database,
        closing(LocalServer(settings)) as local,
    ):
        if workers > 1 and database.is_sqlite:
            raise UserError(
                "Several workers need PostgreSQL, since SQLite takes one writer at a time. Set "
                "SIM2HUMAN_DATABASE_URL, or leave out --workers."
            )
        console = (settings.public_url or origin(listener)).rstrip("/")
        stdout.print(f"Console: {console}/admin")
        with database.write() as db:
            link = None if accounts.first_owner(db).password_hash else accounts.new_link(db)
        if link:
            stdout.print(f"One-time sign-in: {console}{link}")
        if workers == 1:
            from app.web.hosting import host_app

            host_app(database, local, listener)
        else:
            from app.recruiting.prolific import api
            from app.web.workers import supervise

            # A setting that no worker could start with is refused here, and not for ever.
            api.connect(settings)
            supervise(listener, database, local, workers)


def worker(
    model_server: str,
    function_server: str,
    alarm: Path,
    descriptor: Annotated[int, typer.Option("--socket")],
) -> None:
    end_with_parent()
    from app.web.hosting import host_app

    start_logging((settings := Settings()).log_level)
    try:
        with open_database(settings) as database:
            local = SupervisorsServer(settings, model_server, function_server, alarm)
            host_app(database, local, socket.socket(fileno=descriptor))
    except UserError as error:
        logging.getLogger(__name__).error("A worker could not start.", extra={"cause": str(error)})
        raise typer.Exit(1) from None


def demo(port: Port = 8000) -> None:
    """Open a four-arm study of the shipped 135M-parameter policies."""
    require_train_extra("The demo")
    settings = Settings()
    settings.check_for_serving()
    with listen("127.0.0.1", port) as listener, closing(LocalServer(settings)) as local:
        stderr.print("Loading the model. The first time, this downloads 270 MB.")
        # Torch takes longest to import, so it starts first.
        local.url()
        from app.recruiting.prolific.study_links import Link
        from app.studies.creation import open_demo
        from app.web.hosting import host_app

        start_logging(settings.log_level)
        with open_database(settings) as database:
            name = open_demo(settings, database, local)
            with database.write() as db:
                sign_in = accounts.new_link(db)
            query = Link(*(secrets.token_hex(12) for _ in range(3))).query
            stdout.print(f"\nTake the study:\n  {origin(listener)}/s/{name}?{query}")
            stdout.print(f"Sign in to the console (works once):\n  {origin(listener)}{sign_in}")
            stdout.print("\nPress Ctrl-C to stop.")
            host_app(database, local, listener)
