"""What a study is likely to cost, what its models have used, and their budget."""

from typing import Annotated

import typer

from app.cli.output import print_usage, stdout
from app.settings import Settings
from app.storage.audit import COMMAND_LINE
from app.storage.opening import open_database
from app.studies import lifecycle, spending
from app.studies.records.panel_episodes import keeper
from study.common.formatting import amount, counted
from study.dialogue.usage import in_dollars
from study.protocol.cost import MODEL_COST_METHOD, estimate_cost, model_costs
from study.protocol.resolved import ResolvedProtocol


def cost(
    name: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")],
    budget: Annotated[
        str | None,
        typer.Option(metavar="DOLLARS", help="Set the most that its models may cost, or none."),
    ] = None,
) -> None:
    """Show what a study is likely to cost and what its models have used, or set their budget."""
    with open_database(Settings(), create=False) as database:
        if budget is not None:
            with database.write() as db:
                spending.set_budget(db, lifecycle.find(db, name), budget, actor=COMMAND_LINE)
        with database.read() as db:
            study = lifecycle.find(db, name)
            plan, used, most = (
                study.current.plan,
                spending.spending(db, study),
                keeper(study).budget,
            )
            is_spent = spending.why_over_budget(db, study)
    protocol, pay = plan.protocol, estimate_cost(plan.protocol)
    paid = amount(pay.to_participants, protocol.payment.currency)
    stdout.print(f"Pay for {counted(pay.places, 'place')}: up to {paid}, before any fee.")
    print_forecasts(plan)
    print_usage(used.rows)
    if used.lags:
        stdout.print("While masked, arms are pooled and chats are added ten people at a time.")
    if most is None:
        stdout.print("The models have no budget.")
    else:
        stdout.print(
            f"The models' budget is {in_dollars(most)}{', and is spent' if is_spent else ''}."
        )


def print_forecasts(plan: ResolvedProtocol) -> None:
    for label, one in (forecasts := model_costs(plan, plan.protocol.sample.target)).items():
        stdout.print(f"{label}: the models will cost {one}.")
    if forecasts:
        stdout.print(MODEL_COST_METHOD)
