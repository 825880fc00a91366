from collections import defaultdict
from typing import Any

from study.common.formatting import counted, number
from study.reports.document import Block, Cell, Paragraph, Section, Table
from study.reports.receipt.page.cells import NOT_KNOWN, estimate, words
from study.reports.receipt.values import Json, is_unknown

Scored = tuple[Cell, Json]

_USES = "A run need not have met a simulator marked “training”: Uses says who trained it."


def section(results: Json) -> Section:
    blocks: list[Block] = []
    by_panel: dict[tuple[str, ...], list[Json]] = defaultdict(list)
    for run in results["runs"]:
        if is_unknown(run["selected"]):
            blocks.append(Paragraph(f"{run['run']} has no scores: {run['selected']['unknown']}."))
        else:
            members = (f"{one['simulator']} {one['use']}" for one in run["selected"]["simulators"])
            by_panel[run["task"], *members].append(run)
    for runs in by_panel.values():
        rows = [row for run in runs for row in _checkpoints(run)]
        floors = [run["do_nothing"] for run in runs]
        blocks.append(_table("on the runs' own panel", "Run", rows, floors))
    if is_unknown(study := results["study_panel"]):
        blocks.append(Paragraph(f"The study has no scores of its own: {study['unknown']}."))
    elif study:
        rows = [(_arm(one), one) for one in study["arms"]]
        blocks.append(_table("on the study's panel and scenarios", "Arm", rows, []))
        if _is_incomplete(study):
            planned = counted(study["episodes_planned"], "episode")
            text = f"The study's panel has not played its {planned} for each arm and simulator."
            blocks.append(Paragraph(text, "notice"))
    if by_panel or (study and not is_unknown(study)):
        blocks.append(Paragraph(f"Means, with {results['intervals']} {_USES}", "hint"))
    return Section("Simulated results", blocks)


def _is_incomplete(study: Json) -> bool:
    played = (one["stop_reasons"] for arm in study["arms"] for one in arm["simulators"])
    return any(is_unknown(one) or sum(one.values()) < study["episodes_planned"] for one in played)


def _checkpoints(run: Json) -> list[Scored]:
    if run["selected"]["step"] == run["final"]["step"]:
        shown = {"selected and final": run["final"]}
    else:
        shown = {which: run[which] for which in ("selected", "final")}
    return [(Cell(run["run"], f"{which}, step {one['step']}"), one) for which, one in shown.items()]


def _arm(arm: Json) -> Cell:
    post_hoc = arm["post_hoc_episodes"]
    return Cell(arm["arm"], f"{counted(post_hoc, 'episode')} post hoc" if post_hoc else "")


def _table(where: str, heading: str, rows: list[Scored], floors: list[Json]) -> Block:
    """Show the task's first outcome, which is the one that its reward comes from."""
    scores = [one for _, scored in rows for one in scored["simulators"]]
    known = [one for one in scores if not is_unknown(one["outcomes"])]
    if (outcome := next((name for one in known for name in one["outcomes"]), None)) is None:
        return Paragraph(f"The scores {where} are not known.")

    def cell(outcomes: Any) -> Cell:
        return estimate(outcomes[outcome]) if outcome in outcomes else Cell(NOT_KNOWN)

    members = [Cell(one["simulator"], one["use"]) for one in rows[0][1]["simulators"]]
    floor = next((one[outcome] for one in floors if outcome in one), None)
    played = sum(sum(one["stop_reasons"].values()) for one in known)
    scored = sum(one["outcomes"][outcome]["n"] for one in known if outcome in one["outcomes"])
    notes = [
        f"Of {counted(played, 'episode')}, {played - scored:,} had no score and are left out."
        if played > scored
        else "",
        "" if floor is None else f"An agent that does nothing scores {words(floor, number)}.",
    ]
    return Table(
        f"Simulated {outcome}, {where}",
        [heading, "Held-out mean", *members],
        [
            [name, cell(one["held_out"]), *(cell(own["outcomes"]) for own in one["simulators"])]
            for name, one in rows
        ],
        note=" ".join(filter(None, notes)),
    )
