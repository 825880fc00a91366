"""A study at one moment, with no Prolific id in it. Reports and exports are made from this."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from study.dialogue.episode import Episode
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.columns import FINISHED
from study.protocol.resolved import ResolvedProtocol
from study.reports.preregistration import Registration
from study.runs.record import RunRecord

if TYPE_CHECKING:
    from study.analysis.results import Results

Row = dict[str, Any]
NOT_PREREGISTERED = "the data come from elsewhere, and were not preregistered here"
AFTER_THE_LOCK = "they include what came after the data were locked"
# The statuses of those whose data are not used at all, each with its `exclusion_reason`.
REMOVED = {"withdrawn": "withdrew", "unrecognised": "unknown to Prolific"}
# What a researcher can see of a masked study, on record, without unmasking its results.
Part = Literal["chat", "failures", "ratings"]
P = TypeVar("P", bound=ResolvedProtocol)


def analysed_plan(locked: P, latest: ResolvedProtocol) -> P:
    """After the lock, an amendment reaches only the title and the panel, which is then post hoc."""
    later = {"title": latest.protocol.title, "panel": latest.protocol.panel}
    pinned = {"panel": latest.panel, "personas": latest.personas, "run_panel": latest.run_panel}
    return locked.model_copy(update={"protocol": locked.protocol.model_copy(update=later)} | pinned)


def finished(participants: Iterable[Row]) -> list[Row]:
    """Return those who count towards the target, which a later withdrawal does not change."""
    return [
        row
        for row in participants
        if row["status"] in FINISHED or (row["status"] == "withdrawn" and row.get("fills_place"))
    ]


@dataclass(frozen=True)
class PanelEpisode:
    arm: str
    simulator: str
    # The same index has the same scenario and seed for every arm and simulator.
    index: int
    episode: Episode
    tokens: int
    # Played, or chosen, once the researchers could see people's outcomes by arm.
    post_hoc: bool
    # What the simulator's server called its model.
    simulator_model: str | None = None


@dataclass(frozen=True)
class Look:
    at: str
    what: Part


@dataclass(frozen=True)
class Removal:
    at: str
    participant: str
    # A key of REMOVED.
    status: str


@dataclass(frozen=True)
class Lock:
    at: str
    # Whose analysis is the primary one: 1 is the registration, and 2 the first amendment.
    protocol_version: int
    # Empty if the lock followed the registered rule.
    deviation: str
    # The only changes that the locked data can have.
    removals: list[Removal]
    # The numbers of the later amendments that would have changed the analysis.
    later_amendments: list[int]


@dataclass(frozen=True)
class Conduct:
    """What is known only of a study that ran here."""

    name: str
    status: str
    # The plan that is analysed. The registration has the latest, which may be from after the lock.
    plan: ResolvedProtocol
    registration: Registration
    # The registration and then each amendment, as the very texts that were hashed.
    versions: list[str]
    # None until then, and for a pilot or a rehearsal.
    lock: Lock | None = None
    scripted: bool = False
    stopped_before_its_end: bool = False
    # The reason given for the first early unblinding.
    unblinded_because: str | None = None
    unblinded_in_part: list[Look] = field(default_factory=list)
    # When it was restored from a backup, between its opening and its lock.
    restored_at: list[str] = field(default_factory=list)
    withdrawn_by_an_unmasked_researcher: int = 0
    # Secret until the study closes.
    seed: str | None = None
    # How many came and were not assigned, by status.
    unassigned: dict[str, int] = field(default_factory=dict)
    assignments: list[Row] = field(default_factory=list)
    transcripts: list[Row] = field(default_factory=list)
    ratings: list[Row] = field(default_factory=list)
    episodes: list[PanelEpisode] = field(default_factory=list)
    # By arm: the run behind each of its checkpoints. A hosted arm has none.
    runs: dict[str, list[RunRecord]] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """The table that a study from elsewhere was read from."""

    name: str
    sha256: str
    # Of the table of the panel's episodes, if there was one.
    panel_sha256: str | None = None


@dataclass(frozen=True)
class Snapshot:
    design: AnalysisSpec
    taken_at: str
    columns: list[str]
    participants: list[Row]
    # A row for each of the panel's episodes, under PANEL_COLUMNS and the objective outcomes.
    panel: list[Row] = field(default_factory=list)
    simulated: bool = False
    pilot: bool = False
    exploratory_because: str | None = None
    # Exactly one of these two is given.
    conduct: Conduct | None = None
    source: Source | None = None
    # The same study with all that came after its lock, if anything did. Its conduct holds only the
    # chats and the ratings that are new.
    after_lock: "Snapshot | None" = None

    @property
    def labels(self) -> dict[str, bool]:
        """The columns that every table of results gets."""
        exploratory = self.exploratory_because is not None
        return {"simulated": self.simulated, "pilot": self.pilot, "exploratory": exploratory}

    @property
    def post_hoc(self) -> bool | None:
        """Whether any of the panel's episodes is. None where a table from elsewhere doesn't say."""
        marks = {row["post_hoc"] for row in self.panel}
        return True if True in marks else None if None in marks else False

    def analyse(self) -> "Results":
        # The web app imports this module, and analyses in a child process.
        from study.analysis.results import results_of

        return results_of(self.design, self.columns, self.participants, self.panel)

    def do_nothing(self, outcome: str, arm: str | None = None) -> float | None:
        """Return what an idle agent would score on the scenarios that were met."""
        if self.conduct is None:
            return None
        plan = self.conduct.plan
        planned = next(one for one in plan.protocol.outcomes if one.name == outcome)
        return plan.do_nothing(
            planned, [row for row in self.participants if arm in (None, row["arm"])]
        )
