"""What is drawn over a run's steps, and what each curve means."""

from dataclasses import dataclass

from study.dialogue.repetition import MOST_REPETITIVE


@dataclass(frozen=True)
class Measure:
    # In `metrics.jsonl`, or in a checkpoint and its diagnostics.
    key: str
    label: str
    meaning: str


MAIN = (
    Measure(
        "reward",
        "Training reward",
        "Against the run's own simulators, from 0 to 1. It rises in a collapse too.",
    ),
    Measure(
        "held_out_reward",
        "Held-out score",
        "The same reward, against simulators that neither train the policy nor choose its "
        "checkpoint.",
    ),
    Measure(
        "entropy",
        "Entropy",
        "How open the policy's next token is, in nats. Near 0, it always says the same thing.",
    ),
)
DIAGNOSTICS = (
    Measure(
        "selection_reward",
        "Selection reward",
        "Against the simulators that choose the checkpoint. It falls in a collapse.",
    ),
    Measure(
        "repetitive",
        "Chats that loop or repeat",
        f"The share with either fault. Above {MOST_REPETITIVE}, a checkpoint gets a collapse "
        "warning, and is barred from selection.",
    ),
    Measure("looping", "Chats with a loop", "The share in which a reply goes round in circles."),
    Measure("repeating", "Chats with a repeat", "The share in which a reply is said three times."),
    Measure(
        "distinct_1",
        "Distinct words",
        "The share of the policy's words that differ. It falls as its vocabulary narrows.",
    ),
    Measure(
        "distinct_2",
        "Distinct word pairs",
        "The share of its 2-grams that differ. It falls as phrases repeat.",
    ),
    Measure(
        "distinct_3",
        "Distinct word triples",
        "The share of its 3-grams that differ. It falls as whole sentences repeat.",
    ),
    Measure(
        "self_similarity",
        "Self-similarity",
        "How much its replies in two episodes overlap. At 1, every user hears the same script.",
    ),
    Measure(
        "simulator_spread",
        "Simulator spread",
        "How often the simulator gives anything but its favourite reply. Near 0, it is easy to "
        "exploit.",
    ),
    Measure(
        "agent_variance",
        "Reward variance from the agent",
        "The part that depends on what the policy says, which is what it can learn from.",
    ),
    Measure(
        "simulator_variance",
        "Reward variance from the simulator",
        "The part that depends on the simulator's draws. At 0, the user is predictable.",
    ),
    Measure("kl", "KL from the start", "How far the policy has moved from its starting model."),
    Measure(
        "zero_variance_share",
        "Groups without variance",
        "The share of groups whose episodes all score alike. They teach the policy nothing.",
    ),
    Measure(
        "all_fail_share",
        "Groups that all failed",
        "The share of groups in which no episode earned any reward.",
    ),
    Measure(
        "simulator_reward",
        "Trained simulator's reward",
        "What the simulator that learns beside the policy earns in the same episodes.",
    ),
)
MEASURES = (*MAIN, *DIAGNOSTICS)
