from collections.abc import Mapping
from typing import Any

from study.runs.conditions.condition import Condition, Description
from study.runs.manifest import Manifest


class Ensemble(Condition):
    """Several frozen simulators take turns, one episode each."""

    name = "ensemble"
    uses_ensemble = True

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        names = ", ".join(one.name for one in manifest.trained_against)
        return Description(rotation=f"each plays one episode in turn, in the order {names}")
