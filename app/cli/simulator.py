import asyncio
import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli import fitting
from app.cli.options import Dialect, KeyVariable, ModelName, Preset, Steer, endpoint_of, read_steer
from app.cli.output import progress_bars, stderr, stdout
from app.jobs.processes import require_train_extra
from app.settings import Settings
from study.common.errors import UserError
from study.common.files import require_empty
from study.fitting import controls, split
from study.fitting.reading import open_transcripts
from study.fitting.transcripts import Transcripts
from study.simulators.fit_record import DEFAULT_BASE, HELD_OUT, Control, weights_line, written

STUDY_PREFIX = "study:"
TranscriptsArgument = Annotated[
    str,
    typer.Argument(help="A JSON Lines file, an export's folder, study:NAME, p4g or halie."),
]
ControlOption = Annotated[Control, typer.Option(help="What the simulator is told.")]
TaskOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The task, for a file that does not name one.")
]
AnnotatorUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A server that labels moods, in place of the word list."),
]


def fit(
    transcripts: TranscriptsArgument,
    control: ControlOption,
    out: Annotated[Path, typer.Option(help="A new folder for the simulator.")],
    model: Annotated[
        str, typer.Option(help="The base model: a Hugging Face name, a folder, or toy.")
    ] = DEFAULT_BASE,
    revision: Annotated[str | None, typer.Option(help="The base model's commit.")] = None,
    task: TaskOption = None,
    hold_out: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of dialogues kept for `compare`.")
    ] = HELD_OUT,
    hold_out_agent: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Keep this agent's dialogues instead.")
    ] = None,
    dialogues: Annotated[int | None, typer.Option(min=1, help="Fit at most this many.")] = None,
    epochs: Annotated[int, typer.Option(min=1, max=1000, help="Passes over the dialogues.")] = 1,
    learning_rate: Annotated[
        float, typer.Option(min=1e-9, max=1, help="AdamW's peak rate.")
    ] = 2e-3,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most of one dialogue.")] = 4096,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the training.")] = 0,
    then_compare: Annotated[
        bool, typer.Option("--compare", help="Then compare it, into its folder's comparison/.")
    ] = False,
    annotator_url: AnnotatorUrl = None,
    annotator_model: ModelName = None,
    annotator_key_env: KeyVariable = None,
    annotator_provider: Preset = None,
    annotator_dialect: Dialect = None,
) -> None:
    """Train a simulator on people's side of their dialogues."""
    annotator = endpoint_of(
        "annotator",
        annotator_url,
        annotator_model,
        annotator_key_env,
        annotator_provider,
        annotator_dialect,
    )
    require_empty(out)
    read = _open(transcripts, task, with_a_user=True)
    for warning in controls.check_inputs(read.dialogues, control):
        stderr.print(f"Warning: {warning}")
    fitted, held_out = split.split(
        read.dialogues, share=hold_out, agent=hold_out_agent, most=dialogues
    )
    if then_compare and len(held_out) < split.MIN_TO_COMPARE:
        raise UserError("Too few dialogues are held out for --compare. Raise --hold-out.")
    require_train_extra("Fitting a simulator")
    record = fitting.fit(
        out,
        transcripts=read,
        fitted=fitted,
        held_out=held_out,
        held_out_agent=hold_out_agent,
        control=control,
        annotator=annotator,
        base=fitting.base_weights(model, revision),
        epochs=epochs,
        learning_rate=learning_rate,
        max_tokens=max_tokens,
        seed=seed,
    )
    whose = "simulated dialogues, which are no evidence about people"
    stdout.print(
        f"Fitted to {record.dialogues:,} {whose if record.source.simulated else 'dialogues'}, with "
        f"{record.held_out:,} held out."
        + (f" Moods are model-labelled, by {record.annotator}." if record.annotator else "")
    )
    stdout.print(f"To use it in a recipe or on a panel:\n  {weights_line(record, out)}")
    if then_compare:
        fitting.compare(read, [out], out=out / "comparison", annotator=annotator)


def states(
    transcripts: TranscriptsArgument,
    control: ControlOption,
    as_json: Annotated[bool, typer.Option("--json", help="Print one dialogue a line.")] = False,
    task: TaskOption = None,
    annotator_url: AnnotatorUrl = None,
    annotator_model: ModelName = None,
    annotator_key_env: KeyVariable = None,
    annotator_provider: Preset = None,
    annotator_dialect: Dialect = None,
) -> None:
    """Show what a control would tell the simulator at each of the person's turns."""
    annotator = endpoint_of(
        "annotator",
        annotator_url,
        annotator_model,
        annotator_key_env,
        annotator_provider,
        annotator_dialect,
    )
    read = _open(transcripts, task, with_a_user=False)
    for warning in controls.check_inputs(read.dialogues, control):
        stderr.print(f"Warning: {warning}")
    with progress_bars() as progress:
        labelling = controls.annotate(
            read.dialogues, control, outcome=read.outcome, endpoint=annotator, progress=progress
        )
        found = asyncio.run(labelling)
    if name := controls.annotator_name(control, annotator):
        stderr.print(f"Moods are model-labelled, by {name}.")
    for dialogue, own in zip(read.dialogues, found, strict=True):
        if as_json:
            typer.echo(json.dumps({"id": dialogue.id, "states": own}))
        else:
            lines = (f"  {number}. {written(state)}" for number, state in enumerate(own, start=1))
            stdout.print("\n".join([str(dialogue.id), *lines]))


def compare(
    transcripts: TranscriptsArgument,
    simulators: Annotated[list[Path], typer.Argument(help="Folders that `fit` wrote.")],
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the page, its figures and the chats.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="A run, or the default, `recorded`. Repeat for more."),
    ] = None,
    dialogues: Annotated[
        int, typer.Option(min=2, help="Use at most this many held-out ones.")
    ] = fitting.DIALOGUES_COMPARED,
    steer: Steer = None,
    temperature: Annotated[float, typer.Option(min=0, max=2, help="The simulators'.")] = 1.0,
    seed: Annotated[int, typer.Option(help="Seeds the simulated chats.")] = 0,
    task: TaskOption = None,
    agent_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A server with an agent to play against.")
    ] = None,
    agent_model: ModelName = None,
    agent_key_env: KeyVariable = None,
    agent_provider: Preset = None,
    agent_dialect: Dialect = None,
    annotator_url: AnnotatorUrl = None,
    annotator_model: ModelName = None,
    annotator_key_env: KeyVariable = None,
    annotator_provider: Preset = None,
    annotator_dialect: Dialect = None,
) -> None:
    """Set fitted simulators, and a prompted one, beside the people whom they held out."""
    hosted = endpoint_of(
        "agent", agent_url, agent_model, agent_key_env, agent_provider, agent_dialect
    )
    annotator = endpoint_of(
        "annotator",
        annotator_url,
        annotator_model,
        annotator_key_env,
        annotator_provider,
        annotator_dialect,
    )
    fitting.compare(
        _open(transcripts, task, with_a_user=True),
        simulators,
        out=out,
        annotator=annotator,
        as_json=as_json,
        agents=[*(agent or ()), *([hosted] if hosted else [])],
        most=dialogues,
        steer=read_steer(steer),
        temperature=temperature,
        seed=seed,
    )


def _open(reference: str, task: str | None, *, with_a_user: bool) -> Transcripts:
    if reference.startswith(STUDY_PREFIX):
        from app.runs.simulators.chats import transcripts_for_command

        read = transcripts_for_command(reference.removeprefix(STUDY_PREFIX))
    else:
        read = open_transcripts(reference, data=Settings().corpora, task=task)
    read = read.with_a_user() if with_a_user else read
    for notice in read.notices:
        stderr.print(notice)
    return read
