"""What a run says of itself, without its weights. A study keeps a copy for its receipt."""

import json
from typing import Any, Literal, Self

from study.documents import Document
from study.runs.manifest import PANEL_FOLDER, Manifest, Run
from study.simulators.scores import SCORES_FILE, PanelScores, read_scores


class RunRecord(Document):
    format: Literal[1] = 1
    name: str
    manifest: Manifest
    metrics: tuple[dict[str, Any], ...]
    scores: PanelScores | None

    @classmethod
    def of(cls, run: Run) -> Self:
        panel, metrics = run.folder / PANEL_FOLDER, run.folder / "metrics.jsonl"
        lines = metrics.read_text(encoding="utf-8").splitlines() if metrics.exists() else []
        return cls(
            name=run.name,
            manifest=run.manifest,
            metrics=tuple(json.loads(line) for line in lines if line.strip()),
            scores=read_scores(panel) if (panel / SCORES_FILE).exists() else None,
        )
