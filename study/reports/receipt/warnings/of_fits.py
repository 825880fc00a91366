"""What a simulator that was fitted to transcripts can get wrong."""

from collections.abc import Sequence

from study.reports.receipt.simulators import Casting
from study.reports.receipt.subjects import Subject
from study.reports.receipt.warnings.phrases import Found, quoted, warning
from study.reports.snapshot import Conduct
from study.simulators.fit_record import Fit


def of_fits(
    subjects: Sequence[Subject], castings: Sequence[Casting], conduct: Conduct | None
) -> Found:
    fitted = [(one, one.fit) for one in castings if one.fit]
    seed = conduct.registration.plan.seed_sha256 if conduct else ""

    def about(kind: str, sentence: str, found: Sequence[Casting]) -> Found:
        if found:
            runs = (one.run for one in found if one.run)
            yield warning(kind, sentence.format(quoted(one.label for one in found)), runs)

    def shares_data(held_out: Casting, fit: Fit) -> bool:
        runs = [
            one for one in subjects if held_out.run == one.name or (one.arms and not held_out.run)
        ]
        names = {one.name for one in runs}
        met = [other for one, other in fitted if one.run in names and one.use != "held-out"]
        corpora = [one.setting("warm_start", "corpus") for one in runs]
        return any(fit.source.overlaps(other.source) for other in met) or (
            bool(fit.source.credit) and fit.source.name in corpora
        )

    yield from about(
        "fitted_to_this_study",
        "This study's own participants were used to fit {}, so those scores are no held-out "
        "evidence about them.",
        [one for one, fit in fitted if fit.is_of(seed)],
    )
    yield from about(
        "fitted_to_training_data",
        "The transcripts behind {} also taught the policy, or a simulator that trained or chose "
        "it, so those users are not wholly unseen.",
        [one for one, fit in fitted if one.use == "held-out" and shares_data(one, fit)],
    )
    yield from about(
        "looks_ahead",
        "A label of the whole dialogue steers {}. It depends on what the recorded agent did "
        "later, so the scores of any other agent are biased.",
        [one for one, fit in fitted if fit.control == "trajectory"],
    )
    yield from about(
        "outcome_from_description",
        "The outcome of {} is drawn from earlier people who met an agent of the same description, "
        "so its scores repeat their results, whatever a policy does.",
        [one for one, fit in fitted if fit.control == "policy"],
    )
    yield from about(
        "fitted_to_simulated",
        "Simulated dialogues were used to fit {}, so those scores say nothing of people.",
        [one for one, fit in fitted if fit.source.simulated],
    )
