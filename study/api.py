"""The public Python interface. Every other name in sim2human is private."""

from study.analysis.results import Analysis, analyse
from study.common.errors import UserError
from study.dialogue.controls import Line
from study.dialogue.episode import Called, Event, Said, StopReason, ToolCall
from study.dialogue.task import Limits, Measure, Scenario, Solution, Task
from study.dialogue.tools import Records, ToolError
from study.protocol.load import read_protocol

__all__ = [
    "Analysis",
    "Called",
    "Event",
    "Limits",
    "Line",
    "Measure",
    "Records",
    "Said",
    "Scenario",
    "Solution",
    "StopReason",
    "Task",
    "ToolCall",
    "ToolError",
    "UserError",
    "analyse",
    "read_protocol",
]
