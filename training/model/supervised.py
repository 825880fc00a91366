"""Supervised training on recorded dialogues."""

from collections.abc import Iterable, Sequence

import torch

from study.common.errors import UserError
from study.common.progress import Progress
from study.dialogue.episode import Called, Decided, Event, Said, Unanswered
from study.dialogue.game import MALFORMED, Game, count_calls
from study.dialogue.loop import tools_for, view, with_user_text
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
        # No model writes the greeting.
        is_greeting = task.greeting and index == 0
        if event.role not in roles or is_greeting or isinstance(event, Unanswered):
            continue
        messages = view(task, scenario, events[:index], event.role)
        tools = tools_for(task, scenario, event.role)
        if isinstance(task, Game):
            is_forced = task.forced_move(scenario, events[:index], event.role) is not None
            if not (is_forced or count_calls([event], MALFORMED)):
                turns.append(Turn(tokens.prompt(messages), tokens.reply(task.written(event))))
        elif isinstance(event, Said | Called):
            calls = event.calls if isinstance(event, Called) else ()
            reply = tokens.reply(event.text, calls, tools)
            turns.append(Turn(tokens.prompt(messages, tools), reply))
        elif isinstance(event, Decided) and task.decision:
            nearest = task.decision.nearest(event.value)
            asked = with_user_text(messages, task.decision.prompt)
            turns.append(Turn(tokens.prompt(asked), tokens.reply(nearest)))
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
