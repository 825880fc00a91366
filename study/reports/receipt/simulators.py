"""Who played the user for each policy, and in what way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from study.common.files import canonical_json, digest
from study.dialogue.episode import USER
from study.dialogue.task import Task
from study.protocol.resolved import ResolvedProtocol
from study.reports.receipt.roles import changes_in_training
from study.reports.receipt.subjects import Subject, task_as_recorded
from study.reports.receipt.values import Json, distinct, public, unknown
from study.reports.snapshot import PanelEpisode
from study.simulators.fit_record import Fit
from study.simulators.members import Member, Use

TRAINING, SELECTION, PANEL, STUDY_PANEL = "training", "selection", "panel", "study panel"
WATCHED = "watched in training"
CHANGED_TASK = unknown("the task's prompts or limits have changed since, and only a hash was kept")


@dataclass(frozen=True)
class Casting:
    """One simulator at one stage of a run, or on the study's panel."""

    # None on the study's panel.
    run: str | None
    stage: str
    use: Use
    name: str
    family: str
    # None if only its scores are on record.
    member: Member | None
    decoding: Any
    description: Json
    # Names it in the receipt. One name can mean different weights in different runs.
    label: str

    @property
    def lineage(self) -> tuple[str, str | None] | None:
        """A model is the same user in any revision, and at any address."""
        if self.member and self.member.endpoint:
            return self.member.endpoint.model.lower(), None
        return self.member.lineage if self.member else None

    @property
    def fit(self) -> Fit | None:
        return self.member.fit if self.member else None

    def is_same_model(self, other: "Casting") -> bool:
        return self.lineage is not None and self.lineage == other.lineage

    def is_same_family(self, other: "Casting") -> bool:
        """Two labels don't make two families of one base model."""
        same_base = self.lineage and other.lineage and self.lineage[0] == other.lineage[0]
        return bool(same_base) or self.family.casefold() == other.family.casefold()


def cast(subjects: Sequence[Subject], plan: ResolvedProtocol | None) -> list[Casting]:
    found = [one for subject in subjects for one in _of_run(subject)]
    if plan and (panel := plan.panel):
        task = task_as_recorded(plan.task, digest(plan.task_description))
        decoding = panel.simulator_decoding.model_dump()
        found += [_frozen(None, STUDY_PANEL, one, task, decoding) for one in panel.simulators]
    labels: dict[str, str] = {}
    taken: set[str] = set()
    castings = []
    for one in found:
        # The receipt leaves out paths and addresses, which may be all that tells two apart.
        key = digest([one.label, one.member and one.member.identity, one.description])
        if key not in labels:
            labels[key] = distinct(one.label, taken)
        castings.append(replace(one, label=labels[key]))
    return castings


def simulators(castings: Sequence[Casting], episodes: Sequence[PanelEpisode]) -> list[Json]:
    entries = []
    for label in dict.fromkeys(one.label for one in castings):
        own = [one for one in castings if one.label == label]
        stages: dict[str, Json] = {}
        for one in own:
            stage = {"stage": one.stage, "settings": one.decoding}
            runs = stages.setdefault(canonical_json(stage), stage | {"runs": []})["runs"]
            runs += [] if one.run is None else [one.run]
        entries.append({"id": label, **own[0].description, "decoding": list(stages.values())})
        hosted = {one.name for one in own if one.stage == STUDY_PANEL and one.description["hosted"]}
        if answered := {
            one.simulator_model or "" for one in episodes if one.simulator in hosted
        } - {""}:
            entries[-1]["snapshot"] = {"answered_as": sorted(map(public, answered))}
    return entries


def _of_run(subject: Subject) -> Iterator[Casting]:
    run, task, panel = subject.name, subject.task, subject.panel
    in_training = subject.setting("rollouts", "simulator_decoding")
    for member in subject.manifest.trained_against:
        yield _in_training(subject, _frozen(run, TRAINING, member, task, in_training))
    for member in subject.manifest.panel.simulators if subject.is_trained else ():
        if member.use == "selection":
            yield _frozen(run, SELECTION, member, task, in_training)
        if member.use == "held-out" and subject.watched_held_out is True:
            yield _frozen(run, WATCHED, member, task, in_training)
    for member in panel.simulators:
        # On the panel it is frozen and plainly prompted, whatever it did in training.
        yield _frozen(run, PANEL, member, task, panel.simulator_decoding.model_dump())
    listed = {member.name for member in panel.simulators}
    scores = {
        name: one for at in subject.reported.values() for name, one in subject.scores(at).items()
    }
    for name, score in scores.items():
        if name not in listed:
            absent = unknown("it has scores, but is not in the run's manifest")
            description: Json = dict.fromkeys(_describe(panel.simulators[0], task), absent)
            description |= {"name": name, "family": score.family, "role": USER}
            yield Casting(
                run, PANEL, score.use, name, score.family, None, absent, description, name
            )


def _frozen(
    run: str | None, stage: str, member: Member, task: Task | None, decoding: Any
) -> Casting:
    name, description = member.name, _describe(member, task)
    return Casting(run, stage, member.use, name, member.family, member, decoding, description, name)


def _describe(member: Member, task: Task | None) -> Json:
    if weights := member.weights:
        revision = weights.revision or unknown("no revision was pinned")
        adapter = weights.sha256 or (weights.adapter and unknown("it was not hashed"))
        model, snapshot = weights.base, {"revision": revision, "adapter_sha256": adapter}
    else:
        assert member.endpoint
        model, snapshot = member.endpoint.model, unknown("a hosted model is known only by name")
    return {
        "name": member.name,
        "model": public(model),
        "hosted": member.endpoint is not None,
        "snapshot": snapshot,
        "family": member.family,
        "role": USER,
        **_prompting(task),
        "personas": None,
        "sampling": "one reply",
        "update_schedule": "frozen",
        "fitted": member.fit and _fitted(member.fit),
    }


def _fitted(fit: Fit) -> Json:
    told = {"software", "task", "control", "dialogues", "held_out", "held_out_agent", "cut"}
    return fit.model_dump(include=told | {"settings"}) | {
        "source": fit.source.model_dump(mode="json"),
        "model_labelled_by": public(fit.annotator),
        "steer": fit.steer or None,
    }


def _prompting(task: Task | None) -> Json:
    if task is None:
        return dict.fromkeys(("prompt", "decision_prompt", "persona_source"), CHANGED_TASK)
    example = task.fingerprinted_scenarios()[-1]
    prompt = task.prompt(USER, example)
    return {
        "prompt": prompt.replace(example.brief, "{brief}") if example.brief else prompt,
        "decision_prompt": task.decision and task.decision.prompt,
        "persona_source": f"the brief of each {task.name} scenario" if example.brief else None,
    }


def _in_training(subject: Subject, frozen: Casting) -> Casting:
    if not (changes := changes_in_training(subject, frozen.description)):
        return frozen
    label = f"{frozen.name} ({subject.condition})"
    return replace(frozen, label=label, description=frozen.description | changes)
