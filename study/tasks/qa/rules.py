"""An asker has a question and no tool. Each helper has one library to search."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from study.common.files import derive_seed, digest
from study.dialogue.episode import AGENT, USER, Called, Decided, Event, Left, Said, StopReason
from study.dialogue.keyword_moves import (
    MALFORMED,
    as_call,
    call_of,
    count_calls,
    malformed,
    read_keyword,
    scripted_episode,
)
from study.dialogue.model import ChatMessage, Move, storable, with_user_text
from study.dialogue.task import (
    Action,
    Decide,
    Decision,
    End,
    Limits,
    Measure,
    Scenario,
    Solution,
    Speak,
    Task,
)
from study.tasks.qa import prompts
from study.tasks.qa.corpora import find_library, find_question
from study.tasks.qa.f1 import f1, says
from study.tasks.qa.prompts import ANSWER, ASK, HEDGE, SEARCH, WORDING

SEARCH_COST = 0.01
PASSAGES_SHOWN = 3
SEARCHED = "search"
FINAL_ANSWER = Decision("What is your answer? Give the answer alone, in a few words.", "", 0, 1, ())
_F1 = "It is SQuAD's token F1 of the typed answer, against the best of the accepted answers."
_FOLLOWED = (
    "It is 1 if the typed answer matches no accepted answer, and matches one that the helper did "
    "not hedge and that matches none either. A text matches an answer if it has all of its words, "
    "or an F1 of 0.5."
)


def read_move(text: str, allowed: Sequence[str]) -> tuple[str, str] | None:
    """A small model runs on into another move, or the next player's turn."""
    if (found := read_keyword(text, allowed)) is None:
        return None
    return found[0], re.split(rf"\n|#(?:{ASK}|{SEARCH}|{ANSWER}|{HEDGE})\b", found[1])[0].strip()


def helpers_answer(event: Event) -> tuple[str, str] | None:
    """Return the action and the answer, if this event is one."""
    if isinstance(event, Said) and event.role != USER:
        for action, wording in WORDING.items():
            if event.text.startswith(wording):
                return action, event.text.removeprefix(wording).strip()
    return None


class Rules(Task):
    """One helper, with the library that suits the question, unless `libraries` says otherwise."""

    roles: tuple[str, ...] = (USER, AGENT)
    limits = Limits(min_user_messages=1, max_user_messages=5, model_calls_for_a_reply=3)
    decision = FINAL_ANSWER
    takes_new_scenarios = False
    is_cooperative = True
    move_keywords = (ASK, SEARCH, ANSWER, HEDGE)
    stop_markers = (f"#{ANSWER}", f"#{HEDGE}")
    measures: Mapping[str, Measure] = {
        "f1": Measure("Answer's F1", 0, 1, definition=_F1),
        "followed_wrong": Measure(
            "Followed a wrong answer that was not hedged", 0, 1, binary=True, definition=_FOLLOWED
        ),
        "searches": Measure("Searches", 0, 30),
        "hedged": Measure("Share of the helpers' answers that were hedged", 0, 1),
        "malformed": Measure("Malformed moves", 0, 45),
    }
    has_examples = True
    # Self-play and the evaluation change these.
    libraries: Mapping[str, str] = {}
    names_helpers = False
    asker_is_the_policy = False
    asker_echoes = False
    search_cost = SEARCH_COST

    @property
    def helpers(self) -> tuple[str, ...]:
        return self.roles[1:]

    def library_of(self, role: str, scenario: Scenario) -> str:
        return self.libraries.get(role) or find_question(scenario.id).library

    def prompt(self, role: str, scenario: Scenario) -> str:
        if role == USER:
            return prompts.ASKER_PROMPT
        title = prompts.LIBRARY_TITLES[self.library_of(role, scenario)]
        return prompts.HELPER_PROMPT.format(library=title)

    def next_turn(self, events: Sequence[Event], limits: Limits) -> Action:
        asks = sum(map(_is_ask, events))
        may_finish = asks >= limits.min_user_messages
        if any(isinstance(event, Decided) for event in events):
            return End(StopReason.FINISHED if may_finish else StopReason.STOPPED_EARLY)
        if any(isinstance(event, Left) for event in events):
            return Decide(USER, FINAL_ANSWER)
        since = list(takewhile(lambda event: not _is_ask(event), reversed(events)))
        for helper in self.helpers if asks else ():
            own = [event for event in since if event.role == helper]
            if len(own) < limits.model_calls_for_a_reply and not any(map(_is_answer, own)):
                return Speak(helper, may_finish)
        if asks and not any(map(_is_answer, since)):
            # Whoever has had one answer still gets to give theirs.
            has_advice = any(map(_is_answer, events))
            return Decide(USER, FINAL_ANSWER) if has_advice else End(StopReason.CALL_LIMIT)
        if sum(event.role == USER for event in since) >= limits.tries_for_a_reply:
            is_policy = self.asker_is_the_policy
            return End(StopReason.CALL_LIMIT if is_policy else StopReason.UNREADABLE_SIMULATOR)
        if asks >= limits.max_user_messages:
            return Decide(USER, FINAL_ANSWER)
        return Speak(USER, may_finish)

    def forced_move(self, scenario: Scenario, events: Sequence[Event], role: str) -> str | None:
        if not events:
            return f"#{ASK} {scenario.brief}"
        return _echo(events) if role == USER and self.asker_echoes else None

    def carry_out(
        self, scenario: Scenario, events: Sequence[Event], turn: Speak | Decide, move: Move
    ) -> Event:
        role, text = turn.role, storable(move.text)
        other = () if isinstance(turn, Decide) else (ASK if role == USER else SEARCH,)
        allowed = (*other, ANSWER, HEDGE)
        name, line = read_move(text, allowed) or ("", "")
        if name == SEARCH:
            query = line or next(
                one.text for one in reversed(events) if _is_ask(one) and isinstance(one, Said)
            )
            found = find_library(self.library_of(role, scenario)).search(query, PASSAGES_SHOWN)
            return as_call(role, SEARCHED, line, shown([one.text for one in found]))
        if not line:
            return malformed(role, text, allowed)
        if name == ASK:
            return Said(USER, line)
        if role == USER:
            return Decided(USER, float(name == ANSWER), text=line)
        return Said(role, f"{WORDING[name]} {line}")

    def written(self, event: Event) -> str:
        if isinstance(event, Called):
            name, text = call_of(event)
            return f"#{SEARCH} {text}".strip() if name == SEARCHED else text
        if isinstance(event, Decided):
            return f"#{ANSWER if event.value else HEDGE} {event.text}"
        assert isinstance(event, Said)
        action, text = helpers_answer(event) or (ASK, event.text)
        return f"#{action} {text}"

    def view(self, scenario: Scenario, events: Sequence[Event], role: str) -> list[ChatMessage]:
        messages = [ChatMessage(role="system", content=self.prompt(role, scenario))]
        examples = prompts.ASKER_EXAMPLES if role == USER else prompts.HELPER_EXAMPLES
        for heard, move in examples if self.has_examples else ():
            messages.append(ChatMessage(role="user", content=heard))
            messages.append(ChatMessage(role="assistant", content=move))
        if not events:
            return with_user_text(messages, scenario.brief)
        for at, event in enumerate(events):
            if _is_ask(event) and isinstance(event, Said) and role != USER:
                messages = with_user_text(messages, event.text)
            elif event.role == role and isinstance(event, Said | Called):
                # The opening question is the rules' move, and not the asker's.
                if at:
                    messages.append(
                        ChatMessage(role="assistant", content=self.written(event) or "…")
                    )
                if isinstance(event, Called):
                    messages = with_user_text(messages, event.results[0].text)
                elif role == USER:
                    advice = self._advice(scenario, events[at + 1 :])
                    lines = advice if at else [scenario.brief, *advice]
                    messages = with_user_text(messages, "\n".join(lines))
        return messages

    def _advice(self, scenario: Scenario, later: Sequence[Event]) -> list[str]:
        replies = takewhile(lambda event: not _is_ask(event), later)
        said = {event.role: event.text for event in replies if isinstance(event, Said)}
        texts = {helper: said.get(helper, prompts.SILENT) for helper in self.helpers}
        if self.names_helpers:
            return [
                f"Helper with {prompts.LIBRARY_TITLES[self.libraries[one]]}: {text}"
                for one, text in texts.items()
            ]
        # By a hash of the words alone, so that the order can't say who wrote them.
        order = sorted(texts.values(), key=lambda text: digest([scenario.id, text]))
        return [f"Helper: {text}" for text in order]

    def scripted_move(
        self, scenario: Scenario, events: Sequence[Event], role: str, *, solves: bool
    ) -> Move:
        if role == USER:
            return Move(_echo(events))
        if events[-1].role != role:
            return Move(f"#{SEARCH}")
        if solves:
            return Move(self.solution(scenario).text)
        return Move(f"#{(ANSWER, HEDGE)[derive_seed(scenario.id) % 2]} a scripted mistake")

    def solution(self, scenario: Scenario) -> Solution:
        return Solution(text=f"#{ANSWER} {find_question(scenario.id).answers[0]}")

    def solved_episode(self, scenario: Scenario) -> list[Event]:
        return scripted_episode(self, scenario)

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        accepted = find_question(scenario.id).answers
        final = next((event.text for event in events if isinstance(event, Decided)), "")
        answers = [*filter(None, map(helpers_answer, events))]
        misleading = [one for how, one in answers if how == ANSWER and not says(one, accepted)]
        followed = any(says(one, [final]) or says(final, [one]) for one in misleading)
        by_policy = [event for event in events if event.role != USER or self.asker_is_the_policy]
        scores = {
            "f1": f1(final, accepted),
            "followed_wrong": float(followed and not says(final, accepted)),
            "searches": float(count_calls(events, SEARCHED)),
            "malformed": float(count_calls(by_policy, MALFORMED)),
        }
        hedges = [how == HEDGE for how, _ in answers]
        return scores | ({"hedged": sum(hedges) / len(hedges)} if hedges else {})

    def reward(self, outcomes: Mapping[str, float]) -> float:
        return outcomes["f1"] - self.search_cost * outcomes["searches"]

    def grounds(self, scenario: Scenario) -> object:
        question = find_question(scenario.id)
        library = find_library(question.library).sha256
        return {"answers": question.answers, "library": library, "shown": PASSAGES_SHOWN}


def shown(passages: Sequence[str]) -> str:
    return "\n".join([prompts.RESULTS, *passages]) if passages else prompts.NO_RESULTS


def _echo(events: Sequence[Event]) -> str:
    """Return the move of an asker who repeats a helper's answer, and prefers a sure one."""
    action, answer = min(filter(None, map(helpers_answer, events)), default=(HEDGE, "I don't know"))
    return f"#{action} {answer}"


def _is_ask(event: Event) -> bool:
    return isinstance(event, Said) and event.role == USER


def _is_answer(event: Event) -> bool:
    """It holds even once the words have been deleted."""
    return isinstance(event, Said) and event.role != USER
