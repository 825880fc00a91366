from study.runs.conditions.condition import Condition, Description


class CoTraining(Condition):
    """The simulator learns beside the policy, and each step meets its latest weights."""

    name = "co-training"
    user = "co-trained"
    description = Description(update_schedule="co-trained at every step")
