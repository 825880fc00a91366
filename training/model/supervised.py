"""Supervised training on recorded dialogues."""

from collections.abc import Iterable, Sequence

import torch

from study.common.errors import UserError
from study.common.progress import Progress
from study.dialogue.episode import Called, Decided, Event, Unanswered
from study.dialogue.loop import tools_for
from study.dialogue.model import with_user_text
from study.dialogue.task import Scenario, Task
from training.model.backbone import Backbone
from training.model.logprobs import completion_logprobs, micro_batches
from training.model.tokens import ChatTokens, Turn

LOWER_THE_RATE = "Lower the learning rate, and train into a new folder."


def demonstrations(
    tokens: ChatTokens,
    task: Task,
    scenario: Scenario,
    events: Sequence[Event],
    roles: Sequence[str],
) -> list[Turn]:
    """Return each of the roles' turns, with the prompt that the turn loop would give it."""
    turns = []
    for index, event in enumerate(events):
        before, role = events[:index], event.role
        is_mistake = isinstance(event, Called) and event.results[0].error
        if role not in roles or is_mistake or isinstance(event, Unanswered):
            continue
        if task.forced_move(scenario, before, role) is not None:
            continue
        messages, tools = task.view(scenario, before, role), tools_for(task, scenario, role)
        if isinstance(event, Decided) and task.amount:
            asked = with_user_text(messages, task.amount.prompt)
            turns.append(Turn(tokens.prompt(asked), tokens.reply(task.amount.nearest(event.value))))
        elif (text := task.written(event)) is not None:
            calls = event.calls if tools and isinstance(event, Called) else ()
            turns.append(Turn(tokens.prompt(messages, tools), tokens.reply(text, calls, tools)))
    return turns


def supervise(
    backbone: Backbone,
    adapter: str,
    weights: Iterable[torch.nn.Parameter],
    batches: Sequence[Sequence[Turn]],
    *,
    learning_rate: float,
    label: str,
    progress: Progress,
    tokens_a_pass: int = 768,
) -> list[float]:
    """Take one step on each batch, and return the losses in nats a token."""
    if not batches:
        return []
    weights = list(weights)
    optimiser = torch.optim.AdamW(weights, learning_rate, betas=(0.9, 0.98), weight_decay=0)
    steps = len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (0.05 * steps + 1), 1 - step / steps)
    )
    losses = []
    for step, turns in enumerate(batches):
        progress(label, step, steps)
        count = sum(len(turn.completion) for turn in turns)
        total = 0.0
        for indices in micro_batches(turns, tokens_a_pass):
            loss = (
                -completion_logprobs(backbone, adapter, [turns[i] for i in indices]).sum() / count
            )
            loss.backward()
            total += loss.item()
        take_step(optimiser, weights)
        schedule.step()
        losses.append(total)
    progress(label, steps, steps)
    return losses


def take_step(optimiser: torch.optim.Optimizer, weights: Sequence[torch.nn.Parameter]) -> None:
    if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
        raise UserError(f"The gradient is not finite. {LOWER_THE_RATE}")
    optimiser.step()
    optimiser.zero_grad()
