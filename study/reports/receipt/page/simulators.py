from typing import Any

from study.common.formatting import counted, listed
from study.reports.document import Block, Bullets, Cell, Heading, Paragraph, Section, Table
from study.reports.receipt.page.cells import decoding, explained, names, short, words
from study.reports.receipt.values import Json, is_unknown
from study.simulators.fit_record import written

_POOL_SHOWN = 6


def uses(receipt: Json) -> Section:
    used, blocks = receipt["uses"], list[Block]()
    families = {one["id"]: one["family"] for one in receipt["simulators"]}

    def met(labels: list[str]) -> Cell:
        return Cell(names(labels), ", ".join(dict.fromkeys(families[one] for one in labels)))

    if arms := receipt["training"]["arms"]:
        rows = [[one["arm"], one["model"], explained(one["checkpoints"], _served)] for one in arms]
        blocks.append(Table("The study's arms", ["Arm", "Model", "Training"], rows, wordy=True))
    if used["runs"]:
        blocks.append(
            Table(
                "The simulators that each run met, with their families",
                ["Run", "Trained against", "Checkpoint chosen on", "Held out"],
                [
                    [one["run"], *(met(one[use]) for use in ("training", "selection", "held_out"))]
                    for one in used["runs"]
                ],
                note=_overlaps(used["family_overlaps"]),
                wordy=True,
            )
        )
    if watching := [one["run"] for one in used["runs"] if _is_listed(one["watched"])]:
        text = (
            f"The held-out simulators were also played at each checkpoint of {listed(watching)}, "
            "on the selection scenarios. Those scores were in view during training. They gave no "
            "gradient, and had no part in the rule that selects a checkpoint."
        )
        blocks.append(Paragraph(text))
    if panel := used["study_panel"]:
        members = [f"{one['simulator']} ({one['use']})" for one in panel]
        blocks.append(Paragraph(f"The study's panel is {listed(members)}."))
    return Section("Uses", blocks)


def _is_listed(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _served(checkpoints: list[Json]) -> str:
    return "; ".join(f"{one['run']}, step {one['step']}" for one in checkpoints)


def _overlaps(overlaps: list[Json]) -> str:
    found = dict.fromkeys(f"{one['family']} ({' and '.join(one['uses'])})" for one in overlaps)
    return f"Families with more than one use in a run: {names(list(found))}."


def details(simulators: list[Json]) -> Section:
    if not simulators:
        return Section("Simulators", [])
    rows: list[list[Cell | str]] = [
        [
            Cell(one["id"], one["family"]),
            Cell(words(one["model"]), _snapshot(one["snapshot"])),
            Cell(words(one["update_schedule"]), words(one["sampling"])),
            "; ".join(
                f"{stage['stage']}: {words(stage['settings'], decoding)}"
                for stage in one["decoding"]
            ),
        ]
        for one in simulators
    ]
    header = ["Simulator", "Model", "Updates and sampling", "Decoding"]
    blocks: list[Block] = [Table("Each plays the user", header, rows, wordy=True)]
    if fitted := [one for one in simulators if one["fitted"] and not is_unknown(one["fitted"])]:
        header = ["Simulator", "Control", "Transcripts"]
        rows = [[one["id"], *_fitting(one["fitted"])] for one in fitted]
        note = "Each is given its control beside the prompt below, and chooses when to leave."
        blocks.append(Table("Fitted to transcripts", header, rows, note=note, wordy=True))
    prompted: dict[tuple[str, str, str], list[str]] = {}
    for one in simulators:
        prompt = one["prompt"]
        text = f"Not known: {prompt['unknown']}." if is_unknown(prompt) else prompt
        decision = "" if is_unknown(one["decision_prompt"]) else one["decision_prompt"]
        prompted.setdefault((text, decision, words(one["persona_source"])), []).append(one["id"])
    blocks.append(Heading("Prompts"))
    for (text, decision, personas), labels in prompted.items():
        blocks.append(Paragraph(f"For {listed(labels)}. Personas: {personas}.", "hint"))
        blocks.append(
            Paragraph(f"{text} After the chat: {decision}" if decision else text, "quotation")
        )
    for one in simulators:
        if _is_listed(one["personas"]):
            blocks += [Heading(f"Personas of {one['id']}"), Bullets(one["personas"])]
    return Section("Simulators", blocks)


def _fitting(fit: Json) -> tuple[Cell, Cell]:
    source = fit["source"]
    how = (
        fit["model_labelled_by"] and f"model-labelled by {fit['model_labelled_by']}",
        fit["steer"] and f"steered to {written(fit['steer'])}",
    )
    origin = listed([f"the study {one['name']}" for one in source["studies"]]) or source["name"]
    kind = "simulated dialogue" if source["simulated"] else "dialogue"
    return (
        Cell(fit["control"], "; ".join(filter(None, how))),
        Cell(f"{counted(fit['dialogues'], kind)} of {origin}", f"hash {short(source['sha256'])}"),
    )


def _snapshot(snapshot: Any) -> str:
    if "answered_as" in snapshot:
        return f"answered as {', '.join(snapshot['answered_as'])}"
    if is_unknown(snapshot):
        return "snapshot not known"
    if "at_the_start" in snapshot:
        lines = [
            f"starts from {_snapshot(snapshot['at_the_start'])}",
            f"adapter at the end of {snapshot['trained_in']}: {short(snapshot['at_the_end'])}",
        ]
        if "pool" in snapshot:
            lines.append(f"pool: {words(snapshot['pool'], _pool)}")
        return "\n".join(lines)
    adapter = snapshot["adapter_sha256"]
    return f"revision {short(snapshot['revision'])}" + (
        f", adapter {short(adapter)}" if adapter else ""
    )


def _pool(snapshots: list[Json]) -> str:
    # A long run has dozens, and receipt.json lists them all.
    shown = [f"{short(one['adapter_sha256'])} (step {one['step']})" for one in snapshots]
    return ", ".join(shown if len(shown) <= _POOL_SHOWN else [shown[0], "…", shown[-1]])
