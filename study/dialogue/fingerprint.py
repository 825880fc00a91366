from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from study.common.files import digest
from study.dialogue.task import Scenario, Task
from study.dialogue.tools import spec


def describe(task: Task) -> dict[str, Any]:
    """Return all that the task puts before a model or a person, for hashing and for the record."""
    scenarios, limits = task.fingerprinted_scenarios(), asdict(task.limits)
    tools = {tool.__name__: spec(tool) for one in scenarios for tool in task.tools(one)}
    if not (tools or task.move_keywords):
        del limits["model_calls_for_a_reply"], limits["tool_errors"]
    # What a task does not use is left out, so that adding such a feature changes no old hash.
    optional = {"tools": tools, "greeting": task.greeting, "stop_markers": list(task.stop_markers)}
    return {key: value for key, value in optional.items() if value} | {
        "name": task.name,
        "limits": limits,
        "decision": task.decision and asdict(task.decision),
        "openings": {
            scenario.id: {role: task.view(scenario, [], role) for role in task.roles}
            for scenario in scenarios
        },
    }


def pool_digest(task: Task, scenarios: Sequence[Scenario]) -> str | None:
    """Name a set of scenarios with their data. Without data, they are only personas."""
    grounds = {scenario.id: task.grounds(scenario) for scenario in scenarios}
    return digest(grounds) if any(grounds.values()) else None
