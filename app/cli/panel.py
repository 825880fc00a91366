import asyncio
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from app.cli.comparison import show_comparison
from app.cli.output import folding_table, print_usage, progress_bars, stderr, stdout
from app.jobs.processes import local_models
from app.settings import Settings
from study.common.errors import UserError
from study.common.formatting import number, with_interval
from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint, local_endpoint
from study.dialogue.episode import cut_short_counts
from study.dialogue.model import ChatModel
from study.dialogue.usage import metered, read_budget, require_prices
from study.protocol.cost import MODEL_COST_METHOD, cost_of_scoring
from study.runs.manifest import PANEL_FOLDER, open_run
from study.runs.panel import line_up, require_scores_folder, score_on_panel
from study.runs.spending import PREFLIGHTS, Ledger, read_usage
from study.simulators.episodes import EPISODES_FILE
from study.simulators.scores import PanelScores
from study.simulators.weights import Weights

# A terminal has no room for more, and panel.json has them all.
MEASURES_SHOWN = 4


def panel(
    runs: Annotated[list[str], typer.Argument(help="Run folders, or names such as demo/single.")],
    out: Annotated[Path, typer.Option(help="The folder for the scores. Give it again to resume.")],
    simulators: Annotated[
        Path | None, typer.Option("--panel", help="A TOML panel to use in place of the runs' own.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="DOLLARS", help="Stop once the endpoints have cost this, in all."),
    ] = None,
) -> None:
    """Score runs against a panel of simulators, and compare their conditions."""
    # It loads Matplotlib, and every training command imports this module.
    from study.reports.comparison.entries import Scored

    opened = [open_run(run) for run in runs]
    task, policies, members = line_up(opened, simulators)
    require_scores_folder(out)
    most = None if budget is None else read_budget(budget)
    if most:
        require_prices({one.name: one.endpoint for one in members.simulators if one.endpoint})
    if likely := cost_of_scoring(task, members, [policy.decoding for policy in policies]):
        stderr.print(f"The whole panel will cost {likely}. {MODEL_COST_METHOD}")
    ledger = Ledger(out, most, remedy="Run this again with a higher --budget, to go on.")
    names = {one.name: one.source for one in members.simulators}
    settings = Settings()
    settings.make_home()
    local = [policy.weights for policy in policies]
    local += [member.weights for member in members.simulators if member.weights]
    for weights in local:
        settings.model_store.add(weights)

    async def score(url: str) -> PanelScores:
        async with Connections() as connections:

            def connect(source: Weights | Endpoint) -> ChatModel:
                name = next((name for name, one in names.items() if one == source), None)
                if isinstance(source, Weights):
                    name = name or next(
                        (one.name for one in policies if one.weights == source), None
                    )
                    source = local_endpoint(url, source.name)
                return connections.model(source, partial(ledger.add, name or source.model))

            with progress_bars() as progress:
                return await score_on_panel(
                    task,
                    policies,
                    members,
                    connect=connect,
                    out=out,
                    progress=progress,
                    reuse=[run.folder / PANEL_FOLDER for run in opened],
                    preflight=True,
                    ledger=ledger,
                )

    with local_models(settings, [policies[0].weights.name]) as url:
        assert url
        try:
            with metered(partial(ledger.add, PREFLIGHTS)):
                scores = asyncio.run(score(url))
        finally:
            ledger.save()
    print_scores(scores)
    print_usage(read_usage(out))
    stdout.print()
    show_comparison(opened, out, scored=Scored(out, members))
    stdout.print(f"The scores and episodes are in {out}.")
    if not scores.has_every_simulator:
        raise UserError(
            f"A simulator failed every episode. The causes are in {out / EPISODES_FILE}. Put "
            "them right and run this again; only the failed episodes are played again."
        )


def print_scores(results: PanelScores) -> None:
    measured = list(results.scores[0].outcomes)
    with_floor = [name for name in measured if name in results.floor]
    outcomes = (with_floor or measured)[:MEASURES_SHOWN]
    table = folding_table("Policy", "Step", "Simulator", "Use", "n", *outcomes, box=None)
    table.caption = "Simulated users. Means with 95% intervals; * is the selected checkpoint."
    failed = 0
    for score in results.scores:
        estimates = [score.outcomes[name] for name in outcomes]
        failed += sum(score.stop_reasons.values()) - estimates[0].n
        table.add_row(
            score.policy,
            f"{score.step}{'*' if score.selected else ''}",
            score.simulator,
            score.use,
            str(estimates[0].n),
            *(with_interval(one.mean, one.ci_low, one.ci_high) for one in estimates),
        )
    stdout.print(table)
    for name, value in list(results.floor.items())[:MEASURES_SHOWN]:
        stdout.print(f"An agent that does nothing scores {number(value)} on {name}.")
    for score in results.scores:
        if counts := cut_short_counts(score.stop_reasons):
            who = f"{score.policy}, step {score.step}, with {score.simulator}"
            stderr.print(f"Chats cut short for {who}: {counts}.")
    if failed:
        stderr.print(f"{failed} episodes failed for technical reasons and are left out.")
