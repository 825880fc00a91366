"""Carries a new name to everything in a protocol that refers to the old one."""

from collections.abc import Mapping
from typing import Any


def follow_renames(data: dict[str, Any], section: str, renames: Mapping[str, str]) -> None:
    def renamed(name: str) -> str:
        return renames.get(name, name)

    if section == "arms":
        for contrast in data["contrasts"]:
            contrast["control"] = renamed(contrast["control"])
            contrast["arms"] = contrast["arms"] and [renamed(arm) for arm in contrast["arms"]]
    elif section == "outcomes":
        # A contrast with no family is in the one that is named after its outcome. A family takes
        # its outcome's new name, unless another family has that name and the two would be joined.
        families = {one["family"] or one["outcome"] for one in data["contrasts"]}
        stay_apart = len(set(map(renamed, families))) == len(families)
        for contrast in data["contrasts"]:
            family = contrast["family"] or contrast["outcome"]
            family = renamed(family) if stay_apart else family
            contrast["outcome"] = renamed(contrast["outcome"])
            if contrast["family"] or family != contrast["outcome"]:
                contrast["family"] = family
    elif section == "questionnaire":
        data["randomisation"]["strata"] = [renamed(one) for one in data["randomisation"]["strata"]]
        analysis = data["analysis"]
        analysis["covariates"] = [renamed(one) for one in analysis["covariates"]]
    elif section in ("survey", "ratings", "scales"):
        for scale in data["scales"] if section != "scales" else ():
            scale["items"] = [renamed(one) for one in scale["items"]]
        for outcome in data["outcomes"]:
            if (source := renamed(was := outcome["source"] or outcome["name"])) != was:
                outcome["source"] = None if source == outcome["name"] else source
