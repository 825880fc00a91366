"""A run's progress on disk."""

import json
import os
from collections.abc import Mapping
from typing import Any

import torch

from study.common.errors import UserError
from study.common.files import write_text
from study.runs.manifest import METRICS_FILE, SAMPLES_FILE, Manifest, Run
from training.trainer.grpo import Learner

STATE_FILE = "resume.pt"


class RunState:
    """All of it is in one file, which is replaced atomically. The readable files are copies."""

    def __init__(self, run: Run) -> None:
        self.folder, self.manifest = run.folder, run.manifest
        self.metrics: list[dict[str, Any]] = []
        self.samples: list[dict[str, Any]] = []

    def change(self, **fields: Any) -> None:
        self.manifest = self.manifest.model_copy(update=fields)

    def save(self, learners: Mapping[str, Learner]) -> None:
        state = {
            "manifest": self.manifest.model_dump_json(),
            "metrics": self.metrics,
            "samples": self.samples,
            "learners": {role: learner.state() for role, learner in learners.items()},
        }
        draft = self.folder / f".{STATE_FILE}.partial"
        with draft.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / STATE_FILE)
        self._publish()

    def restore(self, learners: Mapping[str, Learner]) -> None:
        path = self.folder / STATE_FILE
        if not path.exists():
            if self.manifest.compute.rollout_tokens:
                raise UserError(
                    f"{path} is missing, and starting again would overwrite the run's steps. "
                    "Restore that file, or train into a new folder."
                )
            return
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        # A damaged file can fail in any of the formats that it is made of.
        except Exception:
            raise UserError(f"{path} is damaged. Restore it, or train into a new folder.") from None
        self.manifest = Manifest.model_validate_json(state["manifest"])
        self.metrics, self.samples = state["metrics"], state["samples"]
        for role, learner in learners.items():
            learner.restore(state["learners"][role])

    def close(self) -> None:
        self._publish()
        (self.folder / STATE_FILE).unlink(missing_ok=True)

    def _publish(self) -> None:
        for name, lines in ((METRICS_FILE, self.metrics), (SAMPLES_FILE, self.samples)):
            write_text(self.folder / name, "".join(f"{json.dumps(line)}\n" for line in lines))
        self.manifest.write(self.folder)
