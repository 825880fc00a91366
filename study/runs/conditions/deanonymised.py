from study.runs.conditions.condition import Description
from study.runs.conditions.self_play import SelfPlay


class Deanonymised(SelfPlay):
    """Self-play in which the asker is told which helper gave each answer."""

    name = "deanonymised"
    names_helpers = True
    description = Description(update_schedule="the policy itself, as an asker who knows who is who")
