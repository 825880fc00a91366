"""What only a study can get wrong."""

from collections.abc import Sequence

from study.common.formatting import counted, listed
from study.dialogue.model import Decoding
from study.protocol.resolved import ResolvedProtocol
from study.reports.receipt.simulators import STUDY_PANEL, Casting
from study.reports.receipt.subjects import Subject
from study.reports.receipt.uses import held_out
from study.reports.receipt.warnings.phrases import Found, about, quoted, warning
from study.reports.snapshot import Conduct


def of_study(subjects: Sequence[Subject], castings: Sequence[Casting], conduct: Conduct) -> Found:
    if any(one.stage == STUDY_PANEL for one in castings) and not held_out(castings, None):
        yield warning("no_held_out", "The study's panel holds no simulator out.")
    for subject in subjects:
        selected = subject.manifest.selected_step
        for arm, step in subject.arms:
            if step != selected:
                rule = (
                    "before any was selected"
                    if selected is None
                    else f"not the selected step {selected}"
                )
                yield warning(
                    "step_picked_by_hand",
                    f"The arm “{arm}” serves step {step} of “{subject.name}”, {rule}. It may have "
                    "been picked on the reported scores.",
                    [subject.name],
                )
    yield from _decoding(conduct.registration.plan)
    yield from _blinding(conduct)
    yield from _panel(conduct)
    if arms := [
        one.name for one in conduct.registration.plan.arms if not conduct.runs.get(one.name)
    ]:
        yield warning(
            "training_not_known",
            f"No run is on record for {quoted(arms)}, so the training is not known, and no "
            "simulator can be shown to be unseen.",
            arms=arms,
        )
    yield from about(
        "run_not_in_study",
        "No arm of the study serves {runs}, so the participants' outcomes are no test of that.",
        (one for one in subjects if not one.arms),
    )


def _decoding(plan: ResolvedProtocol) -> Found:
    if keys := [
        key
        for key in Decoding.model_fields
        if len({getattr(arm.decoding, key) for arm in plan.arms}) > 1
    ]:
        yield warning(
            "unequal_decoding",
            f"The arms are served with unequal decoding: {listed(keys)}. A difference between "
            "them may be due to that, and not to their policies.",
            keys=keys,
        )


def _blinding(conduct: Conduct) -> Found:
    if looks := conduct.registration.unblinded_at:
        yield warning(
            "unblinded_early",
            f"The study was unblinded on {looks[0][:10]}, while it was still running. Later "
            "choices, such as when to stop, may have been made with the outcomes in view.",
        )
    if withdrawals := conduct.withdrawn_by_an_unmasked_researcher:
        yield warning(
            "withdrawn_unmasked",
            f"The data of {counted(withdrawals, 'participant')} were withdrawn by a researcher "
            "who could see the outcomes by arm.",
        )


def _panel(conduct: Conduct) -> Found:
    plan, played = conduct.registration.plan, conduct.episodes
    # The counts are pooled, since one arm's failures would show which masked arm it is.
    planned = plan.panel_episodes * len(plan.arms) * len(plan.panel.simulators) if plan.panel else 0
    if (scored := sum(one.episode.outcomes is not None for one in played)) < planned:
        yield warning(
            "unfinished_panel",
            f"The study's panel is unfinished: this receipt has scores for {scored:,} of its "
            f"{counted(planned, 'episode')}, and the rest could change its means.",
        )
    if post_hoc := sum(one.post_hoc for one in played):
        yield warning(
            "post_hoc_panel",
            f"For {post_hoc:,} of its {counted(len(played), 'episode')}, the study's panel was "
            "played or chosen after outcomes by arm could be seen, so those scores are post hoc "
            "and not predictions.",
        )
