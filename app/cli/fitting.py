"""The parts of `sim2human simulator` that need torch. It is imported only once one runs."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from app.cli.output import progress_bars, stderr, stdout
from app.jobs.processes import require_train_extra
from app.settings import Settings
from study.common.errors import UserError
from study.common.files import new_folder, require_empty
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding
from study.simulators.fit_record import DEFAULT_BASE, DEFAULT_REVISION, Fit
from study.simulators.weights import Weights, fitted_weights

if TYPE_CHECKING:
    from study.fitting.realism import Entrant
    from study.fitting.transcripts import Transcripts
    from training.trainer.realism import Agent

DIALOGUES_COMPARED = 100
TOKENS_A_TURN = 120


def base_weights(model: str, revision: str | None) -> Weights:
    if not model.strip():
        raise UserError("--model is empty. Give a Hugging Face name or a folder.")
    # A simulator is used from other folders than this one.
    base = str(Path(model).resolve()) if (Path(model) / "config.json").is_file() else model
    return Weights(
        base=base, revision=revision or (DEFAULT_REVISION if base == DEFAULT_BASE else None)
    )


def fit(out: Path, **plan: Any) -> Fit:
    from training.trainer import fitting

    with progress_bars() as progress:
        home, notify = Settings().make_home(), stderr.print
        return fitting.fit(
            fitting.Fitting(**plan), out, home=home, progress=progress, notify=notify
        )


def compare(
    transcripts: "Transcripts",
    folders: Sequence[Path],
    *,
    out: Path | None,
    annotator: Endpoint | None,
    as_json: bool = False,
    agents: Sequence[str | Endpoint] = (),
    most: int = DIALOGUES_COMPARED,
    steer: Mapping[str, str] = MappingProxyType({}),
    temperature: float = 1.0,
    seed: int = 0,
) -> None:
    from study.fitting import controls, split
    from study.fitting.realism import PAGE_FILE, PROMPTED, RECORDED, comparison
    from study.reports.receipt.values import distinct

    if out:
        require_empty(out)
    taken = {PROMPTED}
    simulators = {
        distinct(one.resolve().name, taken): fitted_weights(one, steer) for one in folders
    }
    fits = [one.fit for one in simulators.values() if one.fit]
    for one in fits:
        one.check_task(transcripts.task.name)
    dialogues = split.unseen(transcripts.dialogues, [*map(split.read_split, folders)])[:most]
    if any(one.control == "a-priori" for one in fits):
        controls.check_inputs(transcripts.dialogues, "a-priori")
    # Other transcripts would round the outcome to other options than those that were learnt.
    if transcripts.outcome and fits[0].outcome:
        transcripts = replace(transcripts, outcome=fits[0].outcome)
    require_train_extra("Comparing simulators")
    from training.trainer.realism import Trial, enter

    opposite = dict(_agent(one, transcripts) for one in agents or [RECORDED])
    decoding, states = Decoding(temperature=temperature, max_tokens=TOKENS_A_TURN), []
    with progress_bars() as progress:
        if any(one.control == "dynamic" for one in fits):
            states = asyncio.run(
                controls.annotate(
                    dialogues, "dynamic", outcome=None, endpoint=annotator, progress=progress
                )
            )
        trial = Trial(transcripts, dialogues, states, opposite, decoding, seed)
        home = Settings().make_home()
        entrants = enter(trial, simulators, home=home, progress=progress, notify=stderr.print)
    found = comparison(transcripts, dialogues, entrants, decoding=decoding, seed=seed)
    if out:
        _write(found, entrants, out)
    if as_json:
        stdout.out(json.dumps(found))
    else:
        _print(found)
    if out:
        stderr.print(f"The page with the figures is {out / PAGE_FILE}.")


def _agent(reference: str | Endpoint, transcripts: "Transcripts") -> tuple[str, "Agent | None"]:
    from study.fitting.realism import RECORDED
    from study.runs.manifest import open_run
    from training.trainer.realism import Agent

    if isinstance(reference, Endpoint):
        return reference.model, Agent(reference, Decoding(), reference.model)
    if reference == RECORDED:
        return RECORDED, None
    run = open_run(reference)
    if (task := run.manifest.task) != transcripts.task.name:
        raise UserError(
            f"{reference} was trained for {task}, and the transcripts are of "
            f"{transcripts.task.name}. Use another run, or name their task with --task."
        )
    decoding = run.manifest.panel.policy_decoding
    return reference, Agent(run.weights(run.selected_step), decoding, run.manifest.condition)


def _write(found: dict[str, Any], entrants: Sequence["Entrant"], out: Path) -> None:
    from study.fitting.realism import COMPARISON_FILE, PAGE_FILE, RECORDED
    from study.reports import html
    from study.reports.realism import report

    chats = (
        {"format": 1, "simulated": True, "simulator": one.name, "agent": agent, **asdict(episode)}
        for one in entrants
        for agent, episodes in one.episodes.items()
        for episode in episodes
        # The recorded agent's replies can quote a participant, who may yet withdraw.
        if agent != RECORDED or not found["source"]["studies"]
    )
    with new_folder(out) as draft:
        for name, text in (
            (COMPARISON_FILE, json.dumps(found, indent=1) + "\n"),
            (PAGE_FILE, html.page(report(found))),
            ("chats.jsonl", "".join(f"{json.dumps(chat)}\n" for chat in chats)),
        ):
            (draft / name).write_text(text, encoding="utf-8")


def _print(found: dict[str, Any]) -> None:
    from study.common.formatting import MISSING, interval, number
    from study.reports.realism_summary import MEASURES, matches, notices, people_label

    def cell(value: dict[str, Any] | None) -> str:
        if value is None:
            return MISSING
        return f"{number(value['estimate'])}\n{interval(value['ci_low'], value['ci_high'])}"

    rows = [(people_label(found), found["people"]), *matches(found)]
    losses = [None, *(one["nats_a_word"] for one in found["simulators"] for _ in one["against"])]
    shown = {key: label for key, label in MEASURES.items() if found["people"][key]}
    means = Table(
        "User", *shown.values(), box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0)
    )
    more = Table(
        "User",
        "Diversity",
        "Variance growth",
        "Theirs, over as many turns",
        "Nats a word",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for (label, row), loss in zip(rows, losses, strict=True):
        means.add_row(label, *(cell(row[key]) for key in shown))
        more.add_row(
            label,
            number(row["diversity"]),
            cell(row["variance_growth"]),
            cell(row.get("peoples_variance_growth")),
            cell(loss),
        )
    for table in (means, more):
        for column in table.columns:
            column.overflow = "fold"
        stdout.print(table)
    stdout.print(
        f"Means with 95% intervals over {found['people']['chats']:,} held-out chats. Sentiment is "
        "model-labelled."
    )
    for notice in notices(found):
        stdout.print(notice)
