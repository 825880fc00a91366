from study.runs.conditions.condition import Condition


class Base(Condition):
    """The warm start, with no further training. In question answering, in-context learning."""

    name = "base"
    trains_policy = False
    user = None
