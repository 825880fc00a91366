"""The commands that need torch. It is imported only once one of them runs."""

import json
import socket
from collections.abc import Mapping
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column, Table

from app.cli.calibration import show_any_calibration
from app.cli.comparison import show_comparison
from app.cli.output import print_hardware, print_usage, progress_bars, stderr, stdout
from app.cli.panel import print_scores
from app.jobs.processes import end_with_parent, require_train_extra
from app.settings import Settings
from study.common.errors import UserError, suggest
from study.dialogue.usage import in_dollars
from study.runs.conditions import CONDITIONS
from study.runs.diagnostics import collapses, is_barred
from study.runs.manifest import PANEL_FOLDER, Manifest
from study.runs.record import RunRecord
from study.runs.spending import read_usage
from study.simulators.check import has_controls
from study.simulators.check_record import idle_sentence
from study.simulators.scores import read_scores
from study.tasks import TASKS
from training.conditions.requirements import check_without_models
from training.recipes.load import built_in_recipes, load_recipe
from training.recipes.schema import Recipe

MEMORY_PARTS = {
    "weights": "Weights",
    "adapters_and_optimiser": "Adapters and optimiser",
    "activations": "Activations",
    "logits": "Logits",
    "key_value_cache": "Key-value cache",
    "total": "Total",
}
HOLDERS = {"trainer": "Trainer", "vllm": "vLLM"}


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a name such as small/single.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the run.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last step.")] = False,
    seed: Annotated[int | None, typer.Option(help="In place of the recipe's seed.")] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also write TensorBoard event files.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check it, and estimate its memory and tokens.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the dry run as JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", hidden=True)] = False,
) -> None:
    """Train a policy, and score it on its recipe's panel."""

    plan, settings = load_recipe(recipe, **({} if seed is None else {"seed": seed})), Settings()
    if check:
        check_without_models(plan, data=settings.corpora)
    elif dry_run:
        require_train_extra("A dry run")
        from training import estimate

        found = estimate.dry_run(plan, home=settings.home, data=settings.corpora)
        print_hardware("Here it would train")
        _print_estimate(found, as_json=as_json)
    elif as_json:
        raise UserError("--json is for a dry run. Add --dry-run, or leave it out.")
    elif out is None:
        raise UserError("Give a folder for the run with --out.")
    else:
        _train(plan, out, settings, resume=resume, tensorboard=tensorboard)


def _print_estimate(estimate: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        stdout.out(json.dumps(estimate))
        return
    stdout.print(
        f"The recipe is valid: {estimate['condition']} in {estimate['task']}, for "
        f"{estimate['steps']} steps of {estimate['model']}. All that follows is an estimate.\n"
    )
    if memory := estimate["memory_bytes"]:
        table = _table("Memory", *(HOLDERS[holder] for holder in memory))
        for part, label in MEMORY_PARTS.items():
            table.add_row(label, *(_size(parts[part]) for parts in memory.values()))
        stdout.print(table, "")
    tokens = estimate["tokens"]
    phases = {name.capitalize(): counts for name, counts in tokens["by_phase"].items()}
    totals = {"In all": tokens["in_all"]}
    if estimate["steps"]:
        totals["Each step"] = tokens["a_step"]
    for title, rows in (("By phase", phases | totals), ("By model", tokens["by_model"])):
        table = _table(title, "Prompt tokens", "Reply tokens", "Prompt, most", "Reply, most")
        for name, counts in rows.items():
            table.add_row(name, *map(_count, counts.values()))
        stdout.print(table, "")
    for name, endpoint in estimate["endpoints"].items():
        stdout.print(f"{name} is {endpoint['model']} at {endpoint['url']}")
    for name, cost in estimate["dollars"].items():
        likely, most = in_dollars(cost["likely"]), in_dollars(cost["most"])
        stdout.print(f"{name} is likely to cost {likely}, or {most} with the longest replies.")
    stdout.print("\nIt assumes:" if estimate["endpoints"] else "It assumes:")
    for assumption in estimate["assumptions"]:
        stdout.print(f"- {assumption}")


def _table(title: str, *numbers: str) -> Table:
    columns = (Column(name, justify="right") for name in numbers)
    return Table(Column(title, overflow="fold"), *columns, box=None, pad_edge=False)


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _count(count: int) -> str:
    # More digits would claim a precision that an estimate lacks.
    return f"{round(count, 3 - len(str(count))):,}"


def _train(plan: Recipe, out: Path, settings: Settings, *, resume: bool, tensorboard: bool) -> None:

    require_train_extra("Training")
    if tensorboard and not find_spec("tensorboard"):
        raise UserError("--tensorboard needs TensorBoard. Run: pip install tensorboard")
    from training.trainer import training_run
    from training.trainer.process_group import ProcessGroup
    from training.trainer.run_state import RunState

    processes = ProcessGroup()
    if processes.is_first:
        print_hardware("Training")
    with progress_bars() as progress, ExitStack() as stack:
        events = None
        if tensorboard:
            from training.trainer.tensorboard import Events

            events = stack.enter_context(closing(Events()))

        def watch(state: RunState) -> None:
            if events:
                events(state)
            if state.metrics[-1].get("collapse_warning"):
                sign = collapses(state.manifest.checkpoints, state.metrics)[-1]
                stderr.print(f"Collapse warning: {sign}")

        home, data = settings.make_home(), settings.corpora
        run = training_run.train(
            plan, out, resume=resume, home=home, data=data, progress=progress, watch=watch
        )
    processes.close()
    if not processes.is_first:
        return
    print_scores(read_scores(run.folder / PANEL_FOLDER))
    _print_checks(run.manifest)
    print_usage(read_usage(run.folder))
    show_any_calibration([run], out)
    stdout.print(f"The run is in {out}. Its selected checkpoint is step {run.selected_step}.")
    if barred := [one.step for one in run.manifest.checkpoints[1:] if is_barred(one)]:
        stdout.print(
            "Every checkpoint loops or repeats too much. That one does so least."
            if run.selected_step in barred
            else f"Barred for looping or repeating: step {', '.join(map(str, barred))}."
        )
    if signs := RunRecord.of(run).collapses:
        stdout.print(
            f"Collapse warning: {signs[0]} The policy may have learnt its simulator's habits. "
            "Read samples.jsonl before you test it with people."
        )


def _print_checks(manifest: Manifest) -> None:
    task = TASKS[manifest.task]
    for one in manifest.checks:
        stdout.print(f"Check of {one.simulator} ({one.use}): {one.verdict}. {one.finding}")
    for outcome in task.measures if task.amount else ():
        if floor := idle_sentence(manifest.checks, outcome):
            stdout.print(floor)
    if not has_controls(task):
        stdout.print("The task has no control agents, so its simulators were not checked.")


def compare(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a name such as small/base.")],
    out: Annotated[Path, typer.Option(help="The folder for the runs and their comparison.")],
    conditions: Annotated[
        str | None,
        typer.Option(help="Such as base,single,verbalized. By default, all of the task's."),
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(help="Such as 0,1,2. By default, the recipe's.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on, or add conditions or seeds.")
    ] = False,
) -> None:
    """Train a set of conditions and seeds from one recipe, and compare them."""
    chosen, numbers, settings = _conditions(conditions), _seeds(seeds), Settings()
    require_train_extra("Training")
    from training.trainer.process_group import ProcessGroup
    from training.trainer.sweep import sweep

    if ProcessGroup().is_first:
        print_hardware("Training")
    with progress_bars() as progress:
        swept = sweep(
            recipe,
            out,
            conditions=chosen,
            seeds=numbers,
            resume=resume,
            home=settings.make_home(),
            data=settings.corpora,
            progress=progress,
            notify=stderr.print,
        )
    ProcessGroup().close()
    if swept and swept.runs:
        show_comparison(swept.runs, out, left_out=swept.left_out)
        show_any_calibration(swept.runs, out)
    if swept and swept.failed:
        raise UserError(
            f"These runs failed: {', '.join(swept.failed)}. Put right the causes above, and run "
            "this again with --resume. Every run keeps the steps that it finished."
        )


def _conditions(text: str | None) -> list[str]:
    for name in (names := _items(text)):
        if name not in CONDITIONS:
            raise UserError(
                f"--conditions: {name!r} is not a condition. {suggest(name, CONDITIONS)}"
            )
    return names


def _seeds(text: str | None) -> list[int]:
    for item in (items := _items(text)):
        if not (item.isdecimal() and len(item) <= 18):
            raise UserError(
                f"--seeds: {item!r} is not a seed. Give whole numbers from 0, such as 0,1,2."
            )
    return [*map(int, items)]


def _items(text: str | None) -> list[str]:
    return [] if text is None else [item.strip() for item in text.split(",")]


def recipes(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the built-in recipes."""

    rows = [
        {
            "name": name,
            "task": plan.task,
            "condition": plan.condition,
            "model": plan.model.base,
            "steps": plan.steps,
        }
        for name in built_in_recipes()
        for plan in [load_recipe(name)]
    ]
    if as_json:
        stdout.print(json.dumps(rows))
        return
    table = Table("Recipe", "Task", "Model", "Steps", box=None)
    for column in table.columns:
        column.overflow = "fold"
    # A name is there to be copied.
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*(str(row[key]) for key in ("name", "task", "model", "steps")))
    stdout.print(table)


def model_server(
    descriptor: Annotated[int, typer.Option("--socket")],
    preload: Annotated[list[str] | None, typer.Argument()] = None,
) -> None:
    end_with_parent()
    import uvicorn

    from training.sampling.server import create_server

    print_hardware("Serving local models")
    settings = Settings()
    server = create_server(settings.model_store, settings.home, preload or ())
    config = uvicorn.Config(server, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])
