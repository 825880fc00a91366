from study.common.formatting import counted, number, p_value
from study.reports.document import Block, Bullets, Cell, Paragraph, Section, Table
from study.reports.receipt.page.cells import count, ends, estimate, explained, words
from study.reports.receipt.values import Json, is_unknown
from study.stats.hypothesis_tests import TESTS


def section(humans: Json | None) -> Section:
    if humans is None:
        return Section(
            "People",
            [Paragraph("This receipt has no study. Nothing in it is evidence about people.")],
        )
    who = "Simulated participants" if humans["simulated"] else "People"
    who = "Pilot participants" if humans["pilot"] and not humans["simulated"] else who
    sample = humans["sample"]
    blocks: list[Block] = [Paragraph(humans["notice"], "notice")] if humans["notice"] else []
    facts = [
        _registration(humans),
        f"{who}: {sample['assigned']:,} assigned and {sample['finished']:,} finished, for a "
        f"target of {sample['target']:,}."
        + f" Another {sample['not_assigned']:,} came and have no arm."
        * bool(sample["not_assigned"]),
    ]
    if unblinded := humans["unblinded_early"]:
        facts.append(f"It was first unblinded on {unblinded[0][:10]}, before its data were locked.")
    if humans["masked"]:
        masked = "Outcomes are masked until the data are locked. This receipt unblinds nothing."
        return Section(who, [*blocks, Bullets(facts), Paragraph(masked, "notice")])
    if humans["status"] != "closed":
        facts.append(f"The study is {humans['status']}, so these figures may change.")
    elif not (humans["locked_at"] or humans["simulated"] or humans["pilot"]):
        facts.append("Its data are not locked yet, so these figures may change.")
    label = f"{who}, exploratory" if humans["exploratory"] else who
    blocks += [Bullets([*facts, *_exclusions(humans["exclusions"])]), _outcomes(humans, label)]
    primary = {one["outcome"]: one["label"] for one in humans["outcomes"] if one["primary"]}
    if contrasts := [one for one in humans["contrasts"] if one["outcome"] in primary]:
        blocks.append(
            Table(
                f"{label}: the contrasts of primary outcomes, as arm minus control",
                ["Contrast", "Difference", "Adjusted p", "Analysis"],
                [_contrast(one, primary[one["outcome"]]) for one in contrasts],
                note="The 95% intervals are not adjusted. The adjusted p has Holm's correction. In "
                "small arms, a significant difference also needs the randomisation test.",
            )
        )
    return Section(who, blocks)


def _registration(humans: Json) -> str:
    if humans["registered_at"] is None:
        return f"This protocol is not registered. SHA-256: {humans['protocol_sha256']}"
    where = f"at {link}" if (link := humans["registry_link"]) else "and locked locally"
    return (
        f"The protocol was registered on {humans['registered_at'][:10]} {where}, and has "
        f"{counted(len(humans['amendment_sha256']), 'amendment')}. "
        f"SHA-256: {humans['protocol_sha256']}"
    )


def _exclusions(exclusions: Json) -> list[str]:
    def tally(counts: dict[str, int]) -> str:
        return ", ".join(f"{number:,} ({why})" for why, number in counts.items()) or "nobody"

    lines = [f"Left out of every analysis: {tally(exclusions['from_every_analysis'])}."]
    if exclusions["per_protocol_rules"]:
        lines.append(f"Left out of the per-protocol analysis: {tally(exclusions['rules_broken'])}.")
    return lines


def _outcomes(humans: Json, label: str) -> Table:
    arms = humans["sample"]["arms"]
    return Table(
        f"{label}: the sample and the outcomes, by arm",
        ["Arm", *(one["arm"] for one in arms)],
        [
            *(
                [key.capitalize(), *(count(one[key]) for one in arms)]
                for key in ("assigned", "included")
            ),
            *(
                [Cell(one["label"], "primary" * one["primary"]), *map(estimate, one["arms"])]
                for one in humans["outcomes"]
            ),
        ],
        note="Means of the observed values, with 95% t intervals cut to the scale, or Wilson's "
        "for 0 or 1.",
    )


def _claim(one: Json) -> str:
    text, p = "significant" if one["significant"] else "not significant", one["p_randomisation"]
    return text if p is None else f"{text}\nrandomisation p: {p_value(p)}"


def _contrast(one: Json, label: str) -> list[Cell | str]:
    difference = one["estimate"]
    return [
        Cell(f"{one['arm']} − {one['control']}", label),
        explained(difference)
        if is_unknown(difference)
        else Cell(words(difference, number), ends(one["interval"])),
        Cell(words(one["p_adjusted"], p_value), _claim(one)),
        Cell(TESTS[one["test"]].label, f"{one['sample']}, n = {one['n']} and {one['n_control']}"),
    ]
