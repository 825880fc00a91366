"""A plan's measures and analysis in plain text."""

from collections import Counter

from study.dialogue.episode import StopReason
from study.protocol.plan import Plan
from study.protocol.questions import Question
from study.protocol.schema import TEST_NAMES, Outcome
from study.reports.planning import protocol_power
from study.reports.power_words import contrast_sentences, sample_sentence
from study.reports.wording import bullets, counted, listed, paragraphs

_ESTIMATES = {
    "welch": "with the difference of means, its 95% interval and Hedges' g",
    "fisher": "with the difference of rates and Newcombe's 95% interval",
    "mann-whitney": "by the normal approximation, with tie and continuity corrections",
}


def outcomes(plan: Plan) -> str:
    planned = plan.protocol.outcomes
    return paragraphs(
        bullets("Primary:", (_outcome(plan, one) for one in planned if one.primary)),
        bullets("Secondary:", (_outcome(plan, one) for one in planned if not one.primary)),
    )


def other_questions(plan: Plan) -> str:
    protocol = plan.protocol
    used = {outcome.source_name for outcome in protocol.outcomes}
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
            bullets(f"{heading}:", (f"{one.name}: {_question(one)}" for one in questions))
            for heading, questions in forms.items()
        )
    )


def ratings(plan: Plan) -> str:
    protocol = plan.protocol
    if not protocol.ratings:
        return ""
    text = (
        f"The plan is for {counted(protocol.raters_per_transcript, 'third-party rater')} to rate "
        "each transcript. Its ratings on each question are averaged before any analysis."
    )
    told = protocol.rating_instructions
    return f"{text} Raters are told: “{told}”" if told else text


def coding(plan: Plan) -> str:
    recoded = [
        f"{one.name}: {rule}" for one in plan.protocol.outcomes if (rule := _coding(plan, one))
    ]
    return bullets("Only these outcomes are recoded:", recoded) or "No outcome is transformed."


def tests(plan: Plan) -> str:
    protocol = plan.protocol
    contrasts = (
        f"{one.outcome}: {listed(compared := protocol.compared_arms(one))}"
        f"{', each' if len(compared) > 1 else ''} against {one.control}. "
        f"{TEST_NAMES[one.test]}, {_ESTIMATES[one.test]}."
        for one in protocol.contrasts
    )
    return bullets(
        "The participant is the unit, and a difference is arm minus control. The planned "
        "contrasts, none of them adjusted for covariates, are:",
        contrasts,
    )


def inference(plan: Plan) -> str:
    protocol = plan.protocol
    families: dict[str, Counter[str]] = {}
    for one in protocol.contrasts:
        members = families.setdefault(one.family or one.outcome, Counter())
        members[one.outcome] += len(protocol.compared_arms(one))
    return paragraphs(
        bullets(
            "Tests are two-sided. A contrast is significant if its p, adjusted by Holm's method "
            f"within its family, is below {protocol.analysis.alpha:g}. The families are:",
            (
                f"{name}: {counted(members.total(), 'contrast')} on {listed(list(members))}"
                for name, members in families.items()
            ),
        ),
        ("There is no correction across families. " if len(families) > 1 else "")
        + "Intervals are not adjusted. A contrast that can't be estimated still counts towards "
        "its family.",
    )


def other_analyses(plan: Plan) -> str:
    tested = {contrast.outcome for contrast in plan.protocol.contrasts}
    untested = [one.name for one in plan.protocol.outcomes if one.name not in tested]
    return (
        "Each outcome is described by arm, with n, mean, SD and a 95% interval. "
        + (f"No test is planned for {listed(untested)}. " if untested else "")
        + "Any other analysis is exploratory."
    )


def exclusions(plan: Plan) -> str:
    protocol = plan.protocol
    checks = [one for one in (*protocol.questionnaire, *protocol.survey) if one.answer is not None]
    return paragraphs(
        bullets(
            "Nobody is assigned without passing this comprehension check within "
            f"{protocol.comprehension_tries} tries:",
            map(_question, protocol.comprehension),
        ),
        "The primary analysis keeps every assigned participant who has the outcome, in the arm "
        "that they were assigned, whatever check they fail. No value is removed as an outlier. "
        "The data of someone who withdraws are deleted.",
        bullets("These attention checks are recorded:", map(_question, checks)),
        bullets(
            "The per-protocol sample, which is secondary, leaves out anyone with:",
            map(str, protocol.exclusions),
        ),
    )


def missing_data(plan: Plan) -> str:
    task, limits = plan.task, plan.limits
    failures = [f"reply was empty {limits.tries_for_a_reply} times running"]
    if "tools" in plan.task_description:
        failures += [
            f"reply took more than {limits.model_calls_for_a_reply} model calls",
            f"tool errors passed {limits.tool_errors}",
        ]
    failed = {
        name: value
        for one in plan.pool
        for name, value in task.score(one, [], StopReason.EMPTY_REPLY).items()
    }
    scores = [f"{name} = {value:g}" for name, value in failed.items()]
    return (
        "Each outcome is analysed on its complete cases, and nothing is imputed. That is not "
        "intention to treat if any are missing. "
        + "A chat that a participant abandons is scored as it stands. "
        * task.scores_abandoned_chats
        + "What a dropout or a technical failure leaves unrecorded is missing. A chat that ends "
        f"because the agent's {', or its '.join(failures)} is the agent's failure"
        + (f", and scores {listed(scores)}." if scores else ", and has no survey answers.")
    )


def power(plan: Plan) -> str:
    figures = protocol_power(plan.protocol)
    return bullets(
        f"{sample_sentence(figures)} The power below is for each single comparison, at α divided "
        "by the size of its family, which is the strictest level in Holm's method.",
        (
            f"{row.label}, at α = {row.level:.3g}. {contrast_sentences(figures, row)} "
            f"Method: {row.method}."
            for row in figures.contrasts
        ),
    )


def _outcome(plan: Plan, outcome: Outcome) -> str:
    protocol = plan.protocol
    if question := _source(plan, outcome):
        who = "The mean of raters' answers to" if question in protocol.ratings else "The answer to"
        source = f"{who} {_question(question)}"
    elif decision := plan.task_description["decision"]:
        low, high = (f"{decision['unit']}{decision[end]:g}" for end in ("minimum", "maximum"))
        source = (
            f"The amount entered in a form after the chat, in answer to “{decision['question']}” "
            f"({low} to {high})."
        )
    else:
        source = f"The task's own score, “{protocol.sources()[outcome.source_name].label}”."
    effect = outcome.smallest_effect
    parts = [
        f"{outcome.name} ({outcome.label}):" if outcome.label else f"{outcome.name}:",
        source,
        _coding(plan, outcome),
        f"The smallest effect of interest is {effect:g}." if effect else "",
    ]
    return " ".join(filter(None, parts))


def _source(plan: Plan, outcome: Outcome) -> Question | None:
    questions = (*plan.protocol.survey, *plan.protocol.ratings)
    return next((one for one in questions if one.name == outcome.source_name), None)


def _coding(plan: Plan, outcome: Outcome) -> str:
    steps = []
    if (question := _source(plan, outcome)) and question.reversed:
        steps.append(f"Reversed, as {question.points + 1} minus the answer.")
    if outcome.at_least is not None:
        verb = "Then coded" if steps else "Coded"
        steps.append(f"{verb} 1 if at least {outcome.at_least:g}, and otherwise 0.")
    return " ".join(steps)


def _question(question: Question) -> str:
    low, high = question.bounds
    details = [
        {
            "likert": f"1 = “{question.low}” to {question.points} = “{question.high}”",
            "choice": ", ".join(f"“{option}”" for option in question.choices),
            "number": f"a number from {low:g} to {high:g}",
            "text": "free text",
        }[question.kind],
        f"unit: {question.unit}" if question.unit else "",
        "" if question.required else "optional",
        "" if question.answer is None else f"the right answer is “{question.answer}”",
    ]
    return f"“{question.prompt}” ({'; '.join(filter(None, details))})."
