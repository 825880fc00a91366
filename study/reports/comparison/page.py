"""comparison.json, laid out for a reader."""

from collections.abc import Sequence

from study.common.formatting import MISSING, counted, number
from study.reports.comparison.curves import MEASURES, curves_figure, mean_curve
from study.reports.comparison.entries import CHECKPOINTS
from study.reports.document import Block, Bullets, Cell, Paragraph, Picture, Report, Section, Table
from study.reports.receipt.training import Training
from study.reports.receipt.values import Json
from study.reports.templating import render_sections

# Differences between conditions are often a few hundredths of the reward's range.
_DIGITS = 3


def report(comparison: Json, training: Training) -> Report:
    conditions = comparison["conditions"]
    runs = [run for one in conditions for run in one["runs"]]
    messages = [one["message"] for one in comparison["warnings"]]
    sections = [
        Section("Warnings", [Bullets(messages)] if messages else []),
        Section("Differences", _differences(comparison)),
        Section("Curves", _curves([one for one in conditions if one["condition"] != "base"])),
        Section("Scores", _scores(comparison, runs)),
        *render_sections("receipt/training.html", training=training),
    ]
    return Report(
        title="Comparison of conditions",
        subtitle=f"{counted(len(runs), 'run')} on the {comparison['task']} task, compared by "
        f"{comparison['software']}. Every score is the reward, from 0 to 1, which comes from "
        f"“{comparison['reward_from']}”.",
        banner="Simulated: every user here is a model. None of this is evidence about people.",
        sections=[one for one in sections if one.blocks],
    )


def _estimate(of: Json | None, *, basis: bool = False) -> Cell:
    if of is None:
        return Cell(MISSING)
    low, high = (number(of[end], _DIGITS) for end in ("ci_low", "ci_high"))
    lines = [of["note"] or f"[{low},\xa0{high}]"]
    if basis and of["runs"]:
        one_seed = f"1 seed, {counted(of['episodes'], 'pair')} of episodes"
        lines.append(one_seed if of["runs"] == 1 else f"{of['runs']} seeds")
    return Cell(number(of["mean"], _DIGITS), "\n".join(lines))


def _differences(comparison: Json) -> list[Block]:
    if not comparison["contrasts"]:
        why = "That takes a held-out simulator, and a run of single or base beside a trained one."
        return [Paragraph(f"There is no difference to give. {why} {comparison['intervals']}")]
    rows: list[list[Cell | str]] = [
        [
            f"{one['condition']} − {one['control']}",
            *(_estimate(one[which], basis=True) for which in CHECKPOINTS),
        ]
        for one in comparison["contrasts"]
    ]
    header = ["Difference", "Selected checkpoint", "Final checkpoint"]
    caption = "Simulated reward on the held-out simulators: each condition minus its control"
    return [Table(caption, header, rows, comparison["intervals"])]


def _curves(trained: Sequence[Json]) -> list[Block]:
    if not trained:
        return []
    caption = (
        "Simulated rewards and the policy's entropy. A thick line is a condition's mean, and a "
        "thin one a seed. A ring marks a run's first collapse warning. Each condition has its own "
        "training simulators, so compare the shapes of the training rewards and not their "
        "heights. The lower two are on the selection scenarios, with chats as long as training's, "
        "so they differ from the panel's scores."
    )
    rows = [
        [one["name"], *(_change(one["runs"], key) for key in MEASURES), _collapsed(one["runs"])]
        for one in trained
    ]
    header = ["Condition", *MEASURES.values(), "Collapse warning"]
    return [
        Picture("curves", curves_figure(trained, "svg").decode(), caption),
        Table("The ends of each simulated curve, as means over the seeds", header, rows),
    ]


def _change(runs: Sequence[Json], measure: str) -> Cell:
    if not (curve := mean_curve(runs, measure)):
        return Cell("not recorded")
    first, last = min(curve), max(curve)
    if first == last:
        return Cell(number(curve[last]), f"step {last}")
    return Cell(f"{number(curve[first])}\xa0→\xa0{number(curve[last])}", f"steps {first}–{last}")


def _collapsed(runs: Sequence[Json]) -> Cell:
    steps = [run["collapse_steps"][0] for run in runs if run["collapse_steps"]]
    first = f"from step {', '.join(map(str, steps))}" if steps else ""
    return Cell(f"{len(steps)} of {counted(len(runs), 'run')}", first)


def _scores(comparison: Json, runs: Sequence[Json]) -> list[Block]:
    members = sorted(comparison["panel"]["simulators"], key=lambda one: one["use"] != "held-out")
    # With one held-out simulator, the mean would only repeat its column.
    pooled = sum(one["use"] == "held-out" for one in members) > 1
    rows = []
    for condition in comparison["conditions"]:
        for name, which in _checkpoints(condition).items():
            at = condition[which]
            cells = [
                *[at["held_out"]] * pooled,
                *(at["simulators"][one["name"]] for one in members),
            ]
            rows.append([name, *(_score(one, len(condition["runs"])) for one in cells)])
    played, failed = (sum(run[key] for run in runs) for key in ("episodes", "failed_episodes"))
    floor = comparison["do_nothing"]
    notes = [
        f"Each policy met each simulator in {counted(comparison['panel']['episodes'], 'episode')}.",
        f"Of all {played:,}, {failed:,} failed for technical reasons and are left out."
        if failed
        else "",
        "" if floor is None else f"An agent that does nothing scores {number(floor, _DIGITS)}.",
        "Intervals are over seeds where there are several, and otherwise over episodes. These "
        "share their episodes, so judge a gap by the table of differences.",
    ]
    header: list[Cell | str] = [
        "Policy",
        *["Held-out mean"] * pooled,
        *(Cell(m["name"], m["use"]) for m in members),
    ]
    blocks: list[Block] = [
        Table(
            "Simulated reward of each policy, by simulator",
            header,
            rows,
            " ".join(filter(None, notes)),
        )
    ]
    if len(runs) > len(comparison["conditions"]):
        own = [[run["run"], *(_held_out(run[which]) for which in CHECKPOINTS)] for run in runs]
        header = ["Run", "Selected checkpoint", "Final checkpoint"]
        blocks.append(Table("Simulated held-out reward of each run", header, own))
    return blocks


def _checkpoints(condition: Json) -> dict[Cell, str]:
    name, runs = condition["name"], condition["runs"]
    if condition["condition"] == "base":
        return {Cell(name, "untrained"): "final"}
    seeds = counted(len(runs), "seed")
    if all(run["selected"]["step"] == run["final"]["step"] for run in runs):
        return {Cell(name, f"selected and final, {seeds}"): "final"}
    return {Cell(name, f"{which}, {seeds}"): which for which in CHECKPOINTS}


def _score(of: Json, runs: int) -> Cell:
    cell = _estimate(of)
    if 0 < of["runs"] < runs:
        return Cell(cell.text, f"{cell.detail}\nonly {counted(of['runs'], 'seed')}")
    return cell


def _held_out(checkpoint: Json) -> Cell:
    return Cell(number(checkpoint["held_out"], _DIGITS), f"step {checkpoint['step']}")
