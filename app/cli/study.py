"""A study's life, from files."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from sqlalchemy.orm import Session

from app.accounts import key_bindings
from app.cli.functions import Functions, open_with, warn_of_changed_code
from app.cli.output import stderr, stdout
from app.cli.spending import print_forecasts
from app.jobs.processes import LocalServer
from app.recruiting import recruiters
from app.settings import Settings
from app.storage.audit import COMMAND_LINE
from app.storage.database import Database
from app.storage.opening import open_database
from app.storage.tables import Status, Study
from app.studies import amendments, data_lock, lifecycle, preflight, registration
from app.studies.creation import create_draft
from app.studies.readiness import retrained_since, store_weights
from app.studies.records.counts import count
from study.common.errors import UserError
from study.protocol.advice import advice
from study.protocol.changes import plan_changes
from study.protocol.load import ProtocolFile, open_protocol
from study.protocol.resolution import resolve
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol

ProtocolArgument = Annotated[
    str,
    typer.Argument(help="A TOML file, or a built-in: persuasion, customer-service, chat or qa."),
]
StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]


def template(
    name: Annotated[
        str, typer.Argument(help="persuasion, customer-service, chat or qa.")
    ] = "persuasion",
) -> None:
    """Print a built-in protocol, to copy and edit."""
    stdout.out(Path(open_protocol(name).source).read_text(encoding="utf-8"), end="")


_TRYING = "Playing the trial chats…"
_NOT_TRIED = "not tried. To download and try it, add --local-simulators"


def create(
    protocol: ProtocolArgument,
    name: Annotated[str | None, typer.Option(help="In place of the protocol's own name.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a draft's protocol.")] = False,
    function: Functions = None,
) -> None:
    """Create a draft study from a protocol."""
    resolved, settings = resolve(open_with(protocol, function)), Settings()
    name = name or resolved.plan.protocol.name
    with open_database(settings) as database:
        with database.write() as db:
            found = lifecycle.lookup(db, name)
            replaced = found.current.plan if found else resolved.plan
            create_draft(
                db, resolved.plan, resolved.found, name=name, actor=COMMAND_LINE, replace=replace
            )
            store_weights(settings, resolved)
        _bind_keys(database, resolved.plan)
    _warn(resolved.plan.protocol)
    for change in plan_changes(replaced, resolved.plan):
        if {"weights", "function"} & set(change.path):
            stdout.print(str(change))
    stdout.print(f"Created the draft {name!r}. Next: sim2human study register {name}")


def check(
    what: Annotated[str, typer.Argument(metavar="PROTOCOL|STUDY", help="A file or a name.")],
    offline: Annotated[bool, typer.Option("--offline", help="Don't contact any model.")] = False,
    local_simulators: Annotated[
        bool,
        typer.Option("--local-simulators", help="Download and try the panel's local models too."),
    ] = False,
    function: Functions = None,
) -> None:
    """Check a protocol or a study, and play a trial chat with each arm and hosted simulator."""
    if offline and local_simulators:
        raise UserError("With --offline no model plays. Leave out that, or --local-simulators.")
    settings, plan = Settings(), None
    tried = preflight.all_simulators if local_simulators else preflight.hosted_simulators
    if not (Path(what).is_file() or function):
        with open_database(settings) as database, database.read() as db:
            if found := lifecycle.lookup(db, what):
                lifecycle.require_finished(found)
                plan = found.current.plan
                _warn_of_retraining(found)
    if plan is None:
        resolved = resolve(open_with(what, function))
        plan = resolved.plan
        if not offline:
            store_weights(settings, resolved)
            stderr.print(_TRYING)
            simulators, arms = tried(plan), plan.protocol.arm_names
            with closing(LocalServer(settings)) as local:
                plan = preflight.run_preflight(plan, local, simulators=simulators, vetted=arms)
    elif not offline:
        stderr.print(_TRYING)
        with _database_and_models() as (database, local):
            plan = preflight.check(database, local, what, actor=COMMAND_LINE, simulators=tried)
    _warn(protocol := plan.protocol)
    stdout.print(f"{protocol.title}: a valid protocol for {protocol.sample.target} participants.")
    for arm in plan.arms:
        at = " and ".join(f"step {one.step}" for one in arm.checkpoints)
        source = f"{arm.condition}, {at}" if arm.condition else "served elsewhere"
        source = f"the function {arm.function}" if arm.function else source
        reported = arm.endpoint and arm.checkpoints[0].reported_model
        answers = f"; it answers as {reported}" if reported else "; it answers"
        stdout.print(f"  {arm.name}: {source}" + ("" if offline else answers))
    if plan.panel:
        names = ", ".join(member.name for member in plan.panel.simulators)
        stdout.print(f"Its panel: {names}, each with {plan.panel_episodes} episodes an arm.")
        for member in () if offline else plan.panel.simulators:
            outcome = "it plays" if member in tried(plan) else _NOT_TRIED
            stdout.print(f"  {member.name}: {outcome}")
    else:
        stdout.print("It has no panel of simulators.")
    print_forecasts(plan)


def register(
    name: StudyArgument,
    link: Annotated[str | None, typer.Option(help="Its address on OSF or AsPredicted.")] = None,
) -> None:
    """Run the preflight, then lock the protocol and print its hash."""
    with _database_and_models() as (database, local):
        with database.read() as db:
            _warn_of_retraining(lifecycle.find(db, name))
        sha256 = registration.register(database, local, name, actor=COMMAND_LINE, link=link)
    stdout.print(f"Registered {name!r}. SHA-256: {sha256}")
    if link is None:
        stdout.print("It is locked locally. A reviewer can only trust a hash that you publish.")
    stdout.print(f"Next: sim2human study open {name}")


def amend(
    name: StudyArgument,
    protocol: Annotated[str, typer.Argument(help="The TOML file, as it should be from now on.")],
    reason: Annotated[str, typer.Option(help="Why. It is published with the results.")],
    function: Functions = None,
) -> None:
    """Record a change to a registered protocol. Those who have an arm keep their version."""
    file = open_with(protocol, function)
    with _database_and_models() as (database, local):
        with database.read() as db:
            _warn_of_retraining(found := lifecycle.find(db, name), file)
            warn_of_changed_code(found.current.plan.protocol, file.protocol)
        _bind_keys(database, file.protocol)
        amendments.amend(database, local, name, file, reason=reason, actor=COMMAND_LINE)
        with database.read() as db:
            amended = amendments.amendments(lifecycle.find(db, name))[-1]
            exploratory = amended.makes_exploratory
            apart = amended.is_after_lock and amended.affects_analysis
    stdout.print(f"Amended {name!r}. SHA-256: {amended.version.sha256}")
    for change in amended.changes:
        stdout.print(f"  {change}")
    if exploratory:
        stderr.print("The results were no longer masked, so they are now exploratory.")
    elif apart:
        stderr.print("The data are locked, so this analysis is reported apart, as exploratory.")


def panel(
    name: StudyArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask before playing.")] = False,
) -> None:
    """Have the study's panel of simulators play its arms. Run it again to resume."""
    from app.cli.study_panel import play_panel

    with _database_and_models() as (database, local):
        play_panel(database, local, name, ask=not yes)


def open_study(name: StudyArgument) -> None:
    """Run the preflight, then let participants in."""
    with _database_and_models() as (database, local):
        registration.open_study(database, local, name, actor=COMMAND_LINE)
        with database.read() as db:
            sample = lifecycle.find(db, name).current.plan.protocol.sample
    next_step = recruiters.RECRUITERS[sample.recruitment].how_to_invite(name)
    stdout.print(f"{name!r} is open. {next_step}")


def pause(name: StudyArgument) -> None:
    """Stop new entries for now. Those who have begun carry on."""
    with _changing(name) as (db, found):
        lifecycle.move(db, found, Status.PAUSED, actor=COMMAND_LINE)
    stdout.print(f"{name!r} is paused. To go on: sim2human study open {name}")


def close(name: StudyArgument) -> None:
    """Stop new entries for good. The data lock once chats and any ratings are finished."""
    with _changing(name) as (db, found):
        data_lock.close(db, found, actor=COMMAND_LINE)
        waiting = None if found.locked else data_lock.outstanding(db, found)
        _warn_of_unchecked_ids(db, found)
    if waiting:
        stdout.print(f"{name!r} is closed. It stays masked until its data lock.")
        stdout.print(f"The lock is waiting for {waiting}.")
        stdout.print(f"To lock them now: sim2human study lock {name}")
    else:
        stdout.print(f"{name!r} is closed and locked. Next: sim2human export {name} --out DIR")


def lock(name: StudyArgument) -> None:
    """Lock a closed study's data now, and unmask its results. Later answers are reported apart."""
    with _changing(name) as (db, found):
        data_lock.lock_data(db, found, actor=COMMAND_LINE)
        _warn_of_unchecked_ids(db, found)
    stdout.print(f"The data of {name!r} are locked. Next: sim2human export {name} --out DIR")


def list_studies() -> None:
    """List the studies and rehearsals."""
    table = Table("Study", "Status", "Finished", "Participants", box=None)
    table.columns[0].overflow = "fold"
    with open_database(Settings()) as database, database.read() as db:
        for one in lifecycle.all_studies(db):
            counts = count(db, one)
            table.add_row(
                one.name,
                one.status,
                f"{counts.finished} of {counts.target}",
                "simulated" if one.simulated else "pilot" if one.is_pilot else "people",
            )
    stdout.print(table)


def check_ids(
    name: StudyArgument,
    export: Annotated[Path, typer.Argument(help="The study's demographic data, from Prolific.")],
    complete: Annotated[
        bool,
        typer.Option(
            "--complete",
            help="Nobody has arrived since the download, and any other Prolific study that sends "
            "people here has been checked. Whoever is left is then taken to be made up.",
        ),
    ] = False,
) -> None:
    """Check participants against Prolific's export. Those it doesn't know are not analysed."""
    from app.recruiting.prolific import recognition, uploads
    from study.importing.reading.grids import open_table

    listed = uploads.read_export(open_table(export))
    with open_database(Settings(), create=False) as database:
        uploads.check(database, name, listed, complete=complete, actor=COMMAND_LINE)
        with database.read() as db:
            study = lifecycle.find(db, name)
            unknown = recognition.unrecognised(db, study)
            unchecked = recognition.unchecked(db, study)
    stdout.print(
        f"In the file: {len(listed.submissions):,}. Not on Prolific, and so neither counted nor "
        f"analysed: {unknown:,}. Not checked yet: {unchecked:,}."
    )
    if unchecked:
        stdout.print(
            "Those came after the file's latest time, or from another Prolific study. Check a "
            "newer export or that study's, or add --complete."
        )


def _warn(protocol: Protocol) -> None:
    for line in advice(protocol):
        stderr.print(f"Note: {line}")


def _warn_of_unchecked_ids(db: Session, found: Study) -> None:
    if number := recruiters.unchecked(db, found):
        stderr.print(
            f"Not yet checked against Prolific's records: {number:,}. Give Prolific's own export "
            f"to `sim2human study check-ids {found.name} FILE`."
        )


def _warn_of_retraining(found: Study, file: ProtocolFile | None = None) -> None:
    from app.studies.editing.drafts import as_file

    for one in retrained_since(found, file or as_file(found.current.plan.protocol)):
        stderr.print(f"{one} To use those, write {one.setting} for it in the protocol.")


@contextmanager
def _database_and_models() -> Iterator[tuple[Database, LocalServer]]:
    """The local model server starts only if a preflight needs it."""
    settings = Settings()
    with open_database(settings, create=False) as database, closing(LocalServer(settings)) as local:
        yield database, local


@contextmanager
def _changing(name: str) -> Iterator[tuple[Session, Study]]:
    with open_database(Settings(), create=False) as database, database.write() as db:
        yield db, lifecycle.find(db, name)


def _bind_keys(database: Database, plan: ResolvedProtocol | Protocol) -> None:
    """Whoever gives a protocol's file at the command line vouches for its hosts."""
    with database.write() as db:
        added = key_bindings.bind_all(db, plan, actor=COMMAND_LINE)
    for one in added:
        stderr.print(f"Note: the key in {one.variable} may now be sent to {one.host}.")
