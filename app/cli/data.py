from typing import Annotated, Literal

import typer

from app.cli.output import progress_bars, stderr, stdout
from app.settings import Settings
from study.common.corpora import CORPORA, find_corpus
from study.common.errors import UserError, suggest
from study.tasks.coding import checks
from study.tasks.coding.dataset import cooperbench
from study.tasks.coding.sandbox import SandboxError, require_sandbox


def get(name: Annotated[str, typer.Argument(help=f"One of: {', '.join(CORPORA)}.")]) -> None:
    """Download a corpus from its pinned address, and check each file's checksum."""
    corpus = find_corpus(name)
    folder = corpus.download(Settings().corpora)
    stdout.print(f"{corpus.credit}, is in {folder}, and its checksums match.")


def check(
    name: Annotated[Literal["cooperbench"], typer.Argument(help="The dataset to check.")],
    task: Annotated[
        list[str] | None, typer.Option(help="Such as pallets_click-2800. By default, all.")
    ] = None,
) -> None:
    """Run CooperBench's reference patches here, and merge each pair of them."""
    projects, faulty = cooperbench(), []
    for one in task or ():
        if one not in projects:
            raise UserError(f"CooperBench has no task {one!r}. {suggest(one, projects)}")
    require_sandbox()
    for project in (projects[one] for one in task or projects):
        if obstacle := project.obstacle:
            stdout.print(f"{project.name} is not used: {obstacle}")
            faulty += [project.name] if task else []
            continue
        try:
            with progress_bars() as progress:
                found = checks.check(project, progress)
        except SandboxError as error:
            raise UserError(f"{project.name} can't be run: {error}.") from None
        stdout.print(f"{project.name}: {found.summary}")
        for number, log in found.failures.items():
            stderr.print(f"Feature {number}:\n{log[-600:]}")
        faulty += [project.name] if found.failures else []
    if faulty:
        raise UserError(
            f"These can't be trained on here: {', '.join(faulty)}. The causes are above."
        )
