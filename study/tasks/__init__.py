"""The tasks by name: ours, and those that installed packages add."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated

from pydantic import AfterValidator

from study.common.errors import UserError, suggest
from study.dialogue.fingerprint import describe
from study.dialogue.task import Scenario, Split, Task

GROUP = "sim2human.tasks"
_OURS = {
    "persuasion": "study.tasks.persuasion:Persuasion",
    "customer-service": "study.tasks.customer_service:CustomerService",
    "chat": "study.tasks.chat:Chat",
    "qa": "study.tasks.qa:QuestionAnswering",
    "qa-toy": "study.tasks.qa:ToyQuestionAnswering",
    "coding": "study.tasks.coding:PairedCoding",
    "coding-example": "study.tasks.coding:ExampleCoding",
}
# What a package's task may define, besides `scenarios` and `prompt`.
_OPEN_MEMBERS = """
    name roles limits decision measures greeting stop_markers takes_new_scenarios card_note
    scores_abandoned_chats scenarios_for_people tools tables score reward solution records
    is_for_people known_scenarios panel_scenarios fingerprinted_scenarios grounds do_nothing
    differences control_agents
"""


class _PackagedTask(Task):
    """Keeps a package's own helpers, such as a `view`, from replacing private members of `Task`."""

    def __init__(self, own: Task) -> None:
        self._own = own
        vars(self).update({name: getattr(own, name) for name in _OPEN_MEMBERS.split()})

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        return self._own.scenarios(split)

    def prompt(self, role: str, scenario: Scenario) -> str:
        return self._own.prompt(role, scenario)


class _Tasks(Mapping[str, Task]):
    """Loads a task when it is first used, so that a broken package spoils only its own."""

    def __init__(self) -> None:
        self._loaded: dict[str, Task] = {}

    def __getitem__(self, name: str) -> Task:
        if name not in self._loaded:
            self._loaded[name] = _load(name)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*_OURS, *sorted(entry_points(group=GROUP).names)]))

    def for_people(self) -> list[str]:
        """A package's task is not loaded to find out, in case it is broken."""
        return [name for name in self if name not in _OURS or self[name].is_for_people]

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or name in _OURS or name in list(iter(self))


def _load(name: str) -> Task:
    if name in _OURS:
        ours: Task = EntryPoint(name, _OURS[name], GROUP).load()()
        return ours
    found = entry_points(group=GROUP, name=name)
    if len({one.value for one in found}) != 1:
        raise UserError(
            f"Several packages add a task {name!r}. Uninstall all but one."
            if found
            else f"There is no task {name!r}. {suggest(name, TASKS)} A task from a package needs "
            "that package installed beside sim2human."
        )
    source = found[name].value
    try:
        task: object = found[name].load()()
        if not isinstance(task, Task):
            raise TypeError("it is not a subclass of study.api.Task")
        if task.name != name:
            raise ValueError(f"its `name` is {task.name!r}")
        if not (task.scenarios_for_people() and task.scenarios("test")):
            raise ValueError("it has no test scenarios")
        # A subclass of one of our tasks needs that task's rules.
        if not any(one.__module__.startswith(f"{__name__}.") for one in type(task).__mro__):
            task = _PackagedTask(task)
        describe(task)
    except Exception as error:
        raise UserError(
            f"The task {name!r} ({source}) can't be used. {type(error).__name__}: {error}"
        ) from error
    return task


TASKS = _Tasks()


def _known(name: str) -> str:
    try:
        TASKS[name]
    except UserError as error:
        message = str(error)
        raise ValueError(message[0].lower() + message[1:]) from None
    return name


TaskName = Annotated[str, AfterValidator(_known)]
