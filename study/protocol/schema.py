"""A protocol: the plan of a study, as a researcher writes it.

The console's editor makes its boxes from these fields' types, defaults and labels.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from study.common.documents import Document, Fault, Faults, Label, Name, Text
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding
from study.dialogue.sent import Decoded, never_sent
from study.dialogue.task import Measure, Scenario, Task
from study.protocol.declared import Declared
from study.protocol.functions import Function
from study.protocol.outcomes import AnalysisPlan, ContrastPlan, Exclusion, Outcome, Scale
from study.protocol.question_kinds import AnyQuestion
from study.protocol.questions import ColumnName, Question, heading
from study.protocol.recruitment import (
    RECRUITMENT_LABELS,
    RECRUITMENTS,
    Recruitment,
    RecruitmentName,
)
from study.simulators.members import Member
from study.tasks import TASKS, TaskName
from study.tasks.chat import Chat, ChatSettings

# A protocol that was accepted once must open for ever, whatever rules are added for new ones.
STORED = "stored"

MAX_TARGET = 100_000
MAX_REWARD = 1000
MAX_EPISODES = 10_000
STUDY_NAME = r"[a-z0-9][a-z0-9-]{0,39}"
STUDY_NAME_RULE = "Use up to 40 lower-case letters, digits and hyphens; it goes in the link."

KnownFault = Literal["looping", "cut-short"]
KNOWN_FAULTS = {
    "looping": "It loops or repeats itself",
    "cut-short": "Its chats are cut short by silence or a full context",
}


class Arm(Decoded):
    name: Annotated[Name, Label("Name", "Participants never see it.")]
    run: Annotated[
        Text | None,
        Label("Run", "A folder in this server's runs folder, or a full path.", required=True),
    ] = None
    other_runs: Annotated[
        tuple[Text, ...],
        Label(
            "Runs with other seeds",
            "One on each line. Each participant meets one of the arm's runs.",
        ),
    ] = Field((), max_length=25)
    step: Annotated[int | None, Label("Checkpoint's step", "Empty for the selected one.")] = Field(
        None, ge=0
    )
    endpoint: Endpoint | None = None
    function: Function | None = Field(None, exclude_if=lambda given: not given)
    declared: Declared | None = Field(None, exclude_if=lambda given: not given)
    decoding: Decoding | None = None
    prompt: Annotated[
        Text | None,
        Label(
            "System prompt",
            "Empty for the task's own. To add to that, write {task_prompt} where it should go.",
            rows=4,
        ),
    ] = None
    known_faults: Annotated[
        tuple[KnownFault, ...],
        Label(
            "Known faults",
            "The preflight refuses an arm for these, unless you mean to study it as it is.",
            KNOWN_FAULTS,
        ),
    ] = Field((), exclude_if=lambda listed: not listed)

    @property
    def runs(self) -> tuple[str, ...]:
        return (self.run, *self.other_runs) if self.run else ()

    @property
    def served_at(self) -> Endpoint | None:
        return self.function.endpoint() if self.function else self.endpoint

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not (self.run or self.endpoint or self.function):
            raise ValueError(
                "give `run` (a trained policy), `endpoint` (a served one), both, or `function`."
            )
        if self.function and (self.run or self.endpoint):
            raise ValueError("a `function` is the whole agent. Remove `run` and `endpoint`.")
        if self.run and self.declared:
            raise ValueError("a run has its own record of its training. Remove `declared`.")
        if self.run is None and self.step is not None:
            raise ValueError("`step` picks a checkpoint of a run. Add `run`, or remove `step`.")
        if self.other_runs and self.run is None:
            raise ValueError("`other_runs` go with a `run`. Add that, or remove them.")
        if self.other_runs and self.step is not None:
            raise ValueError("with `other_runs`, each run is at its selected step. Remove `step`.")
        if self.run and self.prompt:
            raise ValueError("a trained policy keeps the prompt of its training. Remove `prompt`.")
        if faults := never_sent(self.decoding, self.endpoint):
            raise Faults(faults)
        return self


class ScenarioPlan(Document):
    name: Annotated[
        Name,
        Label(
            "Name", suggestions=lambda p: [one.id for one in p.loaded_task.scenarios_for_people()]
        ),
    ]
    brief: Annotated[
        Text | None,
        Label(
            "What the participant reads beside the chat",
            "Markdown. The agent never sees it. Leave it empty to use the task's scenario of that "
            "name.",
            rows=4,
        ),
    ] = None


class Sample(Document):
    target: Annotated[int, Label("Target", "Over all arms.")] = Field(ge=2, le=MAX_TARGET)
    idle_minutes: Annotated[float, Label("Idle minutes", "Until someone counts as a dropout.")] = (
        Field(20, gt=0)
    )
    recruitment: Annotated[RecruitmentName, Label("Recruit by", options=RECRUITMENT_LABELS)] = (
        "prolific"
    )
    attrition: Annotated[
        float, Label("Expected attrition", "0.1 for 10% of filled places. For the power only.")
    ] = Field(0, ge=0, le=0.9)

    @property
    def recruited_by(self) -> Recruitment:
        return RECRUITMENTS[self.recruitment]


class Randomisation(Document):
    block_repeats: Annotated[int, Label("Times each arm appears in a block")] = Field(
        1, ge=1, le=10
    )
    strata: Annotated[
        tuple[ColumnName, ...],
        Label(
            "Stratify by",
            "Any required choice or Likert question of the questionnaire.",
            lambda p: p.possible_strata,
        ),
    ] = ()


class Pace(Document):
    """The soonest and the fastest that a reply is shown, in every arm."""

    first_words_seconds: Annotated[
        float | None, Label("Seconds before the first words", "At least this long, up to 30.")
    ] = Field(None, gt=0, le=30)
    characters_per_second: Annotated[
        int | None, Label("Characters a second", "At most this fast. People read about 20.")
    ] = Field(None, ge=5, le=1000)

    @property
    def is_set(self) -> bool:
        return bool(self.first_words_seconds or self.characters_per_second)

    def __str__(self) -> str:
        first, rate = self.first_words_seconds, self.characters_per_second
        rules = (
            f"no sooner than {first:g} s after the participant's message" if first else "",
            f"at no more than {rate} characters a second" if rate else "",
        )
        return ", and ".join(filter(None, rules)) or "as the model writes them"


class Pages(Document):
    """Markdown that participants read."""

    title: Annotated[Name, Label("Title that participants see", wide=True)]
    consent: Annotated[Text, Label("Consent", rows=16)]
    fitting: Annotated[
        Literal["no", "stated", "asked"],
        Label(
            "Fitting simulators to their chats",
            "Only those who were told, or who said yes, can be used.",
            {
                "no": "Not covered",
                "stated": "Covered: the consent page says so",
                "asked": "Each participant chooses",
            },
            wide=True,
        ),
    ] = "no"
    instructions: Annotated[Text, Label("Instructions", rows=10)]
    debrief: Annotated[Text, Label("Debrief", "Explain any deception in full.", rows=8)]


class Payment(Document):
    reward: Annotated[float, Label("Reward", "In dollars or pounds, such as 2.50.")] = Field(
        ge=0, le=MAX_REWARD
    )
    currency: Annotated[
        Literal["USD", "GBP"],
        Label(
            "Currency",
            "That of your Prolific account.",
            {"USD": "US dollars", "GBP": "Pounds sterling"},
        ),
    ] = "USD"
    minutes: Annotated[int, Label("Expected minutes")] = Field(ge=1, le=24 * 60)
    decision: Annotated[
        Literal["hypothetical", "bonus"],
        Label(
            "The task's decision",
            "With a real bonus, people are owed what they don't give.",
            {"hypothetical": "Is hypothetical", "bonus": "Comes out of a real bonus"},
        ),
    ] = "hypothetical"

    @property
    def reward_cents(self) -> int:
        return round(100 * self.reward)

    @field_validator("reward")
    @classmethod
    def _is_payable(cls, reward: float, info: ValidationInfo) -> float:
        if info.context != STORED and round(reward, 2) != reward:
            raise ValueError("use no more than two decimal places.")
        return reward


class PanelPlan(Document):
    """What is left out comes from the panel of the first trained arm's run."""

    episodes: Annotated[int | None, Label("Episodes", "For each arm and simulator.")] = Field(
        None, ge=2, le=MAX_EPISODES
    )
    seed: Annotated[int | None, Label("Seed", "The same for every arm and simulator.")] = None
    simulator_decoding: Decoding | None = None
    keep_run_simulators: Annotated[
        bool, Label("Keep the run's simulators beside those listed here")
    ] = False
    simulators: tuple[Member, ...] = ()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [member.name for member in self.simulators]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"the name {name!r} is used twice. Rename one."
                raise Faults([Fault(("simulators", index, "name"), message)])
        return self


class Protocol(Document):
    """Each part is valid by itself. `coherence.py` checks that the parts fit together."""

    format: Literal[1] = 1
    name: str
    title: Annotated[Text, Label("Title", wide=True)]
    hypotheses: Annotated[
        tuple[Text, ...], Label("Hypotheses", "One on each line.", rows=6, wide=True)
    ] = Field(min_length=1)
    task: Annotated[TaskName, Label("Task", options=lambda _: TASKS.for_people())]
    comprehension_tries: Annotated[int, Label("Tries", "Prolific requires at least two.")] = Field(
        2, ge=2, le=10
    )
    raters_per_transcript: Annotated[int, Label("Raters for each transcript")] = Field(
        3, ge=1, le=20
    )
    rating_instructions: Annotated[
        Text | None, Label("Instructions for raters", "Markdown.", rows=4)
    ] = None
    literal_braces: Annotated[
        tuple[Text, ...],
        Label(
            "Literal braces",
            "Texts such as {answer} that people or models should get as they stand. One on each "
            "line.",
            wide=True,
        ),
    ] = Field((), exclude_if=lambda listed: not listed)
    chat: ChatSettings | None = None
    sample: Sample
    randomisation: Randomisation = Randomisation()
    pace: Pace = Pace()
    payment: Payment
    pages: Pages
    arms: tuple[Arm, ...] = Field(min_length=2, max_length=26)
    scenarios: tuple[ScenarioPlan, ...] = ()
    comprehension: tuple[AnyQuestion, ...] = ()
    questionnaire: tuple[AnyQuestion, ...] = ()
    survey: tuple[AnyQuestion, ...] = Field(min_length=1)
    # Put to third-party raters about each transcript.
    ratings: tuple[AnyQuestion, ...] = ()
    scales: tuple[Scale, ...] = ()
    outcomes: tuple[Outcome, ...] = Field(min_length=1)
    contrasts: tuple[ContrastPlan, ...] = Field(min_length=1)
    exclusions: tuple[Exclusion, ...] = ()
    analysis: AnalysisPlan = AnalysisPlan()
    panel: PanelPlan = PanelPlan()

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def functions(self) -> list[Function]:
        return [arm.function for arm in self.arms if arm.function]

    @property
    def block_size(self) -> int:
        return len(self.arms) * self.randomisation.block_repeats

    @property
    def defines_chat(self) -> bool:
        """Whether its task is the one that a protocol defines by itself, in a `[chat]` table."""
        return self.task == Chat.name

    @property
    def loaded_task(self) -> Task:
        return Chat(self.chat) if self.defines_chat else TASKS[self.task]

    @property
    def possible_strata(self) -> dict[str, str]:
        return _prompts(one for one in self.questionnaire if one.has_choices and one.required)

    @property
    def possible_covariates(self) -> dict[str, str]:
        return _prompts(one for one in self.questionnaire if not one.is_free_text)

    @property
    def possible_scale_items(self) -> dict[str, str]:
        asked = (*self.survey, *self.ratings)
        return _prompts(one for one in asked if one.is_numeric and one.has_choices)

    def draw_pool(self) -> list[Scenario]:
        """It can depend on what is downloaded here, so a study keeps the pool that it drew."""
        if not self.scenarios:
            return list(self.loaded_task.scenarios_for_people())
        own = self.loaded_task.known_scenarios()
        return [
            Scenario(one.name, one.brief) if one.brief else own[one.name] for one in self.scenarios
        ]

    def compared_arms(self, contrast: ContrastPlan) -> Sequence[str]:
        return contrast.compared(self.arm_names)

    def measure(self, outcome: Outcome) -> Measure:
        source = self.sources()[outcome.source_name]
        if outcome.at_least is not None:
            source = replace(source, minimum=0, maximum=1, binary=True)
        return replace(source, label=outcome.heading(source.label))

    def sources(self) -> dict[str, Measure]:
        """Return all that an outcome can come from."""
        rated = {
            question.name: Measure(question.heading, *question.bounds)
            for question in (*self.survey, *self.ratings)
            if question.is_numeric
        }
        scales = {
            scale.name: replace(rated[scale.items[0]], label=heading(scale.name))
            for scale in self.scales
            if scale.items[0] in rated
        }
        return rated | scales | dict(self.loaded_task.measures)

    @field_validator("name")
    @classmethod
    def _fits_in_a_link(cls, name: str) -> str:
        if not re.fullmatch(STUDY_NAME, name):
            raise ValueError(f"{name!r} can't name a study. {STUDY_NAME_RULE}")
        return name


def _prompts(questions: Iterable[Question]) -> dict[str, str]:
    return {question.name: question.prompt for question in questions}
