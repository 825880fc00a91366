"""The commands that need torch. It is imported only once one of them runs."""

import socket
from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import progress_bars, stdout
from app.cli.panel import print_scores
from app.processes import end_with_parent, require_train_extra
from app.settings import Settings


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a name such as small/single.")],
    out: Annotated[Path, typer.Option(help="The folder for the run.")],
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last step.")] = False,
) -> None:
    """Train a policy, and score it on its recipe's panel."""
    from study.runs.manifest import PANEL_FOLDER
    from study.simulators.scores import read_scores
    from training.recipes.load import load_recipe

    plan, settings = load_recipe(recipe), Settings()
    require_train_extra("Training")
    from training import trainer

    with progress_bars() as progress:
        home, data = settings.make_home(), settings.corpora
        run = trainer.train(plan, out, resume=resume, home=home, data=data, progress=progress)
    print_scores(read_scores(run.folder / PANEL_FOLDER))
    stdout.print(f"The run is in {out}. Its selected checkpoint is step {run.selected_step}.")


def model_server(
    descriptor: Annotated[int, typer.Option("--socket")],
    preload: Annotated[list[str] | None, typer.Argument()] = None,
) -> None:
    end_with_parent()
    import uvicorn

    from training.server import create_server

    settings = Settings()
    server = create_server(settings.model_store, settings.home, preload or ())
    config = uvicorn.Config(server, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])
