"""Every page that a participant can see, made by the very code that serves them."""

from collections.abc import Iterator

from fastapi import Response
from markupsafe import Markup
from selectolax.lexbor import LexborHTMLParser

from app.errors import Refusal
from app.participants import entry, journey
from app.participants.chat.messages import PROBLEM
from app.recruiting.recruiters import RECRUITERS
from app.storage.tables import Assignment, Form, Participant, ProtocolVersion, Study
from app.studies.records.statuses import Exit
from app.web.pages import render
from app.web.participant.views import side_page, step_page
from study.dialogue.episode import AGENT, USER, Decided, Left, Said
from study.protocol.resolved import ResolvedProtocol

_EXITS = {
    Exit.COMPLETED: "Last page, for those who finish",
    Exit.STOPPED_EARLY: "Last page, after stopping the chat early",
    Exit.TECHNICAL_FAILURE: "Last page, when the AI fails",
    Exit.WITHDRAWN: "Last page, after withdrawing",
    Exit.FULL: "Last page, when the study is full",
    Exit.KEPT_WAITING: "Last page, after too long in line",
    Exit.FAILED_COMPREHENSION: "Last page, after failing the check",
    Exit.NO_CONSENT: "Last page, after declining",
}
_INTERACTIVE = ("href", "action", "role", "tabindex", "form", "aria-label")
_REFERRING = ("id", "for", "aria-describedby", "name")


def sheets(plan: ResolvedProtocol) -> list[tuple[str, Markup]]:
    """Return each page's caption and content."""
    canonical = plan.canonical()
    pages = [*_path(canonical), *_exits(canonical), *_refusals(plan)]
    return [(caption, _inert(page, number)) for number, (caption, page) in enumerate(pages)]


def prompts(plan: ResolvedProtocol) -> dict[str, list[str]]:
    """Return the arms that get each system prompt."""
    found: dict[str, list[str]] = {}
    for arm in plan.protocol.arm_names:
        for prompt in {plan.agent_view(arm, one.id, [])[0]["content"]: None for one in plan.pool}:
            found.setdefault(prompt, []).append(arm)
    return found


def _example_participant(canonical: str) -> Participant:
    """Return someone who is in no database, in a study whose completion codes are worthless."""
    version = ProtocolVersion(canonical=canonical)
    recruiter = version.plan.protocol.sample.recruitment
    return Participant(
        study=Study(seed="packet"), version=version, token="", preview=False, recruiter=recruiter
    )


def _path(canonical: str) -> Iterator[tuple[str, Response]]:
    person = _example_participant(canonical)
    protocol, task = person.plan.protocol, person.plan.task
    yield "Consent", step_page(person)
    person.forms.append(Form(name="consent", answers={}))
    yield "Instructions", step_page(person)
    if protocol.comprehension:
        wrong = {question.name: None for question in protocol.comprehension}
        person.forms.append(Form(name="comprehension-1", answers=wrong))
        yield "Instructions again, after a wrong answer", step_page(person)
    right = {question.name: question.answer for question in protocol.comprehension}
    person.forms.append(Form(name="comprehension-2", answers=right))
    if protocol.questionnaire:
        yield "Questionnaire", step_page(person)
        person.forms.append(Form(name="questionnaire", answers={}))
    yield "Waiting, if the model servers are busy", step_page(person, place=3)

    if task.roles[0] == AGENT:
        person.record(Said(AGENT, task.greeting or "[The AI's opening appears here.]"), signals={})
    for scenario in person.plan.pool:
        person.assignment = Assignment(scenario=scenario.id)
        caption = f"Chat, in the scenario {scenario.id}" if scenario.brief else "Chat"
        yield caption, step_page(person)
    yield "Notices in the chat, when a reply or a message is late", _notices(step_page(person))
    for finish, caption in ((True, "Finishing the chat"), (False, "Stopping the chat")):
        yield caption, side_page(person, "chat/stop", finish=finish, writing=False, failing=False)
    failing = side_page(person, "chat/stop", finish=False, writing=True, failing=True)
    yield "Stopping the chat, while the AI is failing", failing
    for sent, caption in ((False, "Reporting a problem"), (True, "After reporting a problem")):
        yield caption, side_page(person, "chat/problem", question=PROBLEM, sent=sent)
    withdrawing = side_page(person, "withdraw")

    person.record(Left(USER), signals={})
    if task.decision:
        yield "Decision", step_page(person)
        person.record(Decided(USER, 0), signals={})
    yield "Survey", step_page(person)
    yield "Withdrawing", withdrawing


def _notices(chat: Response) -> Response:
    """The chat's page holds their words for its script."""
    notice = LexborHTMLParser(bytes(chat.body).decode()).css_first("#delay")
    assert notice
    causes = ("slow", "stalled", "retrying", "offline", "sending")
    lines = (Markup("<p>{}</p>").format(notice.attributes[f"data-{one}"]) for one in causes)
    return Response(f"<main>{''.join(lines)}</main>")


def _exits(canonical: str) -> Iterator[tuple[str, Response]]:
    for exit, caption in _EXITS.items():
        person = _example_participant(canonical)
        if exit.shown_as not in (Exit.FULL, Exit.FAILED_COMPREHENSION, Exit.NO_CONSENT):
            person.assignment = Assignment()
        journey.leave(person, exit)
        person.withdrawn_at = person.exited_at if exit is Exit.WITHDRAWN else None
        yield caption, step_page(person)


def _refusals(plan: ResolvedProtocol) -> Iterator[tuple[str, Response]]:
    recruiter = RECRUITERS[plan.protocol.sample.recruitment]
    for words in (entry.NOT_OPEN, entry.ENDED, recruiter.refusal):
        page = render("refusal.html", refusal=Refusal(*words), in_console=False)
        yield "In place of the study", page


def _inert(page: Response, number: int) -> Markup:
    """Cut out a page's content, so that many can share one document and none can be used."""
    main = LexborHTMLParser(bytes(page.body).decode()).css_first("main")
    assert main
    for node in main.css("*"):
        for name, value in node.attributes.items():
            if name in _REFERRING and value:
                node.attrs[name] = " ".join(f"sheet-{number}-{one}" for one in value.split())
            elif name.startswith(("data-", "hx-")) or name in _INTERACTIVE:
                del node.attrs[name]
        if node.tag == "details":
            node.attrs["open"] = ""
        elif node.tag in ("h1", "h2", "h3", "h4"):
            node.attrs["aria-level"] = str(int(node.tag[1]) + 2)
    return Markup(main.inner_html)
