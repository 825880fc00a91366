"""Judges patches that came from elsewhere: a user's own, or a dataset's reference ones."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from study.common.errors import UserError
from study.common.progress import Progress
from study.dialogue.chat_files import Line, read_fields
from study.dialogue.model import storable
from study.tasks.coding.dataset import Project, find_pair
from study.tasks.coding.judging import judge, merge, reference_run, require_working
from study.tasks.coding.sandbox import SandboxError

REPORT = "gold_conflict_report.json"


def score_line(line: Line) -> dict[str, Any]:
    fields = read_fields(line, beside="scenario", listed="patches")
    pair, patches = find_pair(str(fields.get("scenario")).strip()), fields["patches"]
    if len(patches) != 2 or not all(isinstance(patch, str) for patch in patches):
        raise UserError("Give two `patches`, as text, in the order of the scenario's features.")
    if obstacle := pair.project.obstacle:
        raise UserError(f"{pair.project.name} can't run here: {obstacle}")
    require_working(pair.project)
    try:
        verdict = judge(pair, *map(storable, patches))
    except SandboxError as error:
        return {"id": fields["id"], "reward": None, "reason": error.reason, "detail": str(error)}
    row = {"id": fields["id"], "reward": int(verdict.succeeded), "reason": verdict.reason}
    return row | verdict.model_dump()


@dataclass(frozen=True)
class Checked:
    # By feature, the end of pytest's output for a reference patch that does not pass.
    failures: dict[int, str]
    features: int
    conflicts: set[tuple[int, int]]
    # None if the dataset has no report of this project.
    reported_conflicts: set[tuple[int, int]] | None

    @property
    def summary(self) -> str:
        text = (
            f"{self.features - len(self.failures)} of {self.features} reference patches pass. "
            f"{len(self.conflicts)} of {math.comb(self.features, 2)} pairs conflict"
        )
        if (reported := self.reported_conflicts) is None:
            return f"{text}."
        verdict = "the same" if reported == self.conflicts else "not the same"
        return f"{text}, and its report lists {len(reported)}: {verdict}."


def check(project: Project, progress: Progress) -> Checked:
    features = list(project.features.values())
    pairs, failures, conflicts = list(combinations(features, 2)), {}, set()
    for done, feature in enumerate(features, start=1):
        run = reference_run(project, feature)
        if run.result != "passed":
            failures[feature.number] = run.log or run.result
        progress(f"Tests of {project.name}", done, len(features))
    for one, other in pairs:
        if merge(project, one.solution, other.solution)[0] != "clean":
            conflicts.add((one.number, other.number))
    return Checked(failures, len(features), conflicts, _reported(project))


def _reported(project: Project) -> set[tuple[int, int]] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        rows = json.loads((project.folder.parents[1] / REPORT).read_bytes())["all_results"]
        here = project.folder.parent.name, project.folder.name
        if own := [row for row in rows if (row["repo"], f"task{row['task_id']}") == here]:
            return {(row["f1"], row["f2"]) for row in own if row["has_conflict"]}
    return None
