"""What people said in Persuasion for Good, cut short and sorted by what it does in a chat."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from study.dialogue.episode import Event, spoken
from study.tasks.persuasion.persuader_lines import Topic, sorted_by_topic

# A message keeps as many whole sentences as fit. Longer sentences than the agent's are dropped.
AGENT_WORDS, USER_WORDS = 24, 10

_pattern = partial(re.compile, flags=re.IGNORECASE)
_MONEY = _pattern(r"\$|\d ?cent|\.\d|dollar|\bcents?\b")
_AMOUNT = (
    r"(\$ ?\d?\.?\d+|\d?\.\d+|\d+(?= cents?| dollar)|(a|one|two)(?= dollar))( cents?| dollars?)?"
)
_LEAD = r"((yes|yeah|sure|ok|okay|alright|well|no|sorry|so|then)\W+)*"
_PLEDGE = _pattern(
    rf"{_LEAD}(?P<start>I( think I)?( will|'ll| can| could|( would|'d)( like to| be \w+ to)?)"
    rf" (donate|give|do|spare|contribute) ){_AMOUNT}(?P<end>( [a-z ]{{1,28}})?)[.!]*"
)
_REFUSAL = _pattern(
    rf"{_LEAD}(?P<rest>I( do| will| would| can| am|'m)?( not| won't|not|n't|'t)"
    r"( (want|wish|like|able|going|willing) to| be| interested in)?"
    r" (donat|give|afford)[a-z ]{0,30})[.!]*"
)
_ASK = _pattern(
    r"(.{0,30}\W)?(?!do you (donate|give))"
    r"((would|will|could|can|do|are) you (be |like |want |willing |interested |consider"
    r"|please|donate|give)|how much|please (consider|donate|give))"
    r"(?!.*\b(know|hear|learn|more|ever|match|future|usually|talk)\b).*"
)
# Where an ask has room for an amount, in place of "some" or of nothing.
_ROOM = _pattern(
    r"(?!.*how much)(?P<start>(would|will|could|can|are) you [a-z ]*\b(donat|giv)(e|ing))"
    r"( (some|any|part|a (small )?(portion|part|amount)))?(?P<end>( of your| to | today|\?).*)"
)
_NAMES_AMOUNT = _pattern(r"(?<!your )(?<!the )\$|\d ?cent|dollar|\ball\b")
_GIVING = _pattern(r"donat(e|ing|ion)|contribut|\bgiv(e|ing)\b|\bspare\b")
_CHARITY = _pattern(r"child|kids|charit|organi[sz]ation")
_WORK = _pattern(
    r"food|\bfeed|meals?\b|hunger|hungry|starv|nutri|water|health|medic|vaccin|educat|school"
    r"|shelter|cloth|suppl(y|ies)|relief|safe|disaster|disease|poverty|\bwars?\b|violen|dying|protect"
)
_THANKS = _pattern(
    r"^(?=.*(thank|appreciat))(?=.*(generous|generosity|donation|so much|will help))"
)
_PARTING = _pattern(r"have a (\w+ ){1,2}(day|night|evening|one)|nice (talking|chatting)")
_ACCEPTING = _pattern(r"^(i (\w+ )?understand|no (problem|worries)|that'?s (ok|okay|fine|alright))")
# The crowd workers spoke of their own pay and linked to pages, which no policy should.
_PAY = _pattern(r"(task |hit )?(payment|earnings?)( (from|for) (this|the) (task|hit))?")
_ASIDE = _pattern(r"URL|http|www|\.org|website|\blink|\bhits?\b|turk|research|\btask|deduct|[\\\"]")


@dataclass(frozen=True)
class Exchange:
    agent: str
    user: str


@dataclass(frozen=True)
class Phrases:
    # For each dialogue that has one: its greeting, and then its talk of the charity.
    openings: Sequence[Sequence[Exchange]]
    reasons: Sequence[Exchange]
    asks: Sequence[str]
    # Each of these has {} for an amount.
    suggestions: Sequence[str]
    pledges: Sequence[str]
    refusals: Sequence[str]
    thanks: Sequence[Exchange]
    acceptances: Sequence[Exchange]
    partings: Sequence[Exchange]
    questions: Mapping[Topic, Sequence[str]]


def is_reason(message: str) -> bool:
    """Whether it says what the charity does, or what the children lack."""
    return bool(_WORK.search(message))


def collect(dialogues: Iterable[Sequence[Event]]) -> Phrases:
    openings, persuaders, persuadees = [], [], []
    talk: list[Exchange] = []
    for events in dialogues:
        turns = [_sentences(message.text) for message in spoken(events)]
        persuaders += [sentence for turn in turns[::2] for sentence in turn]
        persuadees += [sentence for turn in turns[1::2] for sentence in turn]
        exchanges = [_exchange(*pair) for pair in zip(turns[::2], turns[1::2], strict=False)]
        talk += filter(None, exchanges)
        pitch = [one for one in exchanges[1:7] if one and _is_pitch(one.agent)]
        if pitch and exchanges[0]:
            openings.append([exchanges[0], *pitch])
    asks = [one for one in persuaders if _is_ask(one) and not is_reason(one)]
    asks = [one for one in asks if not (_NAMES_AMOUNT.search(one) or "{" in one or "}" in one)]
    roomy = filter(None, map(_ROOM.fullmatch, asks))
    pledges = filter(None, map(_PLEDGE.fullmatch, persuadees))
    refusals = filter(None, map(_REFUSAL.fullmatch, persuadees))

    def exchanges_with(pattern: re.Pattern[str], spare: str) -> list[Exchange]:
        return [one for one in talk if pattern.search(one.agent)] or [Exchange(spare, "Okay.")]

    # A handful of dialogues may lack any of these, and so each has a spare.
    reasons = [one for one in talk if _is_pitch(one.agent) and is_reason(one.agent)]
    return Phrases(
        openings,
        reasons=reasons or [Exchange("They bring food to children.", "Okay.")],
        asks=asks or ["Would you donate?"],
        suggestions=[f"{one['start']} {{}}{one['end']}" for one in roomy] or ["Would you give {}?"],
        pledges=[f"I{one['start'][1:]}{{}}{one['end']}." for one in pledges] or ["I will give {}."],
        refusals=[f"I{one['rest'][1:]}." for one in refusals] or ["I will not donate."],
        thanks=exchanges_with(_THANKS, "Thank you so much."),
        acceptances=exchanges_with(_ACCEPTING, "I understand."),
        partings=exchanges_with(_PARTING, "Have a good day."),
        questions=sorted_by_topic(persuadees),
    )


def _exchange(agent: Sequence[str], user: Sequence[str]) -> Exchange | None:
    """Asks and answers are left out, since they are put in by rule."""
    agent = [one for one in agent if not _is_ask(one)]
    user = [one for one in user if not (_MONEY.search(one) or _GIVING.search(one))]
    if not (agent and user):
        return None
    said = _clipped(agent, AGENT_WORDS)
    if _MONEY.search(said) and not is_reason(said):
        return None
    return Exchange(said, _clipped(user, USER_WORDS))


def _is_ask(sentence: str) -> bool:
    return bool(_ASK.fullmatch(sentence) and _GIVING.search(sentence))


def _is_pitch(message: str) -> bool:
    is_about_it = _CHARITY.search(message) and not _THANKS.search(message)
    return bool(is_about_it) and (is_reason(message) or not _GIVING.search(message))


def _sentences(text: str) -> list[str]:
    sentences = re.split(r"(?<=[.?!])\s+", _PAY.sub("bonus", " ".join(text.split())))
    kept = [one for one in sentences if len(one.split()) <= AGENT_WORDS and not _ASIDE.search(one)]
    return [one[0].upper() + one[1:] + ("." if one[-1].isalnum() else "") for one in kept]


def _clipped(sentences: Sequence[str], words: int) -> str:
    kept = sentences[0]
    for sentence in sentences[1:]:
        if len(f"{kept} {sentence}".split()) > words:
            break
        kept += f" {sentence}"
    return kept
