"""What a valid protocol may still have got wrong."""

from collections.abc import Iterator

from study.protocol.cost import hourly_pay
from study.protocol.placeholders import TASK_PROMPT
from study.protocol.schema import Protocol
from study.runs.manifest import SHIPPED_PREFIX


def advice(protocol: Protocol) -> Iterator[str]:
    payment, pages = protocol.payment, protocol.pages
    if protocol.sample.target % protocol.block_size:
        yield (
            f"The target is not a multiple of the block size, {protocol.block_size}, so the arms "
            "may end unequal."
        )
    if protocol.sample.recruited_by.pays:
        if not hourly_pay(payment).meets_minimum:
            yield "The reward is below Prolific's minimum for an hour's work."
    elif "Prolific" in pages.consent + pages.instructions + pages.debrief:
        yield "The participants' pages mention Prolific, but the study recruits by one-use links."
    if payment.decision == "bonus" and "imaginary" in pages.instructions + pages.debrief:
        yield (
            "The bonus is real, but the participants' pages call something imaginary. Reword "
            "them, and the comprehension check."
        )
    if (pace := protocol.pace).is_set and not (
        pace.first_words_seconds and pace.characters_per_second
    ):
        yield "Only one of the two keys of `pace` is set, so speed can still give an arm away."
    task = protocol.loaded_task
    replaced = any(arm.prompt and TASK_PROMPT not in arm.prompt for arm in protocol.arms)
    if replaced and task.tools(task.fingerprinted_scenarios()[0]):
        yield f"An arm's prompt leaves out the task's rules. Put {TASK_PROMPT} in it to keep them."
    yield from task.warnings_for_study(protocol.draw_pool)
    if protocol.ratings and "rater" not in pages.consent.lower():
        yield "The consent text does not mention the raters who will read the chats."
    for arm in protocol.arms:
        for member in protocol.panel.simulators:
            if arm.declared and any(arm.declared.relatives_of(member)):
                yield (
                    f"The panel holds {member.name!r} out, but the arm {arm.name!r} is declared to "
                    "have met its family. The receipt will say so."
                )
    if any(run.startswith(SHIPPED_PREFIX) for arm in protocol.arms for run in arm.runs):
        yield "An arm is one of the demo's policies, which are too small to study with people."
