"""Runs many programs on one base model, batched across requests and adapters."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast
from weakref import WeakValueDictionary

import torch

from study.dialogue.episode import StopReason
from study.dialogue.model import ModelError
from training.model.backbone import Backbone
from training.model.hardware import dismiss_helper_threads
from training.sampling.draws import Draw, draw
from training.sampling.programs import Program, T
from training.sampling.runners import PackedRunner, PlainRunner, Request

MAX_RUNNING = 64
# Turns of the event loop in which callers may ask for more, even from tasks inside tasks.
_TURNS_TO_ASK = 8

# All torch work shares one thread, so that engines don't fight over the cores.
_torch_thread = ThreadPoolExecutor(1, thread_name_prefix="torch")
# Engines take steps strictly in turn, so that no batch depends on how long another's step took.
_turns: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


class ContextOverflow(ModelError):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, StopReason.CONTEXT_LIMIT)


async def on_torch_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_torch_thread, work)


class _Running(Request):
    def __init__(self, adapter: str, program: Program[Any], asked: list[int] | Draw) -> None:
        super().__init__(adapter, [])
        self.program = program
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.finished = False
        self.result: Any = None
        self.ask(asked)

    def ask(self, asked: list[int] | Draw) -> None:
        self.asked = asked
        self.wanted = asked.sequence if isinstance(asked, Draw) else asked

    def finish(self, result: object) -> None:
        self.finished, self.result = True, result


class Engine:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._runner = PackedRunner(backbone) if backbone.passes.packed else PlainRunner(backbone)
        self._requests: list[_Running] = []
        self._pump: asyncio.Task[None] | None = None

    async def run(self, adapter: str, program: Program[T]) -> T:
        try:
            request = _Running(adapter, program, next(program))
        except StopIteration as stop:
            # A choice of one option needs nothing from the model.
            return cast("T", stop.value)
        self._requests.append(request)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._drain())
        return cast("T", await request.future)

    def clear_caches(self) -> None:
        """Drop every cache, so that no later result depends on an earlier one."""
        self._runner.clear()

    async def unload(self, adapter: str) -> None:
        def work() -> None:
            self.backbone.drop_adapter(adapter)
            self.clear_caches()

        async with _turn():
            await on_torch_thread(work)

    async def _drain(self) -> None:
        turn = _turn()
        dismiss_helper_threads()
        await _let_callers_ask()
        while self._requests:
            async with turn:
                self._requests = [one for one in self._requests if not one.future.done()]
                running = self._requests[:MAX_RUNNING]
                await on_torch_thread(lambda: self._step(running))  # noqa: B023
                finished = [one for one in running if one.finished and not one.future.done()]
                for request in finished:
                    failed = isinstance(request.result, Exception)
                    settle = request.future.set_exception if failed else request.future.set_result
                    settle(request.result)
                if finished:
                    await _let_callers_ask()

    @torch.inference_mode()
    def _step(self, running: list[_Running]) -> None:
        limit = self.backbone.context
        for request in running:
            if len(request.wanted) > limit:
                request.finish(
                    ContextOverflow(f"This model's maximum context length is {limit} tokens.")
                )
        running = [request for request in running if not request.finished]
        try:
            if running:
                with self.backbone.lock:
                    self._answer(*self._runner.step(running))
            else:
                self._runner.keep_only([])
        except Exception as error:
            # The step may have left any cache half written.
            self._runner.clear()
            for request in running:
                request.finish(error)
        if all(request.finished for request in running):
            dismiss_helper_threads()

    def _answer(self, requests: list[Request], logits: torch.Tensor) -> None:
        ready = cast("list[_Running]", requests)
        drawn = draw(
            logits, {row: one.asked for row, one in enumerate(ready) if isinstance(one.asked, Draw)}
        )
        for row, request in enumerate(ready):
            answer = drawn[row] if row in drawn else logits[row]
            # One broken adapter must not fail the other requests in its batch.
            if isinstance(answer, Exception):
                request.finish(answer)
                continue
            try:
                request.ask(request.program.send(answer))
            except StopIteration as stop:
                request.finish(stop.value)
            except Exception as error:
                request.finish(error)


def _turn() -> asyncio.Lock:
    return _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock())


async def _let_callers_ask() -> None:
    # Callers ask for their next turn before the next step, so batches are reproducible.
    for _ in range(_TURNS_TO_ASK):
        await asyncio.sleep(0)
