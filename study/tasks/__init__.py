from typing import Annotated

from pydantic import AfterValidator

from study.dialogue.task import Task
from study.errors import suggest
from study.tasks.persuasion import Persuasion

TASKS: dict[str, Task] = {task.name: task for task in [Persuasion()]}


def _known(name: str) -> str:
    if name not in TASKS:
        raise ValueError(f"there is no task {name!r}. {suggest(name, TASKS)}")
    return name


TaskName = Annotated[str, AfterValidator(_known)]
