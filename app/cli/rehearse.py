"""A whole study, taken by simulated participants."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from app.cli.functions import Functions, open_with
from app.cli.options import Steer, read_steer
from app.cli.output import progress_bars, stdout
from app.cli.study import ProtocolArgument
from app.jobs.processes import require_train_extra
from app.simulation.rehearsal.players import DECODING
from app.web import rehearsal_server
from study.common.errors import UserError
from study.dialogue.model import Decoding
from study.protocol.resolution import resolve
from study.simulators.weights import fitted_weights


def rehearse(
    protocol: ProtocolArgument,
    participants: Annotated[int, typer.Option(min=2, max=100_000, help="How many to send.")],
    out: Annotated[Path, typer.Option(help="A new folder for the export.")],
    concurrency: Annotated[int, typer.Option(min=1, max=1000, help="How many at once.")] = 16,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Both sides say canned lines, so no model is needed.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Varies the participants and their arms.")] = 0,
    simulator: Annotated[
        Path | None, typer.Option(help="A fitted simulator, to play the participants.")
    ] = None,
    steer: Steer = None,
    temperature: Annotated[
        float, typer.Option(min=0, max=2, help="The simulator's.")
    ] = DECODING.temperature,
    max_tokens: Annotated[
        int, typer.Option(min=1, max=32_768, help="The most in a simulator's message.")
    ] = DECODING.max_tokens,
    function: Functions = None,
) -> None:
    """Send simulated participants through the real pages of a throwaway app."""
    if simulator and scripted:
        raise UserError("With --scripted no model plays. Leave out that, or --simulator.")
    if steer and not simulator:
        raise UserError("--steer is for a fitted simulator. Add --simulator.")
    resolved = resolve(open_with(protocol, function))
    if simulator:
        resolved.found.weights.append(weights := fitted_weights(simulator, read_steer(steer)))
        resolved = replace(resolved, plan=resolved.plan.rehearsed_by(weights))
    if (decoding := Decoding(temperature=temperature, max_tokens=max_tokens)) != DECODING:
        if scripted:
            raise UserError("With --scripted no model plays. Leave out that, or the decoding.")
        plan = resolved.plan.model_copy(update={"rehearsal_decoding": decoding})
        resolved = replace(resolved, plan=plan)
    if not scripted:
        require_train_extra("A rehearsal without --scripted")
    with progress_bars() as progress:
        snapshot = rehearsal_server.rehearse(
            resolved,
            out,
            participants=participants,
            concurrency=concurrency,
            scripted=scripted,
            seed=seed,
            progress=progress,
        )
    for arm in resolved.plan.protocol.arm_names:
        statuses = Counter(row["status"] for row in snapshot.participants if row["arm"] == arm)
        summary = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
        stdout.print(f"{arm}: {summary or 'nobody'}")
    stdout.print(f"The export is in {out}. Every participant in it is simulated.")
