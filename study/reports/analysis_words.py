"""A plan's analysis in plain text."""

from collections import Counter
from collections.abc import Collection

from study.common.formatting import bullets, counted, listed, paragraphs
from study.dialogue.episode import StopReason
from study.protocol.resolved import ResolvedProtocol
from study.reports.measure_words import described
from study.reports.planning import protocol_power
from study.reports.power_words import contrast_sentences, sample_sentence
from study.stats.hypothesis_tests import TESTS, unpooled_tests
from study.stats.small_samples import (
    FEW_DIFFERING,
    FEWEST_IMPUTATION_DF,
    FEWEST_TO_IMPUTE_FROM,
    IMPUTATIONS,
    SMALL_ARM,
)


def small_samples(tests: Collection[str]) -> str:
    """State the rule for claims about small arms, under the tests that a study uses."""
    return " ".join(
        [
            f"Where an arm has under {SMALL_ARM} observed values or no variance, a claim also "
            "needs a studentised randomisation test. So it does where the other arm is over a "
            f"quarter larger, and under {FEW_DIFFERING} of the smaller arm's values differ from "
            "its commonest. That test's p is the share of reassignments of the two arms' observed "
            "values whose Welch t is at least as large in size as the one seen. It is exact where "
            "it can be, and otherwise from seeded random reassignments.",
            *filter(None, (one.small_samples for one in TESTS.values() if one.name in tests)),
            "Holm's method is then applied to the larger of a contrast's two p-values. No effect "
            "is ruled out from a variance of zero.",
        ]
    )


def tests(plan: ResolvedProtocol) -> str:
    protocol = plan.protocol
    contrasts = (
        f"{one.outcome}: {listed(compared := protocol.compared_arms(one))}"
        f"{', each' if len(compared) > 1 else ''} against {one.control}. "
        f"{TESTS[one.test].label}, {TESTS[one.test].estimates}."
        for one in protocol.contrasts
    )
    return bullets(
        "The participant is the unit, and a difference is arm minus control. "
        + (
            f"A regression adjusts for {_adjusters(plan)}. No other test is adjusted. "
            if any(TESTS[one.test].adjusts for one in protocol.contrasts)
            else "No test is adjusted for covariates. "
        )
        + "The planned contrasts are:",
        contrasts,
    )


def inference(plan: ResolvedProtocol) -> str:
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
        + "Their intervals are not adjusted. A contrast that can't be estimated still counts "
        "towards its family.",
        small_samples({one.test for one in protocol.contrasts}),
    )


def other_analyses(plan: ResolvedProtocol) -> str:
    tested = {contrast.outcome for contrast in plan.protocol.contrasts}
    untested = [one.name for one in plan.protocol.outcomes if one.name not in tested]
    adjusted = len(plan.pool) > 1 or plan.protocol.analysis.covariates
    secondary = [
        "Welch's ANOVA over all arms",
        *[f"the same contrasts by regression, adjusted for {_adjusters(plan)}"] * bool(adjusted),
        "where outcomes are missing: multiple imputation, best- and worst-case bounds, and the "
        "tipping point",
    ]
    return paragraphs(
        "Each outcome is described by arm, with n, mean, SD and a 95% interval."
        + (f" No test is planned for {listed(untested)}." if untested else ""),
        bullets("These secondary analyses stand beside each tested outcome:", secondary),
        _transfer(plan),
        "The report also describes the gap between people and the held-out simulators in each "
        "arm, ranks the simulators by their distance from people's contrasts, and compares how "
        "each of them writes." * bool(plan.panel),
        "Any other analysis is exploratory.",
    )


def _transfer(plan: ResolvedProtocol) -> str:
    protocol = plan.protocol
    tested = {contrast.outcome for contrast in protocol.contrasts}
    scored = [
        one.name
        for one in protocol.outcomes
        if one.name in tested and one.source_name in plan.task.measures
    ]
    if not (scored and plan.panel):
        return ""
    units = "scenarios jointly" if len(plan.pool) > 1 else "participants and the panel's personas"
    return bullets(
        f"Each contrast on {listed(scored)} gets a verdict on transfer. S is its interval on the "
        "mean of the held-out simulators, and H its interval with people. Both come from a "
        f"bootstrap of {units}, are Bonferroni-adjusted within the family, and are turned so that "
        "the panel's estimate is positive. H is never narrower than the planned test's interval, "
        "and excludes 0 only if that test is significant in the same direction. Where few of an "
        "arm's values vary, H is widened for values that nobody showed. "
        "With δ the smallest effect of interest, the verdict is the first that fits:",
        [
            "reversed: S is above 0, and H below 0",
            "did not transfer: S is above 0, and H below δ",
            "transferred: both are above 0",
            "people only: H excludes 0, and S lies within ±δ",
            "inconclusive: otherwise",
        ],
    )


def exclusions(plan: ResolvedProtocol) -> str:
    protocol = plan.protocol
    checks = [one for one in (*protocol.questionnaire, *protocol.survey) if one.answer is not None]
    imputed = all(protocol.analysis.imputes(one.test) for one in protocol.contrasts)
    kept = (
        ""
        if imputed
        else " who has the outcome or has it imputed"
        if _imputes(plan)
        else " who has the outcome"
    )
    return paragraphs(
        bullets(
            "Nobody is assigned without passing this comprehension check within "
            f"{protocol.comprehension_tries} tries:",
            map(described, protocol.comprehension),
        ),
        f"The primary analysis keeps every assigned participant{kept}, in the arm that they were "
        "assigned, whatever check they fail. No value is removed as an outlier. "
        "The data of someone who withdraws are deleted.",
        bullets("These attention checks are recorded:", map(described, checks)),
        bullets(
            "The per-protocol sample, which is secondary, leaves out anyone with:",
            map(str, protocol.exclusions),
        ),
    )


def missing_data(plan: ResolvedProtocol) -> str:
    task, limits = plan.task, plan.limits
    failures = [f"reply was empty {limits.tries_for_a_reply} times running"]
    if task.move_keywords:
        failures = [f"first {limits.model_calls_for_a_reply} moves held no answer"]
    elif "tools" in plan.task_description:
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
    rule = (
        "Each outcome is analysed on its complete cases, and the primary analysis imputes nothing. "
        "That is not intention to treat if any are missing. "
    )
    if _imputes(plan):
        rule = (
            f"Missing outcomes are imputed {IMPUTATIONS} times by Bayesian linear regression on "
            f"the arm and {_adjusters(plan)}, with a variance for each arm, and pooled by Rubin's "
            f"rules. If that leaves an arm under {FEWEST_IMPUTATION_DF} degrees of freedom, the "
            "model has the arm alone. Nothing is imputed in an arm with under "
            f"{FEWEST_TO_IMPUTE_FROM} observed values or no variance, and a contrast that would "
            "need it uses complete cases. Those who withdrew their data are left out. "
            f"{unpooled_tests()} can't be pooled, and use complete cases, as does any "
            "per-protocol analysis. "
        )
    return (
        rule
        + "A chat that a participant abandons is scored as it stands. "
        * task.scores_abandoned_chats
        + "What a dropout or a technical failure leaves unrecorded is missing. A chat that ends "
        f"because the agent's {', or its '.join(failures)} is the agent's failure"
        + (f", and scores {listed(scores)}" if scores else "")
        + ". The participant still answers the survey. A chat that outgrows the model's context "
        "ends there, and is scored as it stands. If a reasoning budget, a provider's filter or a "
        f"refusal withholds a reply, and {limits.tries_for_a_reply} tries bring none, the chat ends"
        + (" and the participant still decides. " if task.decision else " with no task score. ")
        + "Stopping while the model is failing is a technical failure. Every kind of ending is "
        "counted by arm."
    )


def power(plan: ResolvedProtocol) -> str:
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


def _imputes(plan: ResolvedProtocol) -> bool:
    return any(plan.protocol.analysis.imputes(one.test) for one in plan.protocol.contrasts)


def _adjusters(plan: ResolvedProtocol) -> str:
    return listed(["the scenario", *plan.protocol.analysis.covariates])
