"""Writes copies of the adapters that are being trained, and frees those no longer needed."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from study.common.files import new_folder
from study.simulators.fit_record import FIT_FILE, Fit
from study.simulators.weights import Weights, adapter_digest
from training.sampling.model_router import ModelRouter
from training.trainer.grpo import Learner
from training.trainer.process_group import ProcessGroup

# Copies that exist only for the sampler, between one update and the next.
SCRATCH = ".sampling"
POOL = "pool"


def checkpoint_path(step: int) -> str:
    return f"checkpoints/step-{step:04}"


def snapshot_path(step: int) -> str:
    return f"{POOL}/step-{step:04}"


class Adapters:
    def __init__(
        self, folder: Path, base: Weights, models: ModelRouter, processes: ProcessGroup
    ) -> None:
        self.folder, self.base, self.models, self.processes = folder, base, models, processes
        self._written: list[Weights] = []

    def write(self, learner: Learner, path: str, fit: Fit | None = None) -> Weights:
        """Return the copy, with its path in the run's folder. A fitted start's `fit` goes too."""
        with self.processes.first_writes() as writes:
            if writes:
                # Left over if an earlier attempt was killed before it could record this step.
                shutil.rmtree(self.folder / path, ignore_errors=True)
                with new_folder(self.folder / path) as draft:
                    learner.backbone.save_adapter(
                        learner.adapter, draft, base=self.base.base, revision=self.base.revision
                    )
                    if fit:
                        (draft / FIT_FILE).write_text(fit.model_dump_json(), encoding="utf-8")
        sha256 = adapter_digest(self.folder / path)
        return self.base.model_copy(update={"adapter": path, "sha256": sha256})

    def in_use(self, weights: Weights) -> Weights:
        """Return a copy ready to sample from, and remember to free it."""
        if weights not in self._written:
            self._written.append(weights)
        return weights.located(self.folder)

    async def free_all_but(self, needed: Iterable[Weights]) -> None:
        """A name is a hash, so an adapter that didn't move keeps its name and its first copy."""
        names = {weights.name for weights in needed}
        spent = [weights for weights in self._written if weights.name not in names]
        self._written = [weights for weights in self._written if weights.name in names]
        with self.processes.first_writes() as deletes:
            for weights in {weights.name: weights for weights in spent}.values():
                await self.models.unload(weights)
            for weights in spent if deletes else ():
                if weights.adapter and weights.adapter.startswith((SCRATCH, POOL)):
                    shutil.rmtree(self.folder / weights.adapter, ignore_errors=True)

    def tidy(self, pool: Iterable[Weights]) -> None:
        """Delete all that a finished run doesn't keep, whichever attempt left it."""
        shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)
        kept = {self.folder / str(weights.adapter) for weights in pool}
        drafts = self.folder.glob("*/.step-*.partial")
        for path in {*self.folder.glob(f"{POOL}/step-*"), *drafts} - kept:
            shutil.rmtree(path, ignore_errors=True)
