"""Paired coding, after CooperBench: two agents each add a feature, and their work is merged."""

from collections.abc import Mapping, Sequence
from typing import get_args

from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.episode import AGENT, USER, Called, Decided, Event, Left, Said, StopReason
from study.dialogue.keyword_moves import (
    MALFORMED,
    as_call,
    call_of,
    count_calls,
    malformed,
    read_keyword,
    scripted_episode,
)
from study.dialogue.model import ChatMessage, Move, storable, with_user_text
from study.dialogue.task import (
    Action,
    Decide,
    Decision,
    End,
    Limits,
    Measure,
    Scenario,
    Solution,
    Speak,
    Split,
    Task,
)
from study.tasks.coding.dataset import (
    EXAMPLE,
    Feature,
    Project,
    cooperbench,
    find_pair,
    projects_in,
)
from study.tasks.coding.judging import Verdict, cleaned, judge, require_working
from study.tasks.coding.sandbox import require_sandbox
from study.tasks.coding.workspace import run_command

RUN, SAY, DONE = KEYWORDS = ("RUN", "SAY", "DONE")
REFEREE, SHELL = "referee", "shell"
PROMPT = """\
You add one feature to a repository. A partner adds another to a copy of their own, and can't see \
yours. The two copies are then merged, and you both succeed only if both features' tests pass. \
Agree on who changes which lines.

Make one move at a time:
#RUN and a shell command. It starts in the repository. Only changes to the repository's files \
last: commits, stashes and ignored files do not.
#SAY and a message for your partner.
#DONE once your feature is finished."""
SENT, FROM_PARTNER, PARTNER_DONE = "(Sent.)", "Your partner says:", "(Your partner has finished.)"
_MERGING = Decision("Do both features' tests pass?", "", 0, 1, ())


class PairedCoding(Task):
    name = "coding"
    is_for_people = False
    takes_new_scenarios = False
    is_cooperative = True
    move_keywords = KEYWORDS
    has_slow_moves = True
    # Here a message is any move, and the limit holds for both.
    limits = Limits(min_user_messages=1, max_user_messages=30)
    stop_markers = (f"#{DONE}",)
    measures: Mapping[str, Measure] = {
        "success": Measure("Both features pass", 0, 1, binary=True),
        "own_feature": Measure("The policy's feature passes", 0, 1, binary=True),
        "conflict": Measure("The merge had conflicts", 0, 1, binary=True),
        "malformed": Measure("Malformed moves", 0, 30),
    }

    def projects(self) -> list[Project]:
        every = cooperbench().values()
        if not (usable := [one for one in every if one.obstacle is None]):
            raise UserError(
                "None of CooperBench's tasks can run here. To see what each needs, run "
                "`sim2human data check cooperbench`."
            )
        return usable

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        """By project, so that no test feature was trained on. Fewer than three split by pair."""
        projects = self.projects()
        groups: dict[str, list[Scenario]] = {}
        for pair in (pair for project in projects for pair in project.pairs()):
            numbers = sorted([pair.policy.number, pair.partner.number]) if len(projects) < 3 else []
            groups.setdefault(digest([pair.project.name, numbers]), []).append(pair.scenario)
        order: list[Split] = ["train", "test", "selection", "train", "train"]
        own = (groups[key] for at, key in enumerate(sorted(groups)) if order[at % 5] == split)
        return sorted((one for group in own for one in group), key=lambda one: digest(one.id))

    def known_scenarios(self) -> dict[str, Scenario]:
        return {one.id: one for split in get_args(Split) for one in self.scenarios(split)}

    def fingerprinted_scenarios(self) -> Sequence[Scenario]:
        [example] = projects_in(EXAMPLE).values()
        return [next(example.pairs()).scenario]

    def grounds(self, scenario: Scenario) -> object:
        return find_pair(scenario.id).project.sha256

    def require_ready(self) -> None:
        require_sandbox()
        for project in self.projects():
            require_working(project)

    def prompt(self, role: str, scenario: Scenario) -> str:
        return PROMPT

    def next_turn(self, events: Sequence[Event], limits: Limits) -> Action:
        moves = {role: [event for event in events if event.role == role] for role in self.roles}
        unfinished = [role for role, own in moves.items() if Left(role) not in own]
        if working := [role for role in unfinished if len(moves[role]) < limits.max_user_messages]:
            return Speak(min(working, key=lambda role: len(moves[role])), may_finish=True)
        if not isinstance(events[-1], Decided):
            return Decide(REFEREE, _MERGING)
        return End(StopReason.MESSAGE_LIMIT if unfinished else StopReason.FINISHED)

    def forced_move(self, scenario: Scenario, events: Sequence[Event], role: str) -> str | None:
        return "" if role == REFEREE else None

    def carry_out(
        self, scenario: Scenario, events: Sequence[Event], turn: Speak | Decide, move: Move
    ) -> Event:
        pair, role, text = find_pair(scenario.id), turn.role, storable(move.text)
        if role == REFEREE:
            verdict = judge(pair, patch_of(events, AGENT), patch_of(events, USER))
            return Decided(REFEREE, float(verdict.succeeded), text=verdict.model_dump_json())
        name, rest = read_keyword(text, KEYWORDS) or ("", "")
        if name == DONE:
            return Left(role)
        if not rest:
            return malformed(role, text, KEYWORDS)
        if name == SAY:
            return Said(role, rest)
        result, patch = run_command(pair.project, patch_of(events, role), rest)
        return as_call(role, SHELL, rest, result, state=patch)

    def written(self, event: Event) -> str:
        if isinstance(event, Called):
            name, text = call_of(event)
            return f"#{RUN} {text}" if name == SHELL else text
        return f"#{SAY} {event.text}" if isinstance(event, Said) else f"#{DONE}"

    def view(self, scenario: Scenario, events: Sequence[Event], role: str) -> list[ChatMessage]:
        messages = [ChatMessage(role="system", content=PROMPT)]
        messages = with_user_text(messages, _feature(scenario, role).description.strip())
        for event in events:
            if event.role == role and isinstance(event, Said | Called):
                messages.append(ChatMessage(role="assistant", content=self.written(event) or "…"))
                result = event.results[0].text if isinstance(event, Called) else SENT
                messages = with_user_text(messages, result)
            elif event.role != role and isinstance(event, Said):
                messages = with_user_text(messages, f"{FROM_PARTNER} {event.text}")
            elif event.role != role and isinstance(event, Left):
                messages = with_user_text(messages, PARTNER_DONE)
        return messages

    def scripted_move(
        self, scenario: Scenario, events: Sequence[Event], role: str, *, solves: bool
    ) -> Move:
        has_moved = any(event.role == role for event in events)
        return Move(f"#{DONE}" if has_moved or not solves else applying(_feature(scenario, role)))

    def solution(self, scenario: Scenario) -> Solution:
        return Solution(text=applying(_feature(scenario, AGENT)))

    def solved_episode(self, scenario: Scenario) -> list[Event]:
        return scripted_episode(self, scenario)

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        verdict = verdict_of(events)
        return {
            "success": float(bool(verdict and verdict.succeeded)),
            "own_feature": float(bool(verdict and verdict.tests[0] == "passed")),
            "conflict": float(bool(verdict and verdict.merge in ("conflicts", "error"))),
            "malformed": float(
                count_calls([one for one in events if one.role == AGENT], MALFORMED)
            ),
        }


class ExampleCoding(PairedCoding):
    name = "coding-example"

    def projects(self) -> list[Project]:
        return list(projects_in(EXAMPLE).values())

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        """So few pairs are placed one by one, to put every feature in training."""
        placed = {
            "train": [{1, 2}, {1, 3}, {2, 4}],
            "selection": [{1, 4}],
            "test": [{2, 3}, {3, 4}],
        }
        pairs = self.projects()[0].pairs()
        return [
            one.scenario
            for one in pairs
            if {one.policy.number, one.partner.number} in placed[split]
        ]


def applying(feature: Feature) -> str:
    return f"#{RUN} git apply <<'END_OF_PATCH'\n{cleaned(feature.solution)}END_OF_PATCH"


def patch_of(events: Sequence[Event], role: str) -> str:
    own = (one for one in reversed(events) if isinstance(one, Called) and one.role == role)
    return next((one.state for one in own if one.calls[0].name == SHELL), "")


def verdict_of(events: Sequence[Event]) -> Verdict | None:
    texts = (event.text for event in events if isinstance(event, Decided))
    return next(map(Verdict.model_validate_json, texts), None)


def _feature(scenario: Scenario, role: str) -> Feature:
    pair = find_pair(scenario.id)
    return pair.policy if role == AGENT else pair.partner
