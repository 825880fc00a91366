"""One simulated participant, who sees only the pages and sends only the forms."""

import asyncio
import json
import re
import secrets
from collections.abc import Mapping

import aiohttp
from selectolax.lexbor import LexborHTMLParser, LexborNode

from app.participants.journey import AGREE
from app.simulation.rehearsal.players import ScriptedPlayer
from study.common.errors import UserError
from study.dialogue.episode import Said
from study.protocol.question_kinds import decision_question
from study.protocol.resolved import ResolvedProtocol


class Visitor:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        origin: str,
        plan: ResolvedProtocol,
        player: ScriptedPlayer,
    ) -> None:
        self._http, self._origin, self._plan, self._player = http, origin, plan, player
        self._chat: list[Said] = []

    async def take_study(self, link: str) -> None:
        page = await self._load(link)
        while (step := page.attributes["data-step"]) != "exit":
            if step == "chat":
                page = await self._converse(page)
            elif step == "waiting":
                await asyncio.sleep(float(str(_one(page, "#place").attributes["data-seconds"])))
                page = await self._load(str(page.attributes["data-here"]))
            else:
                page = await self._fill_in(page, str(step))

    async def _converse(self, page: LexborNode) -> LexborNode:
        """Chat as the page's script does, and return the page that follows."""
        here, tries = str(page.attributes["data-here"]), 0
        if card := page.css_first("#card"):
            self._player.read_card(card.text().strip())
        shown: LexborNode | None = page
        self._read_chat(page)
        while shown:
            if pending := shown.css_first("[data-stream]"):
                shown = await self._listen(str(pending.attributes["data-stream"]))
                continue
            may_finish = bool(shown.css_first("[data-may-finish]"))
            text = await self._player.say(self._chat, may_finish=may_finish)
            tries = 0 if text else tries + 1
            if text is None or tries == self._plan.limits.tries_for_a_reply:
                return await self._leave(page, may_finish)
            if text:
                turn = str(_one(shown, "[name=turn]").attributes["value"])
                message = {"text": text, "turn": turn, "key": secrets.token_hex(12)}
                shown = await self._listen(f"{here}/messages", message)
        return await self._load(here)

    def _read_chat(self, shown: LexborNode) -> None:
        part = shown.css_first("[data-known]")
        self._chat[int(str(part.attributes["data-known"])) if part else 0 :] = [
            Said(str(one.attributes["data-role"]), _one(one, ".words").text())
            for one in shown.css("[data-role]")
        ]

    async def _listen(self, path: str, form: Mapping[str, str] | None = None) -> LexborNode | None:
        """Return the conversation as the stream left it, or None if the page must be loaded."""
        events = await self._fetch(path, form, {"Accept": "text/event-stream"})
        if not events.endswith('event: done\ndata: ""\n\n'):
            return None
        for data in re.findall(r"^event: conversation\ndata: (.*)", events, re.MULTILINE):
            self._read_chat(shown := _one(LexborHTMLParser(json.loads(data)), "body"))
        return shown

    async def _leave(self, page: LexborNode, may_finish: bool) -> LexborNode:
        # With nothing to say, they press Stop, as a person might.
        link = _one(page, "#finish" if may_finish else "#stop")
        confirmation = await self._load(str(link.attributes["href"]))
        return await self._submit(_one(confirmation, "form"), {})

    async def _fill_in(self, page: LexborNode, step: str) -> LexborNode:
        protocol, decision = self._plan.protocol, self._plan.task.decision
        if step == "consent":
            answers = {"consent": AGREE}
        elif step == "decision" and decision:
            if page.css_first("[data-role]"):
                self._read_chat(page)
            question = decision_question(decision)
            answers = {question.name: await self._player.decide(question, self._chat)}
        else:
            questions = (
                protocol.comprehension if step == "instructions" else getattr(protocol, step)
            )
            answers = {one.name: await self._player.answer(one, self._chat) for one in questions}
        return await self._submit(_one(page, "form"), answers)

    async def _submit(self, form: LexborNode, answers: Mapping[str, str]) -> LexborNode:
        hidden = {
            str(one.attributes["name"]): str(one.attributes["value"] or "")
            for one in form.css("[type=hidden]")
        }
        return await self._load(str(form.attributes["action"]), {**hidden, **answers})

    async def _load(self, path: str, form: Mapping[str, str] | None = None) -> LexborNode:
        return _one(LexborHTMLParser(await self._fetch(path, form, {})), "main")

    async def _fetch(
        self, path: str, form: Mapping[str, str] | None, headers: Mapping[str, str]
    ) -> str:
        method, address = "GET" if form is None else "POST", self._origin + path
        async with self._http.request(method, address, data=form, headers=headers) as response:
            text = await response.text()
        if response.status != 200:
            reason = LexborHTMLParser(text).css_first(".error, h1")
            raise UserError(
                f"A simulated participant was refused with status {response.status}"
                + (f": {reason.text(strip=True)}" if reason else ".")
            )
        return text


def _one(page: LexborNode | LexborHTMLParser, selector: str) -> LexborNode:
    found = page.css_first(selector)
    assert found is not None, f"the page has no {selector}"
    return found
