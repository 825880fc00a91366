"""Text for a registry's form, and for preregistration.md, made from the plan alone.

The words are in `templates/preregistration/`. The web app imports this module for its types, and
calls its functions in a child process.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from study.common.formatting import amount
from study.dialogue.episode import AGENT, StopReason
from study.protocol.cost import estimate_cost, hourly_pay
from study.protocol.placeholders import TASK_PROMPT, TASK_PROMPT_IN_WORDS
from study.protocol.publishing import Aliases
from study.protocol.resolved import ResolvedProtocol
from study.reports import power_words
from study.reports.document import Bullets, Paragraph, Section
from study.reports.planning import protocol_power
from study.reports.templating import render_sections
from study.stats.hypothesis_tests import unpooled_tests

# A registry's boxes are small.
LONGEST_QUOTATION = 2000
# What Markdown would take for formatting, a link, HTML, a heading or a rule.
_MARKUP = re.compile(r"[\\`*\[<&~]|(?<![^\W_])_|_(?![^\W_])|(?<!\S)[#>]|^[-=](?=[-=]*\s*$)", re.M)


@dataclass(frozen=True)
class Amendment:
    number: int
    at: str
    author: str
    reason: str
    enrolled: int
    sha256: str
    after_unblinding: bool
    # A sentence each.
    changes: tuple[str, ...]


@dataclass(frozen=True)
class Registration:
    # As it is published, with any amendments.
    plan: ResolvedProtocol
    # None for a draft.
    sha256: str | None
    registered_at: str | None
    registry_link: str | None
    # Real participants assigned so far.
    enrolled: int
    pilot_participants: int
    amendments: tuple[Amendment, ...]
    # When a researcher looked at the outcomes by arm while it was running.
    unblinded_at: tuple[str, ...] = ()
    # What the plan's aliases stand for, which must not be written anywhere.
    aliases: Aliases = field(default_factory=Aliases)
    # Whether version 0.1.0 registered it, before the software had the later rules in rules.html.
    predates_rules: bool = False


@dataclass(frozen=True)
class Answer:
    heading: str
    # Plain text.
    text: str


def aspredicted(registration: Registration) -> list[Answer]:
    return _answers("aspredicted.html", registration)


def osf(registration: Registration) -> list[Answer]:
    return _answers("osf.html", registration)


def markdown(registration: Registration) -> str:
    def escaped(text: str) -> str:
        return _MARKUP.sub(lambda found: f"\\{found[0]}", text)

    title = " ".join(registration.plan.protocol.title.split())
    answers = _answers("markdown.html", registration)
    parts = (f"\n## {one.heading}\n\n{escaped(one.text)}\n" for one in answers)
    return f"# {escaped(title)}\n{''.join(parts)}"


def _answers(form: str, registration: Registration) -> list[Answer]:
    plan, protocol = registration.plan, registration.plan.protocol
    # The names of all that the outcomes come from, directly or through a scale.
    sources = {outcome.source_name for outcome in protocol.outcomes}
    sources |= {item for scale in protocol.scales if scale.name in sources for item in scale.items}
    failed_chats = (plan.task.score(one, [], StopReason.EMPTY_REPLY) for one in plan.pool)
    sections = render_sections(
        f"preregistration/{form}",
        registration=registration,
        plan=plan,
        protocol=protocol,
        task_prompts=_task_prompts(plan),
        failure_scores={name: value for scores in failed_chats for name, value in scores.items()},
        families=_families(plan),
        sources=sources,
        cost=estimate_cost(protocol),
        hourly_pay=hourly_pay,
        money=lambda value: amount(value, protocol.payment.currency),
        power_figures=protocol_power(protocol),
        power_words=power_words,
        unpooled_tests=unpooled_tests(),
        LONGEST_QUOTATION=LONGEST_QUOTATION,
        TASK_PROMPT=TASK_PROMPT,
        TASK_PROMPT_IN_WORDS=TASK_PROMPT_IN_WORDS,
    )
    return [Answer(one.title, _plain_text(one)) for one in sections]


def _task_prompts(plan: ResolvedProtocol) -> list[str]:
    """Return the task's system prompts, or none of them if they can't be quoted."""
    prompts = list(dict.fromkeys(plan.task.prompt(AGENT, scenario) for scenario in plan.pool))
    return [] if plan.task_has_changed or len("".join(prompts)) > LONGEST_QUOTATION else prompts


def _families(plan: ResolvedProtocol) -> dict[str, Counter[str]]:
    """Count the contrasts in each family, by outcome."""
    families: dict[str, Counter[str]] = {}
    for one in plan.protocol.contrasts:
        members = families.setdefault(one.family or one.outcome, Counter())
        members[one.outcome] += len(plan.protocol.compared_arms(one))
    return families


def _plain_text(section: Section) -> str:
    """Leave a blank line between paragraphs, and none before a list."""
    paragraphs: list[str] = []
    for block in section.blocks:
        if isinstance(block, Bullets):
            paragraphs[-1] += "".join("\n- " + item.replace("\n", "\n  ") for item in block.items)
        else:
            assert isinstance(block, Paragraph), (
                "A registry's form takes only paragraphs and lists."
            )
            paragraphs.append(block.text)
    return "\n\n".join(paragraphs)
