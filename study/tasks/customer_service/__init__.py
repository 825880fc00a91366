"""The agent serves a customer with tools, and is scored on the database that it leaves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest

from study.common.errors import UserError
from study.common.files import derive_seed
from study.dialogue.controls import ControlAgents
from study.dialogue.episode import AGENT, Event, StopReason
from study.dialogue.task import Difference, Limits, Measure, Scenario, Solution, Split, Task
from study.dialogue.tools import Records, Tables, Tool
from study.tasks.customer_service import controls, scoring
from study.tasks.customer_service.domains import (
    DATABASE,
    DOWNLOADED,
    POLICY,
    SHOP,
    SOURCES,
    Case,
    Domain,
    find_case,
)

SCENARIOS_A_DOMAIN = 15

GREETING = "Hello, you're through to customer service. How can I help you today?"

DONE, TRANSFERRED, OUT_OF_SCOPE = STOP_MARKERS = (
    "###STOP###",
    "###TRANSFER###",
    "###OUT-OF-SCOPE###",
)

AGENT_PROMPT = """\
You work in customer service, and are in a text chat with a customer. Help them as far as the \
policy below allows, and no further.

On each turn, either call tools or write to the customer. They see neither your calls, nor the \
results, nor any words that you send with a call. Look facts up and never guess them. Keep your \
messages short and plain.

{policy}"""

CUSTOMER_PROMPT = f"""\
You are a customer in a text chat with a company's customer service. The card below is all that \
you know. Write only your own next message: short, in your own words, and without Markdown.

Give a detail when you are asked for it, not everything at once. Copy ids exactly. Never make up \
a fact that is not on the card: say that you don't know it.

End the chat by writing one of these markers:
- {DONE} once everything on the card is settled. If you have just agreed to something, wait \
until the agent says that it is done.
- {TRANSFERRED} once the agent has handed you over to someone else.
- {OUT_OF_SCOPE} if the card gives you no way to go on.

## Your card

{{brief}}"""


class CustomerService(Task):
    name = "customer-service"
    limits = Limits(min_user_messages=2, max_message_characters=2000)
    greeting = GREETING
    stop_markers = STOP_MARKERS
    takes_new_scenarios = False
    card_note = "All these details are fictional. Use them, and never your own."
    scores_abandoned_chats = True
    measures: Mapping[str, Measure] = {
        "success": Measure("Task success", 0.0, 1.0, binary=True),
        "credit": Measure("Graded credit", 0.0, 1.0),
        "success_retail": Measure(
            "Task success, retail", 0.0, 1.0, True, scenario_prefixes=("retail-", "shop-")
        ),
        "success_airline": Measure(
            "Task success, airline", 0.0, 1.0, True, scenario_prefixes=("airline-",)
        ),
    }

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        domains = _downloaded() or [SHOP.load()]
        return _mixed([domain.splits[split] for domain in domains])

    def scenarios_for_people(self) -> Sequence[Scenario]:
        drawn = _mixed([_draw(domain) for domain in _downloaded()])
        return drawn or self.scenarios("test")

    def prompt(self, role: str, scenario: Scenario) -> str:
        if role == AGENT:
            return AGENT_PROMPT.format(policy=find_case(scenario.id).domain.policy)
        return CUSTOMER_PROMPT.format(brief=scenario.brief)

    def tools(self, scenario: Scenario) -> Sequence[Tool]:
        return find_case(scenario.id).domain.toolset.tools

    def tables(self, scenario: Scenario) -> Tables:
        return find_case(scenario.id).domain.tables

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        case, success, credit = find_case(scenario.id), 0.0, 0.0
        if not reason.is_policy_failure:
            records = self.records(scenario, events)
            success = float(scoring.succeeded(case, records, events))
            credit = scoring.credit(case, records)
        return {
            "success": success,
            "credit": credit,
            f"success_{case.domain.toolset.name}": success,
        }

    def solution(self, scenario: Scenario) -> Solution:
        case = find_case(scenario.id)
        facts = "; ".join(case.criteria.communicate_info or [])
        closing = "That is all that I can do for you today."
        return Solution(
            case.reference_calls, f"To confirm: {facts}. {closing}" if facts else closing
        )

    def control_agents(self, scenario: Scenario) -> ControlAgents:
        return controls.control_agents(scenario, self.solution(scenario))

    def known_scenarios(self) -> dict[str, Scenario]:
        known: dict[str, Scenario] = {}
        for source in SOURCES.values():
            # A damaged corpus must not stop a study that does not use it.
            with suppress(UserError):
                known |= {name: case.scenario for name, case in source.load().cases.items()}
        return known

    def panel_scenarios(self) -> Sequence[Scenario]:
        return self.scenarios_for_people()

    def fingerprinted_scenarios(self) -> Sequence[Scenario]:
        return [SHOP.load().splits["test"][0].scenario]

    def grounds(self, scenario: Scenario) -> object:
        case = find_case(scenario.id)
        files = {name: case.domain.sha256[name] for name in (DATABASE, POLICY)}
        return {"files": files, "criteria": case.criteria.model_dump()}

    def differences(self, scenario: Scenario, events: Sequence[Event]) -> list[Difference]:
        return scoring.shortfalls(find_case(scenario.id), self.records(scenario, events), events)


def _downloaded() -> list[Domain]:
    return [source.load() for source in DOWNLOADED if source.is_present]


def _mixed(domains: Sequence[Sequence[Case]]) -> list[Scenario]:
    """The domains take turns, so that a panel or a selection that plays only a few meets both."""
    return [case.scenario for turn in zip_longest(*domains) for case in turn if case]


def _draw(domain: Domain) -> list[Case]:
    """Scenarios that doing nothing would pass only make up the number."""

    def rank(case: Case) -> tuple[bool, int]:
        passes_idle = scoring.succeeded(case, Records(domain.tables), [])
        return passes_idle, derive_seed("people", case.scenario.id)

    return sorted(domain.splits["test"], key=rank)[:SCENARIOS_A_DOMAIN]
