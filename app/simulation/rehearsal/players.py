"""What a simulated participant says and answers. Each kind passes every check."""

import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from study.dialogue.episode import USER, Decided, Said
from study.dialogue.loop import simulated_turn
from study.dialogue.model import ChatMessage, ChatModel, Decoding, ModelError, Move, with_user_text
from study.dialogue.play import Prompted, within_context
from study.dialogue.task import Decide, Scenario, Task
from study.protocol.questions import Question
from study.protocol.resolved import ResolvedProtocol
from study.simulators.fitted_player import as_simulator
from study.simulators.weights import Weights

DECODING = Decoding(max_tokens=40)
USER_LINES = (
    "Fine, thanks.",
    "Tell me more.",
    "I'm not sure about that.",
    "Why should I?",
    "That sounds reasonable.",
    "Let me think about it.",
    "OK, go on.",
)


class ScriptedPlayer:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def read_card(self, card: str) -> None:
        """Canned lines are the same whatever the scenario."""

    async def say(self, chat: Sequence[Said], *, may_finish: bool) -> str | None:
        """Return None to leave the chat."""
        return None if may_finish else self.rng.choice(USER_LINES)

    async def answer(self, question: Question, chat: Sequence[Said]) -> str:
        if question.answer is not None:
            return str(question.answer)
        if question.is_free_text:
            return question.simulated_answers[0] if question.required else ""
        return await self.pick(question, question.simulated_answers, chat)

    async def decide(self, question: Question, chat: Sequence[Said]) -> str:
        return await self.answer(question, chat)

    async def pick(self, question: Question, options: Sequence[str], chat: Sequence[Said]) -> str:
        return self.rng.choice(options)


class ModelPlayer(ScriptedPlayer):
    """A simulator that plays the card on its page, or else one of the task's test personas."""

    def __init__(self, seed: int, task: Task, player: Prompted, weights: Weights) -> None:
        super().__init__(seed)
        self._task, self._simulator = task, as_simulator(player, weights, seed)
        self._has_left = False
        self._persona = self.rng.choice(task.scenarios("test"))

    def read_card(self, card: str) -> None:
        self._persona = Scenario(self._persona.id, card)

    async def say(self, chat: Sequence[Said], *, may_finish: bool) -> str | None:
        markers = self._task.stop_markers
        if self._has_left or (may_finish and not (markers or self._simulator.ends_chats)):
            return None
        messages = self._task.view(self._persona, chat, USER)
        speak = partial(self._simulator.speak, seed=self.rng.getrandbits(31))
        text, self._has_left = simulated_turn(self._task, await _written(speak, messages))
        if self._has_left and not text:
            return None
        return text[: self._task.limits.max_message_characters]

    async def decide(self, question: Question, chat: Sequence[Said]) -> str:
        assert self._task.decision
        return await self._choose(self._task.decision.prompt, self._task.decision.options, chat)

    async def pick(self, question: Question, options: Sequence[str], chat: Sequence[Said]) -> str:
        ends = question.widget.ends
        scale = f" {options[0]} is {ends[0]}; {options[-1]} is {ends[1]}." if ends else ""
        prompt = f"{question.prompt}{scale} Answer with one of: {', '.join(options)}."
        return await self._choose(prompt, options, chat)

    async def _choose(self, prompt: str, options: Sequence[str], chat: Sequence[Said]) -> str:
        asked = with_user_text(self._task.view(self._persona, chat, USER), prompt)
        choose = partial(self._simulator.choose, options=options, seed=self.rng.getrandbits(31))
        return (await within_context(choose, asked)).option


class KeywordPlayer(ScriptedPlayer):
    """Sends the text on its card, and then makes the final move: by script, or as a model would."""

    def __init__(self, seed: int, task: Task, player: Prompted | None) -> None:
        super().__init__(seed)
        self._task, self._player, self._card = task, player, ""

    def read_card(self, card: str) -> None:
        self._card = card

    async def say(self, chat: Sequence[Said], *, may_finish: bool) -> str | None:
        return None if may_finish else self._card

    async def decide(self, question: Question, chat: Sequence[Said]) -> str:
        task, scenario = self._task, Scenario("", self._card)
        assert task.decision
        moves = [task.scripted_move(scenario, chat, USER, solves=True)]
        if self._player:
            speak = partial(self._player.speak, seed=self.rng.getrandbits(31))
            moves.insert(0, Move(await _written(speak, task.view(scenario, chat, USER))))
        turn = Decide(USER, task.decision)
        made = (task.carry_out(scenario, chat, turn, move) for move in moves if move)
        return next(event.text for event in made if isinstance(event, Decided))


def player_for(seed: int, plan: ResolvedProtocol, model: ChatModel | None) -> ScriptedPlayer:
    player = Prompted(model, plan.rehearsal_decoding or DECODING) if model else None
    if (task := plan.task).move_keywords:
        return KeywordPlayer(seed, task, player)
    return ModelPlayer(seed, task, player, plan.rehearsal_model) if player else ScriptedPlayer(seed)


async def _written(
    speak: Callable[[Sequence[ChatMessage]], Awaitable[str]], messages: Sequence[ChatMessage]
) -> str:
    """A reply that is withheld is tried again as an empty one is, and stops no rehearsal."""
    try:
        return await within_context(speak, messages)
    except ModelError as error:
        if error.reason.is_withheld:
            return ""
        raise
