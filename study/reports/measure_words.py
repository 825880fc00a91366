"""What a plan measures, in plain text."""

from study.common.formatting import bullets, counted, paragraphs
from study.protocol.outcomes import Outcome, Scale
from study.protocol.questions import Question
from study.protocol.resolved import ResolvedProtocol


def outcomes(plan: ResolvedProtocol) -> str:
    planned = plan.protocol.outcomes
    return paragraphs(
        bullets("Primary:", (_outcome(plan, one) for one in planned if one.primary)),
        bullets("Secondary:", (_outcome(plan, one) for one in planned if not one.primary)),
    )


def other_questions(plan: ResolvedProtocol) -> str:
    protocol = plan.protocol
    used = {outcome.source_name for outcome in protocol.outcomes}
    used |= {item for scale in protocol.scales if scale.name in used for item in scale.items}
    forms = {
        "Asked before assignment": [one for one in protocol.questionnaire if one.answer is None],
        "Asked in the survey, and not an outcome": [
            one for one in protocol.survey if one.name not in used and one.answer is None
        ],
        "Asked of raters, and not an outcome": [
            one for one in protocol.ratings if one.name not in used
        ],
    }
    return paragraphs(
        *(
            bullets(f"{heading}:", (f"{one.name}: {described(one)}" for one in questions))
            for heading, questions in forms.items()
        )
    )


def ratings(plan: ResolvedProtocol) -> str:
    protocol = plan.protocol
    if not protocol.ratings:
        return ""
    text = (
        f"The plan is for {counted(protocol.raters_per_transcript, 'third-party rater')} to rate "
        "each transcript. Its ratings on each question are averaged before any analysis."
    )
    told = protocol.rating_instructions
    return f"{text} Raters are told: “{told}”" if told else text


def scales(plan: ResolvedProtocol) -> str:
    return (
        bullets(
            "A scale is missing unless all its questions are answered, and its reliability is "
            "given as Cronbach's alpha.",
            (f"{one.name}: {_scale(plan, one)}" for one in plan.protocol.scales),
        )
        or "No outcome combines several questions."
    )


def coding(plan: ResolvedProtocol) -> str:
    recoded = [
        f"{one.name}: {rule}" for one in plan.protocol.outcomes if (rule := _coding(plan, one))
    ]
    return bullets("Only these outcomes are recoded:", recoded) or (
        "No outcome is transformed"
        + ", besides the averaging of scales" * bool(plan.protocol.scales)
        + "."
    )


def described(question: Question) -> str:
    details = [
        question.preregistration_wording,
        f"unit: {question.unit}" if question.unit else "",
        "" if question.required else "optional",
        "" if question.answer is None else f"the right answer is “{question.answer}”",
    ]
    return f"“{question.prompt}” ({'; '.join(filter(None, details))})."


def _outcome(plan: ResolvedProtocol, outcome: Outcome) -> str:
    protocol = plan.protocol
    if question := _asked(plan, outcome.source_name):
        who = "The mean of raters' answers to" if question in protocol.ratings else "The answer to"
        source = f"{who} {described(question)}"
    elif scale := next((one for one in protocol.scales if one.name == outcome.source_name), None):
        source = _scale(plan, scale)
    elif (decision := plan.task_description["decision"]) and decision["options"]:
        low, high = (f"{decision['unit']}{decision[end]:g}" for end in ("minimum", "maximum"))
        source = (
            f"The amount entered in a form after the chat, in answer to “{decision['question']}” "
            f"({low} to {high})."
        )
    else:
        measure = protocol.sources()[outcome.source_name]
        source = f"The task's own score, “{measure.label}”. {measure.definition}".strip()
    effect = outcome.smallest_effect
    parts = [
        f"{outcome.name} ({outcome.label}):" if outcome.label else f"{outcome.name}:",
        source,
        _coding(plan, outcome),
        f"The smallest effect of interest is {effect:g}." if effect else "",
    ]
    return " ".join(filter(None, parts))


def _scale(plan: ResolvedProtocol, scale: Scale) -> str:
    items = (one for name in scale.items if (one := _asked(plan, name)))
    written = [described(one).removesuffix(".") + ", reversed" * one.reversed for one in items]
    return f"The mean of {'; '.join(written)}."


def _asked(plan: ResolvedProtocol, name: str) -> Question | None:
    questions = (*plan.protocol.survey, *plan.protocol.ratings)
    return next((one for one in questions if one.name == name), None)


def _coding(plan: ResolvedProtocol, outcome: Outcome) -> str:
    steps = []
    if (question := _asked(plan, outcome.source_name)) and question.reversed:
        steps.append(f"Reversed, as {question.reversed_from:g} minus the answer.")
    if outcome.at_least is not None:
        verb = "Then coded" if steps else "Coded"
        steps.append(f"{verb} 1 if at least {outcome.at_least:g}, and otherwise 0.")
    return " ".join(steps)
