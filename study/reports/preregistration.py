"""Text for a registry's form, and for preregistration.md, made from the plan alone.

The web app imports this module for its types, and calls its functions in a child process.
"""

import re
from dataclasses import dataclass, field

from study.common.formatting import bullets, counted, paragraphs
from study.protocol.publishing import Aliases
from study.protocol.resolved import ResolvedProtocol
from study.reports import analysis_words as analysis
from study.reports import design_words as design
from study.reports import measure_words as measures

# What Markdown would take for formatting, a link, HTML, a heading or a rule.
_MARKUP = re.compile(r"[\\`*\[<&~]|(?<![^\W_])_|_(?![^\W_])|(?<!\S)[#>]|^[-=](?=[-=]*\s*$)", re.M)
LATER_RULES = (
    "The study was registered with sim2human 0.1.0. These rules came with a later version, and "
    "were not registered: the data lock, the randomisation test and the limits on imputing in "
    "small arms, leaving out those whom Prolific does not know, and how a chat is scored when its "
    "context fills or a reply is withheld."
)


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
    # Whether version 0.1.0 registered it, before the software had the rules in LATER_RULES.
    predates_rules: bool = False


@dataclass(frozen=True)
class Answer:
    heading: str
    # Plain text.
    text: str


def aspredicted(registration: Registration) -> list[Answer]:
    """Answer AsPredicted's eight questions in their order, and then give the title."""
    plan = registration.plan
    answers = {
        "1. Data collected so far": _existing_data(registration),
        "2. Hypotheses": design.hypotheses(plan),
        "3. Outcomes and how they are measured": paragraphs(
            measures.outcomes(plan),
            measures.scales(plan) if plan.protocol.scales else "",
            measures.ratings(plan),
        ),
        "4. Arms and assignment": paragraphs(
            design.overview(plan),
            design.arms(plan),
            design.scenarios(plan),
            design.randomisation(plan),
        ),
        "5. Planned tests": paragraphs(analysis.tests(plan), analysis.inference(plan)),
        "6. Exclusions, outliers and missing data": paragraphs(
            analysis.exclusions(plan), analysis.missing_data(plan)
        ),
        "7. Sample size and when to stop": paragraphs(
            design.sample_size(plan), design.stopping_rule(plan), analysis.power(plan)
        ),
        "8. Anything else": paragraphs(
            design.recruitment(plan),
            design.procedure(plan),
            f"{design.participant_blinding(plan)} {design.researcher_blinding()}",
            design.panel(plan),
            analysis.other_analyses(plan),
            measures.other_questions(plan),
            _lock(registration),
            *map(_amendment, registration.amendments),
        ),
        "Title": plan.protocol.title,
    }
    return [Answer(*answer) for answer in answers.items()]


def osf(registration: Registration) -> list[Answer]:
    """Answer the OSF Preregistration template's sections in their order."""
    record = paragraphs(_lock(registration), *map(_amendment, registration.amendments))
    return [
        Answer("Title", registration.plan.protocol.title),
        *_sections(registration),
        Answer("Further context", record),
    ]


def markdown(registration: Registration) -> str:
    amendments = paragraphs(*map(_amendment, registration.amendments))
    sections = [
        Answer("Registration", _lock(registration)),
        *_sections(registration),
        Answer("Amendments", amendments or "There are none."),
    ]
    title = _escaped(" ".join(registration.plan.protocol.title.split()))
    body = (f"## {one.heading}\n\n{_escaped(one.text)}" for one in sections)
    return paragraphs(f"# {title}", *body) + "\n"


def _sections(registration: Registration) -> list[Answer]:
    plan = registration.plan
    answers = {
        "Hypotheses": design.hypotheses(plan),
        "Foreknowledge: data collected so far": _existing_data(registration),
        "Kind of study": design.overview(plan),
        "Causal interpretation": (
            "Arms are randomised, so a contrast estimates the effect of meeting one agent in place "
            "of another. It speaks of these agents, and not of the methods that made them."
        ),
        "Blinding to the arms": design.participant_blinding(plan),
        "Blinding of the researchers": design.researcher_blinding(),
        "Design": paragraphs(design.procedure(plan), design.scenarios(plan)),
        "Randomisation": design.randomisation(plan),
        "Data collection: recruitment and payment": design.recruitment(plan),
        "Sample size": design.sample_size(plan),
        "Sample size: power": analysis.power(plan),
        "When to stop": design.stopping_rule(plan),
        "What is manipulated": design.arms(plan),
        "What is measured": paragraphs(measures.outcomes(plan), measures.other_questions(plan)),
        "Indices: combined measures": paragraphs(measures.scales(plan), measures.ratings(plan)),
        "Statistical tests": analysis.tests(plan),
        "Transformations and coding": measures.coding(plan),
        "Criteria for inference": analysis.inference(plan),
        "Inclusion and exclusion": analysis.exclusions(plan),
        "Missing data": analysis.missing_data(plan),
        "Other analyses": paragraphs(design.panel(plan), analysis.other_analyses(plan)),
    }
    return [Answer(*answer) for answer in answers.items()]


def _existing_data(registration: Registration) -> str:
    text = "No participant has been assigned in this study yet."
    if enrolled := registration.enrolled:
        text = (
            f"At the time of writing, this study has assigned {counted(enrolled, 'participant')}."
        )
    if registration.unblinded_at:
        text += f" It was unblinded while running, first on {registration.unblinded_at[0]}."
    if any(amendment.after_unblinding for amendment in registration.amendments):
        text += " The study was unblinded, and the protocol was amended afterwards."
    if piloted := registration.pilot_participants:
        text += (
            f" Piloting involved {counted(piloted, 'participant')}, whose data are open to the "
            "researchers and are no part of this study's analysis."
        )
    return text


def _lock(registration: Registration) -> str:
    sha256, amendments = registration.sha256, registration.amendments
    if sha256 is None:
        return (
            "This is a draft. The protocol is not locked, so it has no hash and may still change."
        )
    when = f" on {registration.registered_at}" if registration.registered_at else ""
    text = f"The protocol was locked in sim2human{when}"
    if not amendments:
        text += f", with the SHA-256 {sha256}."
    else:
        # Once amended, the hash given may be the present one and not the first.
        first = all(sha256 != amendment.sha256 for amendment in amendments)
        text += f", with the SHA-256 {sha256}." if first else "."
        text += (
            f" This text describes it after {counted(len(amendments), 'amendment')}, when its "
            f"SHA-256 is {amendments[-1].sha256}."
        )
    text += (
        " The hash covers the protocol, the prompts, the decoding, each arm's weights or reported "
        "model name, the panel, and the hash of the randomisation seed."
    )
    if registration.predates_rules:
        text += f" {LATER_RULES}"
    if registration.registry_link:
        return f"{text} The researchers give its registry entry as {registration.registry_link}"
    return f"{text} It is locked locally: no registry entry has been recorded."


def _amendment(amendment: Amendment) -> str:
    lead = (
        f"Amendment {amendment.number}, by {amendment.author} on {amendment.at}, with "
        f"{counted(amendment.enrolled, 'participant')} enrolled"
        f"{', after unblinding' if amendment.after_unblinding else ''}. "
        f"SHA-256: {amendment.sha256}. Reason: “{amendment.reason}”"
    )
    return bullets(lead, amendment.changes) or lead


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"\\{found[0]}", text)
