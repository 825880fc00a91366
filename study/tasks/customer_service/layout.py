"""The four files of a domain, as τ²-bench lays them out."""

from typing import Any, Literal

from pydantic import BaseModel

DATABASE, POLICY, TASKS, SPLITS = FILES = ("db.json", "policy.md", "tasks.json", "split_tasks.json")


class Instructions(BaseModel):
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class UserScenario(BaseModel):
    instructions: Instructions


class Action(BaseModel):
    name: str
    arguments: dict[str, Any]


class Criteria(BaseModel):
    actions: list[Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[Literal["DB", "COMMUNICATE", "NL_ASSERTION"]]


class Entry(BaseModel):
    """A scenario in tasks.json. Its authors' notes are not read, so neither side can see them."""

    id: str
    user_scenario: UserScenario
    evaluation_criteria: Criteria
    initial_state: None = None


class Splits(BaseModel):
    train: list[str]
    test: list[str]
