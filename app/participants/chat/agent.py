"""Gets the agent's next move, from its model or a rehearsal's script, as the event to record."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anyio.to_thread import run_sync

from app.jobs.processes import LocalServer
from app.participants.chat.live import LiveReply, paced
from app.participants.chat.queries import Chat
from app.studies.readiness import reachable
from app.studies.spending import Account
from study.common.files import derive_seed, digest
from study.dialogue.client import Connections, OnRetry, OnText, Reply
from study.dialogue.episode import AGENT, Event, Said, spoken
from study.dialogue.loop import no_reply, tools_for
from study.dialogue.model import REASONING_TAG, ChatMessage, ModelError, Move, in_conversation
from study.dialogue.task import AGENTS_TURN, Scenario, Task
from study.dialogue.tools import ToolSpec
from study.dialogue.usage import Meter, Usage, metered

logger = logging.getLogger(__name__)
T = TypeVar("T")

AGENT_LINES = (
    "Hello, and thanks for joining. This is a scripted line. How is your day going?",
    "Good to know. Is there anything you would like to ask me?",
    "That is a fair point, and I am glad you raised it.",
    "I see. Could you tell me a little more about that?",
    "Thank you. Take whatever time you need to think it over.",
    "That is all from me, unless you have more to say.",
)


class Agent:
    def __init__(self, connections: Connections, local: LocalServer, meter: Meter[Account]) -> None:
        self._connections, self._local, self._meter = connections, local, meter
        self._loaded: set[tuple[str, str, bool]] = set()
        # The arms, by study, whose reasoning has been seen with no opening tag.
        self._half_tagging: set[tuple[int, str]] = set()

    async def move(
        self, live: LiveReply, on_retry: OnRetry, on_recovery: Callable[[], object]
    ) -> tuple[Event, dict[str, Any]]:
        """Return the event, and what was measured of it."""
        chat, plan, task = live.chat, live.chat.plan, live.chat.plan.task
        signals: dict[str, Any] = {}
        made: list[Event] = []

        def count(usage: Usage) -> None:
            # The database hears of it later, with other replies', so that a turn costs no more.
            self._meter.add(Account(chat.study_id, "chats", AGENT, chat.arm.name), usage)
            for name in ("prompt_tokens", "reply_tokens"):
                signals[name] = signals.get(name, 0) + getattr(usage, name)
            if usage.estimated:
                signals["tokens_estimated"] = True

        async def carry_out(move: Move) -> Event:
            scenario = plan.scenario(chat.scenario)
            return await run_sync(task.carry_out, scenario, chat.events, AGENTS_TURN, move)

        async def write(on_text: OnText) -> Reply:
            def heard(text: str) -> None:
                live.heard_at = time.monotonic()
                if text and live.stored_failure:
                    on_recovery()
                # A keyword move is not shown as it was written, and may not be shown at all.
                if not task.move_keywords:
                    on_text(text)

            # A hash of their secret can't be undone, or joined to anything that a provider sees.
            with in_conversation(digest(["conversation", chat.token])[:32]), metered(count):
                reply = await self._ask(chat, heard, on_retry)
            live.heard_at = None
            signals["model_seconds"] = round(time.monotonic() - live.began_at, 3)
            # A hosted alias can move to another model in mid-study. Only this would show it.
            signals.update(model=reply.model, finish_reason=reply.finish_reason)
            if task.move_keywords:
                made.append(await carry_out(reply.move))
                reply = Reply(made[0].text if isinstance(made[0], Said) else "")
                on_text(reply.text)
            return reply

        event: Event
        try:
            if plan.protocol.pace.is_set and not chat.script_seed:
                reply = await paced(write, live.show, plan.protocol.pace, chat.asked_at)
            else:
                reply = await write(live.show)
            event = made[0] if made else Said(AGENT, reply.text)
            if reply.calls:
                event = await carry_out(reply.move)
        except ModelError as error:
            logger.warning("A model gave no reply.", extra={"cause": error.reason})
            event = no_reply(task, chat.events, AGENT, error)
        signals["seconds"] = round(time.monotonic() - chat.asked_at, 3)
        if live.first_token_at:
            signals["first_token_seconds"] = round(live.first_token_at - chat.asked_at, 3)
        return event, signals

    async def _ask(self, chat: Chat, on_text: OnText, on_retry: OnRetry) -> Reply:
        plan, arm = chat.plan, chat.arm
        if seed := chat.script_seed:
            scenario = plan.scenario(chat.scenario)
            move = await self._with_data(
                chat, lambda: scripted_move(plan.task, scenario, chat.events, seed)
            )
            await stream_words(move.text, on_text)
            return Reply(move.text, calls=move.calls)
        messages, tools = await self._with_data(chat, lambda: _prompt(chat))
        arm = await run_sync(reachable, arm, self._local) if arm.function else arm
        local_url = None if arm.endpoint else await run_sync(self._local.url)
        endpoint, who = arm.address(chat.checkpoint, local_url), (chat.study_id, arm.name)
        if who in self._half_tagging:
            endpoint = endpoint.model_copy(update={"starts_in_reasoning": True})
        reply = await self._connections.model(endpoint).reply(
            messages, arm.decoding, tools=tools, on_text=on_text, on_retry=on_retry
        )
        # A participant who has the model repeat the tag must not change the arm for everyone.
        if reply.is_half_tagged and not (endpoint.starts_in_reasoning or _has_a_tag(messages)):
            self._half_tagging.add(who)
            logger.warning(
                "An arm's reasoning had no opening tag, so it may have been shown as it came. That "
                "arm's replies are now held back. Turn on its `starts_in_reasoning`."
            )
        return reply

    async def _with_data(self, chat: Chat, work: Callable[[], T]) -> T:
        """The first time, it leaves the event loop, since a task may have to read its files."""
        data = chat.plan.protocol.task, chat.scenario, bool(chat.script_seed)
        result = work() if data in self._loaded else await run_sync(work)
        self._loaded.add(data)
        return result


def _has_a_tag(messages: Sequence[ChatMessage]) -> bool:
    return any(REASONING_TAG.search(one["content"]) for one in messages if one["role"] == "user")


def _prompt(chat: Chat) -> tuple[list[ChatMessage], list[ToolSpec]]:
    plan = chat.plan
    messages = plan.agent_view(chat.arm.name, chat.scenario, chat.events)
    return messages, tools_for(plan.task, plan.scenario(chat.scenario), AGENT)


def scripted_move(task: Task, scenario: Scenario, events: Sequence[Event], seed: str) -> Move:
    """In half of the chats, whatever the arm, the first answer carries out the task's solution."""
    solves = not derive_seed(seed, "solves") % 2
    line = AGENT_LINES[sum(one.role == AGENT for one in spoken(events)) % len(AGENT_LINES)]
    return task.scripted_move(scenario, events, AGENT, solves=solves) or Move(line)


async def stream_words(text: str, on_text: OnText) -> None:
    words = text.split()
    for count in (*range(1, len(words), 5), len(words)):
        on_text(" ".join(words[:count]))
        await asyncio.sleep(0)
