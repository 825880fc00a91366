"""A run's metrics as TensorBoard event files."""

import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from training.trainer.run_state import RunState
from training.trainer.step_log import checkpoint_metrics

EVENTS_FOLDER = "tensorboard"


class Events:
    """Starts again from the run's state, so a resumed run has each step once."""

    def __init__(self) -> None:
        self._writer: SummaryWriter | None = None
        self._steps_written = 0

    def __call__(self, state: RunState) -> None:
        lines = state.metrics[self._steps_written :]
        if self._writer is None:
            shutil.rmtree(state.folder / EVENTS_FOLDER, ignore_errors=True)
            self._writer = SummaryWriter(state.folder / EVENTS_FOLDER)
            lines = [{"step": 0, **checkpoint_metrics(state.manifest.checkpoints[0])}, *lines]
        for line in lines:
            for name, value in _scalars(line):
                self._writer.add_scalar(name, value, line["step"])
        self._steps_written = len(state.metrics)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _scalars(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{key}/")
        elif value is not None and key != "step":
            yield f"{prefix}{key}", float(value)
