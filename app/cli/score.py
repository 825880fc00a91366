import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, TypeVar

import typer
from rich import box
from rich.table import Table

from app.cli.options import Dialect, KeyVariable, ModelName, Preset, endpoint_of
from app.cli.output import progress_bars, stderr, stdout
from study.common.errors import UserError
from study.common.formatting import counted
from study.dialogue.chat_files import Line, read_lines
from study.dialogue.endpoint import Endpoint
from study.tasks.coding import checks
from study.tasks.coding.sandbox import require_sandbox
from study.tasks.customer_service.domains import SOURCES
from study.tasks.customer_service.judge import Verdict, judge
from study.tasks.customer_service.replay import Replay, read_transcript, replay
from study.tasks.qa import transcripts

T = TypeVar("T")


def score(
    task: Annotated[
        Literal["retail", "airline", "shop", "customer-service", "qa", "coding"],
        typer.Argument(help="A task, or one domain of customer service."),
    ],
    file: Annotated[Path, typer.Argument(help="JSON Lines, with one episode on each line.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one result a line.")] = False,
    search_cost: Annotated[
        float, typer.Option(min=0, max=1, help="For qa: what a search takes from the reward.")
    ] = 0.01,
    judge_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A server that judges natural-language assertions."),
    ] = None,
    judge_model: ModelName = None,
    judge_key_env: KeyVariable = None,
    judge_provider: Preset = None,
    judge_dialect: Dialect = None,
) -> None:
    """Score recorded episodes. Tool calls are run again, and patches are merged and tested."""
    endpoint = endpoint_of(
        "judge", judge_url, judge_model, judge_key_env, judge_provider, judge_dialect
    )
    if task in ("qa", "coding") and endpoint:
        raise UserError(f"A judge is for customer service. For {task}, leave it out.")
    if task == "qa":
        _score_qa(file, as_json=as_json, search_cost=search_cost)
    elif task == "coding":
        _score_coding(file, as_json=as_json)
    else:
        domain = SOURCES[task].load().name if task in SOURCES else None
        with _each_line(file, lambda line: replay(read_transcript(line, domain))) as replays:
            _show(replays, endpoint, as_json=as_json)


def _show(replays: Sequence[Replay], endpoint: Endpoint | None, *, as_json: bool) -> None:
    verdicts = _judged(replays, endpoint) if endpoint else []
    if as_json:
        for index, one in enumerate(replays):
            row = one.row()
            if endpoint:
                row["model_labelled"] = {
                    "judge": endpoint.model,
                    "assertions": [asdict(verdict) for verdict in verdicts[index]],
                }
            typer.echo(json.dumps(row))
    elif replays:
        _summarise(replays)
        if endpoint:
            _summarise_verdicts([one for own in verdicts for one in own], endpoint.model)


def _judged(replays: Sequence[Replay], endpoint: Endpoint) -> list[list[Verdict]]:
    with progress_bars() as progress:
        verdicts = asyncio.run(judge(replays, endpoint, progress))
    if failed := [one for own in verdicts for one in own if one.met is None]:
        stderr.print(f"Verdicts missing: {len(failed)}. The first failure: {failed[0].detail}")
    return verdicts


def _summarise(replays: Sequence[Replay]) -> None:
    labels = {label for one in replays for label in one.transcript.labels}
    if labels:
        stdout.print(f"These transcripts include {' and '.join(sorted(labels))} data.")
    by_domain: dict[str, list[tuple[dict[str, float], dict[str, float]]]] = {}
    for one in replays:
        if one.outcomes is not None:
            domain = one.transcript.case.domain.name
            by_domain.setdefault(domain, []).append((one.outcomes, one.do_nothing))
    scored = [pair for pairs in by_domain.values() for pair in pairs]
    if len(by_domain) > 1:
        by_domain["all"] = scored

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Domain")
    for heading in ("n", "Success", "Doing nothing", "Credit", "Doing nothing"):
        table.add_column(heading, justify="right", overflow="fold")
    for domain, pairs in by_domain.items():
        means = [
            format(fmean(pair[side][measure] for pair in pairs), form)
            for measure, form in (("success", ".1%"), ("credit", ".3f"))
            for side in (0, 1)
        ]
        table.add_row(domain, str(len(pairs)), *means)
    stdout.print(table)
    if missing := len(replays) - len(scored):
        stdout.print(f"Left out as missing data, since the machinery failed: {missing}.")


def _summarise_verdicts(verdicts: Sequence[Verdict], model: str) -> None:
    met, not_met, missing = (
        sum(one.met is kind for one in verdicts) for kind in (True, False, None)
    )
    stdout.print(
        f"Assertions, model-labelled by {model} and no part of success: {met} met, "
        f"{not_met} not met, {missing} missing."
    )


def _score_qa(file: Path, *, as_json: bool, search_cost: float) -> None:
    with _each_line(file, partial(transcripts.score_line, search_cost=search_cost)) as scored:
        rows = [row for row, _ in scored]
        if malformed := sum(count for _, count in scored):
            stderr.print(f"{counted(malformed, 'message')} began with no action of their role.")
        if as_json:
            for row in rows:
                typer.echo(json.dumps(row))
        elif rows:
            f1, searches, reward = (
                fmean(row[key] for row in rows) for key in ("f1", "searches", "reward")
            )
            stdout.print(
                f"{counted(len(rows), 'game')}: F1 {f1:.3f}, {searches:.2f} searches a question, "
                f"reward {reward:.3f}."
            )


def _score_coding(file: Path, *, as_json: bool) -> None:
    require_sandbox()
    with _each_line(file, checks.score_line) as rows:
        if as_json:
            for row in rows:
                typer.echo(json.dumps(row))
        else:
            for reason, count in Counter(row["reason"] for row in rows).most_common():
                stdout.print(f"{reason.replace('_', ' ')}: {count:,} of {len(rows):,}")


@contextmanager
def _each_line(file: Path, score: Callable[[Line], T]) -> Iterator[list[T]]:
    """Yield the good lines' results. A bad line is named, and fails the command afterwards."""
    results, lines = [], read_lines(file)
    for line in lines:
        try:
            results.append(score(line))
        except UserError as error:
            stderr.print(f"{line.place}: {error}")
    yield results
    if failed := len(lines) - len(results):
        raise UserError(
            f"{failed} of the {len(lines)} lines in {file} could not be scored. Correct the lines "
            "named above, and score the file again."
        )
