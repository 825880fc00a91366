"""How a fitted simulator takes a turn. Fitting teaches it with these very prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from study.common.files import derive_seed
from study.dialogue.endpoint import Endpoint
from study.dialogue.loop import LEAVES
from study.dialogue.model import ChatMessage, Choice, with_user_text
from study.dialogue.play import Prompted
from study.simulators.fit_record import EFFORT, EFFORTS, MOOD, MOODS, State, written
from study.simulators.players import with_instruction
from study.simulators.weights import Weights

# A choice is drawn at temperature 1, so a chat's length doesn't depend on the decoding.
REPLY, FINISH, LEAVE = STEPS = ("Reply", "Finish", "Leave")
# They are short because every turn of every dialogue pays for them.
STEP_CUE, STATE_CUE = "(Sent {count}. Next?)", "(State?)"
# For a model that was not fitted, and so has not learnt what the first cue means.
STEP_RULE = (
    "When asked what is next, answer Reply to go on, Finish to send a last message, or Leave."
)
# A short fit doesn't teach a small model what "neutral, low" asks for. It knows these words.
TONES = dict(zip(MOODS, ("an unhappy", "a plain", "a warm, glad"), strict=True))
LENGTHS = dict(
    zip(
        EFFORTS,
        ("in just a few words", "in one sentence", "at length, in several sentences"),
        strict=True,
    )
)
TURN_STATES = tuple({MOOD: mood, EFFORT: effort} for mood, effort in product(MOODS, EFFORTS))


def with_control(messages: Sequence[ChatMessage], given: Mapping[str, str]) -> list[ChatMessage]:
    return with_instruction(messages, f"({written(given)})") if given else list(messages)


def state_label(state: Mapping[str, str]) -> str:
    return f"{state[MOOD]}, {state[EFFORT]}"


def in_state(messages: Sequence[ChatMessage], state: Mapping[str, str]) -> list[ChatMessage]:
    """Ask for a reply in the state's mood and effort, if it has both."""
    tone, length = TONES.get(state.get(MOOD, "")), LENGTHS.get(state.get(EFFORT, ""))
    if tone is None or length is None:
        return list(messages)
    return with_user_text(messages, f"(Reply in {tone} tone, {length}.)")


def asked_for_step(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    # A small model can't count its own turns, and when people leave depends much on that.
    count = sum(message["role"] == "assistant" for message in messages)
    return with_user_text(messages, STEP_CUE.format(count=count))


def has_spoken(messages: Sequence[ChatMessage]) -> bool:
    return any(message["role"] == "assistant" for message in messages)


@dataclass(frozen=True)
class Fitted(Prompted):
    """Chooses whether to go on, then its state if it has one for each turn, and then its words."""

    # Whatever the condition makes of a simulator: a persona, or a list of replies.
    inner: Prompted
    given: State
    turn_states: Sequence[State] = ()
    prompt: str | None = None

    @property
    def ends_chats(self) -> bool:
        return True

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        step = REPLY
        # Whoever left without a word is in no transcript.
        if has_spoken(messages):
            asked = asked_for_step(messages)
            step = (await self.choose(asked, STEPS, derive_seed(seed, "step"))).option
        if step == LEAVE:
            return LEAVES
        state = self.given
        if self.turn_states:
            states = {state_label(one): one for one in self.turn_states}
            asked = with_user_text(messages, STATE_CUE)
            choice = await self.choose(asked, list(states), derive_seed(seed, "state"))
            state = states[choice.option]
        text = await self.inner.speak(self._prompted(in_state(messages, state)), seed)
        return text + LEAVES if step == FINISH else text

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await self.inner.choose(self._prompted(messages), options, seed)

    def _prompted(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        system = ChatMessage(role="system", content=self.prompt or messages[0]["content"])
        return with_control([system, *messages[1:]], self.given)


def as_simulator(player: Prompted, source: Weights | Endpoint, seed: int) -> Prompted:
    """Return the player for one episode. Only a fitted simulator's differs from the one given."""
    if not isinstance(source, Weights) or (fit := source.fit) is None:
        return player
    states = TURN_STATES if fit.control == "dynamic" else ()
    allowed = [state for state in states if fit.steer.items() <= state.items()]
    given = fit.draw(derive_seed(seed, "control"))
    return Fitted(player.model, player.decoding, player, given, allowed, fit.prompt)
