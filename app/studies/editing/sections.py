"""The editor's pages. Between them they hold every key of a protocol that can be changed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from app.studies.editing import lists, panel
from app.studies.editing.fields import Field
from study.common.documents import Location
from study.common.formatting import money
from study.protocol.questions import Question
from study.protocol.schema import TEST_NAMES, Protocol
from study.tasks import TASKS
from study.tasks.chat import Chat


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    introduction: str
    summary: Callable[[Protocol], Iterable[str]]
    fields: tuple[Field, ...] = ()
    items: lists.Items | None = None
    only_for_task: str | None = None

    @property
    def paths(self) -> list[tuple[str, ...]]:
        return [one.path for one in self.fields] + ([self.items.path] if self.items else [])

    def holds(self, location: Location) -> bool:
        return any(location[: len(path)] == path for path in self.paths)


def _prompts(questions: Iterable[Question]) -> list[str]:
    return [question.prompt for question in questions]


_ALL = (
    Section(
        "hypotheses",
        "Title and hypotheses",
        "Only researchers see these.",
        lambda p: p.hypotheses,
        (
            Field("title", "Title", wide=True),
            Field("hypotheses", "Hypotheses", "lines", "One on each line.", rows=6, wide=True),
            Field(
                "task",
                "Task",
                "select",
                options=lambda _: lists.as_options(TASKS.for_people()),
            ),
            Field(
                "literal_braces",
                "Literal braces",
                "lines",
                "Texts such as {answer} that people or models should get as they stand. One on "
                "each line.",
                False,
                wide=True,
            ),
        ),
    ),
    Section(
        "chat",
        "The chat",
        "What the agent is told, unless its arm has a prompt of its own, and how long people chat.",
        lambda p: [p.chat.prompt] if p.chat else [],
        (
            Field("chat.prompt", "System prompt", "area", rows=8, wide=True),
            Field(
                "chat.greeting",
                "Opening message",
                "area",
                "The same in every arm. Leave it empty to have the model open.",
                False,
                wide=True,
            ),
            Field("chat.min_messages", "Messages before they may finish", "integer"),
            Field("chat.max_messages", "Most messages", "integer"),
        ),
        only_for_task=Chat.name,
    ),
    Section(
        "arms",
        "Arms",
        "Each participant meets one, drawn at random. With no decoding given, a run uses its "
        "panel's. Otherwise empty boxes mean a temperature of 0.7, a top-p of 1 and 256 tokens.",
        lambda p: (
            f"{arm.name}: {arm.run or (arm.endpoint and arm.endpoint.model)}" for arm in p.arms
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
            f"{p.sample.target} people, "
            + ("from Prolific" if p.sample.recruitment == "prolific" else "by one-use links"),
            f"Blocks of {p.block_size}"
            + "".join(f", within {one}" for one in p.randomisation.strata),
        ],
        (
            Field("sample.target", "Target", "integer", "Over all arms."),
            Field(
                "sample.recruitment",
                "Recruit by",
                "select",
                options={"prolific": "Prolific", "links": "One-use links"},
            ),
            Field(
                "sample.attrition",
                "Expected attrition",
                "number",
                "0.1 for 10% of filled places. For the power only.",
            ),
            Field(
                "sample.idle_minutes",
                "Idle minutes",
                "number",
                "Until someone counts as a dropout.",
            ),
            Field("randomisation.block_repeats", "Times each arm appears in a block", "integer"),
            Field(
                "randomisation.strata",
                "Stratify by",
                "ticks",
                "Any required choice or Likert question of the questionnaire.",
                options=lambda p: {
                    one.name: one.prompt for one in p.questionnaire if one.choices and one.required
                },
                wide=True,
            ),
        ),
    ),
    Section(
        "pace",
        "Pace of replies",
        "People rate slow replies as less natural. If one arm's model is quicker, hold every arm "
        "to a pace that the slowest can keep. A pilot's monitor shows their speeds.",
        lambda p: [f"Shown {p.pace}"],
        (
            Field(
                "pace.first_words_seconds",
                "Seconds before the first words",
                "number",
                "At least this long, up to 30.",
                False,
            ),
            Field(
                "pace.characters_per_second",
                "Characters a second",
                "integer",
                "At most this fast. People read about 20.",
                False,
            ),
        ),
    ),
    Section(
        "pages",
        "Consent and instructions",
        "What participants read, in Markdown. Keep the consent text's list of what is recorded.",
        lambda p: [p.pages.title],
        (
            Field("pages.title", "Title that participants see", wide=True),
            Field("pages.consent", "Consent", "area", rows=16, wide=True),
            Field(
                "pages.fitting",
                "Fitting simulators to their chats",
                "select",
                "Only those who were told, or who said yes, can be used.",
                options={
                    "no": "Not covered",
                    "stated": "Covered: the consent page says so",
                    "asked": "Each participant chooses",
                },
                wide=True,
            ),
            Field("pages.instructions", "Instructions", "area", rows=10, wide=True),
            Field(
                "pages.debrief",
                "Debrief",
                "area",
                "Explain any deception in full.",
                rows=8,
                wide=True,
            ),
        ),
    ),
    Section(
        "comprehension",
        "Comprehension check",
        "Asked under the instructions. Whoever fails every try leaves before they are assigned.",
        lambda p: _prompts(p.comprehension),
        (Field("comprehension_tries", "Tries", "integer", "Prolific requires at least two."),),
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
        (
            Field("raters_per_transcript", "Raters for each transcript", "integer"),
            Field(
                "rating_instructions",
                "Instructions for raters",
                "area",
                "Markdown.",
                False,
                rows=4,
                wide=True,
            ),
        ),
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
        lambda p: (one.name + " (primary)" * one.primary for one in p.outcomes),
        items=lists.OUTCOMES,
    ),
    Section(
        "contrasts",
        "Contrasts",
        "Each is an arm minus its control. Holm's correction runs within each family.",
        lambda p: (
            f"{one.outcome}, against {one.control}, by {TEST_NAMES[one.test]}"
            for one in p.contrasts
        ),
        (
            Field("analysis.alpha", "Alpha for each family", "number"),
            Field(
                "analysis.missing",
                "Missing outcomes",
                "select",
                "Fisher's and Mann–Whitney's tests always use complete cases.",
                options={"complete-cases": "Drop them", "multiple-imputation": "Impute them"},
            ),
            Field(
                "analysis.covariates",
                "Covariates",
                "ticks",
                "Questions of the questionnaire. The regression and the imputation adjust for "
                "these and for the scenario.",
                options=lambda p: {
                    one.name: one.prompt for one in p.questionnaire if one.kind != "text"
                },
                wide=True,
            ),
        ),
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
        panel.summary,
        panel.TERMS,
        panel.SIMULATORS,
    ),
    Section(
        "payment",
        "Payment",
        "The consent page shows the reward and the time. The Planning tab shows the cost.",
        lambda p: [
            f"{money(p.payment.reward_cents, p.payment.currency)} for {p.payment.minutes} minutes",
            *["The decision is about a real bonus"] * (p.payment.decision == "bonus"),
        ],
        (
            Field("payment.reward", "Reward", "number", "In dollars or pounds, such as 2.50."),
            Field(
                "payment.currency",
                "Currency",
                "select",
                "That of your Prolific account.",
                options={"USD": "US dollars", "GBP": "Pounds sterling"},
            ),
            Field("payment.minutes", "Expected minutes", "integer"),
            Field(
                "payment.decision",
                "The task's decision",
                "select",
                "With a real bonus, people are owed what they don't give.",
                options={"hypothetical": "Is hypothetical", "bonus": "Comes out of a real bonus"},
            ),
        ),
    ),
)
SECTIONS = {section.name: section for section in _ALL}


def sections_for(protocol: Protocol) -> dict[str, Section]:
    return {one.name: one for one in _ALL if one.only_for_task in (None, protocol.task)}


def section_of(location: Location) -> Section:
    return next((section for section in _ALL if section.holds(location)), _ALL[0])
