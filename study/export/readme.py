"""README.md, for the reviewer. It holds nothing that a user wrote."""

from study.export.scripts import TEMPLATES
from study.reports.snapshot import Snapshot


def readme(snapshot: Snapshot) -> str:
    text = (TEMPLATES / "README.md").read_text(encoding="utf-8")
    return text.replace("NOTICES\n\n", "".join(f"**{one}**\n\n" for one in notices(snapshot)))


def notices(snapshot: Snapshot) -> list[str]:
    """Say what a reader must not mistake these data for."""
    rehearsal = "From a rehearsal: every" if snapshot.conduct else "Every"
    applies = {
        f"{rehearsal} participant was simulated.": snapshot.simulated,
        "From a pilot, which is no part of the main study.": snapshot.pilot,
        "The data come from elsewhere, and were not preregistered here.": snapshot.source,
    }
    return [notice for notice, holds in applies.items() if holds]
