from study.runs.conditions.condition import Condition


class Single(Condition):
    """One frozen, plainly prompted simulator. The other conditions are compared with this."""

    name = "single"
