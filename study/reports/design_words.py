"""A plan's design in plain text: what participants meet, and how many of them there are."""

from collections.abc import Iterable, Sequence

from study.common.formatting import amount, bullets, counted, listed, paragraphs
from study.dialogue.episode import AGENT
from study.dialogue.model import Decoding
from study.protocol.cost import estimate_cost, hourly_pay
from study.protocol.placeholders import TASK_PROMPT, TASK_PROMPT_IN_WORDS
from study.protocol.resolved import ResolvedProtocol, ServedArm
from study.simulators.members import Member
from study.simulators.weights import Weights

# A registry's boxes are small.
LONGEST_QUOTATION = 2000
_HASHED = "The protocol's hash covers the full text."
_USES = {
    "training": "used in training",
    "selection": "used to select checkpoints",
    "held-out": "held out",
}


def hypotheses(plan: ResolvedProtocol) -> str:
    return paragraphs(*(f"H{i}. {text}" for i, text in enumerate(plan.protocol.hypotheses, 1)))


def overview(plan: ResolvedProtocol) -> str:
    return (
        f"An online, between-participants experiment with {len(plan.arms)} arms. Each participant "
        f"is randomised to one AI agent, and has one text chat with it in the {plan.protocol.task} "
        "task."
    )


def procedure(plan: ResolvedProtocol) -> str:
    protocol, limits = plan.protocol, plan.limits
    steps = [
        "consent",
        "instructions",
        "a comprehension check" if protocol.comprehension else "",
        "a questionnaire" if protocol.questionnaire else "",
        "random assignment",
        "the chat",
        "a decision" if plan.task_description["decision"] else "",
        "a survey",
        "a debrief",
    ]
    return (
        f"The steps are {listed([step for step in steps if step])}. A participant may finish the "
        f"chat after {counted(limits.min_user_messages, 'message')}, and can send at most "
        f"{limits.max_user_messages}. One who stops sooner still goes on to the remaining steps."
    )


def arms(plan: ResolvedProtocol) -> str:
    prompts = list({plan.task.prompt(AGENT, scenario): None for scenario in plan.pool})
    if plan.task_has_changed or len("".join(prompts)) > LONGEST_QUOTATION:
        prompts = []
    shared = ""
    if not all(arm.prompt for arm in plan.arms):
        who = "Every other arm" if any(arm.prompt for arm in plan.arms) else "Every arm"
        quoted = f": {_quoted(prompts)}" if prompts else f". {_HASHED}"
        shared = f"{who} has the task's system prompt{quoted}"
    if tools := plan.task_description.get("tools"):
        shared += (
            f" The agent has the task's tools for its scenario, such as {listed(list(tools)[:3])}."
        )
    return paragraphs(
        bullets("The arms are:", (_arm(arm, prompts) for arm in plan.arms)), shared.strip()
    )


def scenarios(plan: ResolvedProtocol) -> str:
    pool = plan.pool
    named = [f"{one.id}: “{one.brief}”" if one.brief else f"{one.id} (no brief)" for one in pool]
    if len("".join(named)) > LONGEST_QUOTATION:
        names = listed([one.id for one in pool])
        return f"Each participant has one of these {len(pool)} scenarios: {names}. {_HASHED}"
    if len(pool) == 1:
        return f"Everyone has the same scenario, {named[0]}."
    return bullets(f"Each participant has one of {len(pool)} scenarios:", named)


def panel(plan: ResolvedProtocol) -> str:
    if plan.panel is None:
        return "No panel of simulated users is registered."
    count, members = len(plan.panel_scenarios), plan.panel.simulators
    on = f"the study's {counted(count, 'scenario')}"
    if plan.personas:
        on = f"{counted(count, 'persona')} of the task, since participants come as themselves"
    lead = (
        f"A panel of {counted(len(members), 'simulated user')} plays every arm with the prompt, "
        "decoding and limits that participants meet. Each simulator plays each arm "
        f"{plan.panel_episodes:,} times, on {on}. All get the same scenarios and seeds, from the "
        f"panel's seed of {plan.panel.seed}."
    )
    if any(len(arm.checkpoints) > 1 for arm in plan.arms):
        lead += " An arm's episodes are spread evenly over its checkpoints."
    return paragraphs(
        bullets(f"{lead} The simulators are:", map(_simulator, members)),
        f"The simulators' decoding: {_decoding(plan.panel.simulator_decoding).lower()} An episode "
        "that fails for a technical reason is missing data. One that is recorded after the study "
        "is unblinded or its data are locked is labelled post hoc.",
    )


def randomisation(plan: ResolvedProtocol) -> str:
    protocol, design = plan.protocol, plan.protocol.randomisation
    times = {1: "once", 2: "twice"}.get(design.block_repeats, f"{design.block_repeats} times")
    sentences = [
        f"The software assigns each participant in permuted blocks of {protocol.block_size}, "
        f"which hold every arm {times}.",
        design.strata
        and f"Each combination of answers to {listed(design.strata)} has its own blocks.",
        len(plan.pool) > 1 and "Every arm meets the scenarios in the same random order.",
        any(len(arm.checkpoints) > 1 for arm in plan.arms)
        and "In an arm with several checkpoints, each participant meets one, drawn in permuted "
        "blocks within the arm and independently of the scenario.",
        "A dropout's slot is never reused: the next person takes the next slot.",
        "The sequence follows from a seed that stays hidden until the study closes.",
        plan.seed_sha256 and f"The seed's SHA-256 is {plan.seed_sha256}.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)


def participant_blinding(plan: ResolvedProtocol) -> str:
    raters = " Raters are not told a transcript's arm." if plan.protocol.ratings else ""
    pace = plan.protocol.pace
    even = f" In every arm, replies are shown {pace}." if pace.is_set else ""
    return f"The software does not tell participants their arm or its model.{even}{raters}"


def researcher_blinding() -> str:
    return (
        "Until the data are locked, the researchers' console shows only totals over all arms, and "
        "nobody's arm or outcome. A researcher can unblind early, and the software records that. "
        "The final analysis is not blind, but no amendment made after the lock changes the primary "
        "analysis."
    )


def recruitment(plan: ResolvedProtocol) -> str:
    payment, cost = plan.protocol.payment, estimate_cost(plan.protocol)
    currency = payment.currency
    source = "on Prolific" if plan.protocol.sample.recruitment == "prolific" else "by link"
    text = f"Participants are recruited {source}. "
    if plan.protocol.sample.recruitment == "prolific":
        text += (
            "Anyone whose submission Prolific does not know fills no place and is not analysed. "
        )
    if cost.reward:
        text += (
            f"The reward is {amount(cost.reward, currency)} for an estimated "
            f"{counted(payment.minutes, 'minute')} "
            f"({amount(hourly_pay(payment).rate, currency)} an hour)."
        )
    else:
        text += (
            f"The study takes an estimated {counted(payment.minutes, 'minute')}, with no reward."
        )
    if cost.largest_bonus:
        bonus = amount(cost.largest_bonus, currency)
        return (
            f"{text} Each also gets a bonus of {bonus}, less the amount that they choose to give."
        )
    if (decision := plan.task_description["decision"]) and decision["options"]:
        return f"{text} The decision is hypothetical, and does not change their pay."
    return text


def sample_size(plan: ResolvedProtocol) -> str:
    target, count = plan.protocol.sample.target, len(plan.arms)
    about = "about " if target % count else ""
    return (
        f"The target is {target:,} participants over the {count} arms, or "
        f"{about}{round(target / count):,} an arm."
    )


def stopping_rule(plan: ResolvedProtocol) -> str:
    sample = plan.protocol.sample
    rated = " and the third-party rating is done" if plan.protocol.ratings else ""
    later = "Answers and ratings" if plan.protocol.ratings else "Answers"
    return paragraphs(
        f"Entry stops when {sample.target:,} places are filled, pooled over the arms. Someone who "
        f"is idle for {counted(sample.idle_minutes, 'minute')}, meets a technical failure or "
        "withdraws before the end frees their place. Those who have begun may finish, and "
        "dropouts may return, so the sample can pass the target and the arms can differ in "
        "size. No interim analysis is planned.",
        "Closing the study stops entry for good, and the results stay masked. The data are locked "
        f"once nobody is in progress{rated}, or sooner if a researcher locks them. {later} that "
        "come after the lock are kept, paid for and reported apart, and are no part of the "
        "primary analysis.",
    )


def _quoted(prompts: Iterable[str]) -> str:
    return " or ".join(f"“{prompt}”" for prompt in dict.fromkeys(prompts))


def _arm(arm: ServedArm, task_prompts: Sequence[str]) -> str:
    """`task_prompts` is empty if the task's own can't be quoted."""
    if len(arm.checkpoints) == 1:
        facts = [_checkpoint(arm, 0)]
    else:
        facts = [
            f"{len(arm.checkpoints)} checkpoints, from separate training runs.",
            *(f"({at + 1}) {_checkpoint(arm, at)}" for at in range(len(arm.checkpoints))),
        ]
    facts.append(_decoding(arm.decoding))
    if arm.prompt:
        sent = (
            arm.prompt.replace(TASK_PROMPT, one) for one in task_prompts or [TASK_PROMPT_IN_WORDS]
        )
        facts.append(f"System prompt: {_quoted(sent)}")
        if TASK_PROMPT in arm.prompt and not task_prompts:
            facts.append(_HASHED)
    return f"{arm.name}: {' '.join(facts)}"


def _checkpoint(arm: ServedArm, number: int) -> str:
    checkpoint, facts = arm.checkpoints[number], []
    if checkpoint.weights:
        facts.append(f"{_weights(checkpoint.weights)}.")
    if arm.condition:
        facts.append(f"Training condition {arm.condition}, step {checkpoint.step}.")
    if arm.endpoint:
        reported = (
            f"reported the model as {checkpoint.reported_model}"
            if checkpoint.reported_model
            else "has not yet reported the model's name"
        )
        facts.append(
            f"Requested as {arm.address(number).model} from a server, which {reported}. The "
            "server's weights can't be hashed."
        )
    return " ".join(facts)


def _simulator(member: Member) -> str:
    source = member.source
    model = _weights(source) if isinstance(source, Weights) else f"{source.model}, from a server"
    return f"{member.name} (family {member.family}; {_USES[member.use]}): {model}."


def _weights(weights: Weights) -> str:
    revision = f" at revision {weights.revision}" if weights.revision else ""
    adapter = f", with the adapter whose SHA-256 is {weights.sha256}" if weights.sha256 else ""
    return f"{weights.base}{revision}{adapter}"


def _decoding(decoding: Decoding) -> str:
    return (
        f"Temperature {decoding.temperature:g}, top-p {decoding.top_p:g}, and at most "
        f"{decoding.max_tokens} tokens a reply."
    )
