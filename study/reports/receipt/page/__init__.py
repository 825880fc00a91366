"""receipt.json, laid out for a reviewer."""

from study.common.formatting import counted
from study.reports.document import Bullets, Paragraph, Report, Section
from study.reports.receipt.page import participants, policies, scores, simulators
from study.reports.receipt.values import Json


def report(receipt: Json) -> Report:
    runs, humans = receipt["training"]["runs"], receipt["humans"]
    subject = counted(len(runs), "run")
    if humans:
        subject = (
            f"the study {humans['study']} and its {subject}"
            if runs
            else f"the study {humans['study']}"
        )
    sections = [
        _warnings(receipt["warnings"]),
        simulators.uses(receipt),
        scores.section(receipt["results"]),
        participants.section(humans),
        policies.training(receipt["training"]),
        policies.diversity(receipt["diversity"]),
        simulators.details(receipt["simulators"]),
    ]
    return Report(
        title="Simulation receipt",
        subtitle=f"Who trained, chose and tested each policy, for {subject}. Filled from records "
        f"by {receipt['software']}; receipt.json has "
        "every figure and whole hashes.",
        banner=(humans and humans["notice"]) or "",
        sections=[one for one in sections if one.blocks],
    )


def _warnings(warnings: list[Json]) -> Section:
    if not warnings:
        return Section(
            "Warnings",
            [
                Paragraph(
                    "None. The checks cover overlapping families, the choice of checkpoints, "
                    "collapse, equal settings and compute, seeds, and missing records."
                )
            ],
        )
    return Section("Warnings", [Bullets([one["message"] for one in warnings])])
