"""The editor's pages. Between them they hold every key of a protocol that can be changed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from app.studies.editing import lists
from app.studies.editing.boxes import Box, boxes_of
from study.common.documents import Location
from study.common.formatting import money
from study.protocol.questions import Question
from study.protocol.schema import Protocol, Sample
from study.stats.hypothesis_tests import TESTS


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    introduction: str
    summary: Callable[[Protocol], Iterable[str]]
    boxes: tuple[Box, ...] = ()
    items: lists.ItemList | None = None

    @property
    def paths(self) -> list[tuple[str, ...]]:
        return [one.path for one in self.boxes] + ([self.items.path] if self.items else [])

    def holds(self, location: Location) -> bool:
        return any(location[: len(path)] == path for path in self.paths)


def _prompts(questions: Iterable[Question]) -> list[str]:
    return [question.prompt for question in questions]


def _boxes(*keys: str) -> tuple[Box, ...]:
    """Return the boxes of these keys and tables of a protocol."""
    return tuple(box for box in boxes_of(Protocol) if box.path[0] in keys)


def _recruited(protocol: Protocol) -> str:
    way = protocol.sample.recruited_by
    return f"from {way.platform}" if way.platform else f"by {way.label.lower()}"


def _panel_boxes() -> tuple[Box, ...]:
    boxes, table = list(_boxes("panel")), "panel.simulator_decoding"
    hint = "If one of these three is given, empty ones mean 0.7, 1 and 256."
    boxes = lists.amended(boxes, f"{table}.temperature", label="Simulators' temperature", hint=hint)
    boxes = lists.amended(boxes, f"{table}.top_p", label="Simulators' top-p")
    boxes = lists.amended(boxes, f"{table}.max_tokens", label="Most tokens in a simulator's reply")
    return tuple(boxes)


def _panel_summary(protocol: Protocol) -> Iterator[str]:
    panel, runs = protocol.panel, [arm.run for arm in protocol.arms if arm.run]
    if runs and (panel.keep_run_simulators or not panel.simulators):
        yield f"The simulators of {runs[0]}"
    yield from (f"{member.name} ({member.use})" for member in panel.simulators)


def _payment_summary(protocol: Protocol) -> Iterator[str]:
    payment = protocol.payment
    yield f"{money(payment.reward_cents, payment.currency)} for {payment.minutes} minutes"
    if payment.decision == "bonus":
        yield "The decision is about a real bonus"


_ALL = (
    Section(
        "hypotheses",
        "Title and hypotheses",
        "Only researchers see these.",
        lambda p: p.hypotheses,
        _boxes("title", "hypotheses", "task", "literal_braces"),
    ),
    Section(
        "chat",
        "The chat",
        "What the agent is told, unless its arm has a prompt of its own, and how long people chat.",
        lambda p: [p.chat.prompt] if p.chat else [],
        _boxes("chat"),
    ),
    Section(
        "arms",
        "Arms",
        "Each participant meets one, drawn at random. With no decoding given, a run uses its "
        "panel's. Otherwise empty boxes mean a temperature of 0.7, a top-p of 1 and 256 tokens.",
        lambda p: (
            f"{arm.name}: {arm.run or (arm.served_at and arm.served_at.model)}" for arm in p.arms
        ),
        items=lists.ARMS,
    ),
    Section(
        "scenarios",
        "Scenarios",
        "Each participant gets one, balanced across the arms. With none listed, the task's own "
        "are used.",
        lambda p: (
            [one.name for one in p.scenarios]
            or [f"The task's own: {', '.join(one.id for one in p.draw_pool())}"]
        ),
        items=lists.SCENARIOS,
    ),
    Section(
        "sample",
        "Sample and randomisation",
        "Entry stops when the target's places are filled. Dropouts are replaced.",
        lambda p: [
            f"{p.sample.target} people, {_recruited(p)}",
            f"Blocks of {p.block_size}"
            + "".join(f", within {one}" for one in p.randomisation.strata),
        ],
        (
            *boxes_of(Sample, "target", "recruitment", "attrition", prefix="sample."),
            *_boxes("randomisation"),
        ),
    ),
    Section(
        "pace",
        "Pace of replies",
        "People rate slow replies as less natural. If one arm's model is quicker, hold every arm "
        "to a pace that the slowest can keep. A pilot's monitor shows their speeds.",
        lambda p: [f"Shown {p.pace}"],
        _boxes("pace"),
    ),
    Section(
        "pages",
        "Consent and instructions",
        "What participants read, in Markdown. Keep the consent text's list of what is recorded.",
        lambda p: [p.pages.title],
        _boxes("pages"),
    ),
    Section(
        "comprehension",
        "Comprehension check",
        "Asked under the instructions. Whoever fails every try leaves before they are assigned.",
        lambda p: _prompts(p.comprehension),
        _boxes("comprehension_tries"),
        lists.COMPREHENSION,
    ),
    Section(
        "questionnaire",
        "Questionnaire",
        "Asked before assignment, so its answers can be strata. Ask for nothing that identifies "
        "a person.",
        lambda p: _prompts(p.questionnaire),
        items=lists.QUESTIONNAIRE,
    ),
    Section(
        "survey",
        "Survey",
        "Asked after the chat. A Likert or number question can be an outcome.",
        lambda p: _prompts(p.survey),
        items=lists.SURVEY,
    ),
    Section(
        "ratings",
        "Third-party ratings",
        "Raters answer these about blinded transcripts. Their mean can be an outcome.",
        lambda p: _prompts(p.ratings),
        _boxes("raters_per_transcript", "rating_instructions"),
        lists.RATINGS,
    ),
    Section(
        "scales",
        "Scales",
        "A scale is the mean of several questions, and can be an outcome. The report gives its "
        "reliability.",
        lambda p: (f"{one.name}: {', '.join(one.items)}" for one in p.scales),
        items=lists.SCALES,
    ),
    Section(
        "outcomes",
        "Outcomes",
        "Give each tested outcome its smallest effect and its expected SD or rate, and the "
        "Planning tab works out the power.",
        lambda p: (f"{one.name} (primary)" if one.primary else one.name for one in p.outcomes),
        items=lists.OUTCOMES,
    ),
    Section(
        "contrasts",
        "Contrasts",
        "Each is an arm minus its control. Holm's correction runs within each family.",
        lambda p: (
            f"{one.outcome}, against {one.control}, by {TESTS[one.test].label}"
            for one in p.contrasts
        ),
        _boxes("analysis"),
        lists.CONTRASTS,
    ),
    Section(
        "exclusions",
        "Exclusions",
        "The primary analysis keeps everyone. These rules make a per-protocol analysis that "
        "stands beside it. They never affect pay.",
        lambda p: (str(rule).capitalize() for rule in p.exclusions),
        items=lists.EXCLUSIONS,
    ),
    Section(
        "panel",
        "Panel",
        "Simulated users who play the same arms, so that the report can say whether they "
        "predicted people. What you leave empty comes from the first trained arm's run.",
        _panel_summary,
        _panel_boxes(),
        lists.SIMULATORS,
    ),
    Section(
        "payment",
        "Payment",
        "The consent page shows the reward and the time. The Planning tab shows the cost.",
        _payment_summary,
        _boxes("payment"),
    ),
)
SECTIONS = {section.name: section for section in _ALL}


def sections_for(protocol: Protocol) -> dict[str, Section]:
    return {one.name: one for one in _ALL if one.name != "chat" or protocol.defines_chat}


def section_of(location: Location) -> Section:
    return next((section for section in _ALL if section.holds(location)), _ALL[0])


def follow_renames(data: dict[str, Any], section: str, renames: Mapping[str, str]) -> None:
    """Carry the new names of a section's items to everything that refers to the old ones."""

    def renamed(name: str) -> str:
        return renames.get(name, name)

    if section == "arms":
        for contrast in data["contrasts"]:
            contrast["control"] = renamed(contrast["control"])
            contrast["arms"] = contrast["arms"] and [renamed(arm) for arm in contrast["arms"]]
    elif section == "outcomes":
        # A contrast with no family is in the one that is named after its outcome. A family takes
        # its outcome's new name, unless another family has that name and the two would be joined.
        families = {one["family"] or one["outcome"] for one in data["contrasts"]}
        stay_apart = len(set(map(renamed, families))) == len(families)
        for contrast in data["contrasts"]:
            family = contrast["family"] or contrast["outcome"]
            family = renamed(family) if stay_apart else family
            contrast["outcome"] = renamed(contrast["outcome"])
            if contrast["family"] or family != contrast["outcome"]:
                contrast["family"] = family
    elif section == "questionnaire":
        data["randomisation"]["strata"] = [renamed(one) for one in data["randomisation"]["strata"]]
        analysis = data["analysis"]
        analysis["covariates"] = [renamed(one) for one in analysis["covariates"]]
    elif section in ("survey", "ratings", "scales"):
        for scale in data["scales"] if section != "scales" else ():
            scale["items"] = [renamed(one) for one in scale["items"]]
        for outcome in data["outcomes"]:
            if (source := renamed(was := outcome["source"] or outcome["name"])) != was:
                outcome["source"] = None if source == outcome["name"] else source
