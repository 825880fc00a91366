"""The processes that train one run together. Accelerate starts them and joins them up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

from training.model.hardware import uses_gpu

T = TypeVar("T")

# The others wait while the first makes a warm start.
PATIENCE = timedelta(days=1)


class ProcessGroup:
    def __init__(self) -> None:
        self._state = PartialState(cpu=not uses_gpu(), timeout=PATIENCE)
        self.size: int = self._state.num_processes
        self.is_first: bool = self._state.is_main_process

    def share(self, count: int) -> range:
        """Return the numbers below `count` that are this process's."""
        return range(self._state.process_index, count, self.size)

    def gather(self, own: Sequence[T]) -> list[T]:
        """Put every process's share back in order."""
        shares = gather_object([list(own)])
        count = sum(map(len, shares))
        return [shares[number % self.size][number // self.size] for number in range(count)]

    async def map(self, work: Callable[[int], Awaitable[T]], count: int) -> list[T]:
        return self.gather(await asyncio.gather(*map(work, self.share(count))))

    def sum(self, own: Tensor) -> Tensor:
        total: Tensor = reduce(own.to(self._state.device), "sum")
        return total

    @contextmanager
    def first_writes(self) -> Iterator[bool]:
        """Yield whether this process is the one that writes. All leave the block together."""
        self._state.wait_for_everyone()
        yield self.is_first
        self._state.wait_for_everyone()

    def close(self) -> None:
        self._state.destroy_process_group()
