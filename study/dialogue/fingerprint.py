from dataclasses import asdict
from typing import Any

from study.dialogue.loop import view
from study.dialogue.task import Task


def describe(task: Task) -> dict[str, Any]:
    """Return all that the task puts before a model or a person, for hashing and for the record."""
    scenarios = [*task.scenarios_for_people(), task.scenarios("test")[0]]
    return {
        "name": task.name,
        "limits": asdict(task.limits),
        "decision": task.decision and asdict(task.decision),
        "openings": {
            scenario.id: {role: view(task, scenario, [], role) for role in task.roles}
            for scenario in scenarios
        },
    }
