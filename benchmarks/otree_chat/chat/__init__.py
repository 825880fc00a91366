"""The persuasion chat as an oTree 6 app: a live page that streams from an async generator."""

import asyncio
import functools
import json
import os

import aiohttp
from otree.api import BaseConstants, BaseGroup, BasePlayer, BaseSubsession, ExtraModel, Page, models

PROMPT = "You are chatting online with someone who has a $2 bonus. Persuade them to give some."
# At 0, each token is passed on by itself.
GATHER_SECONDS = float(os.environ["GATHER_SECONDS"])


class C(BaseConstants):
    NAME_IN_URL = "chat"
    PLAYERS_PER_GROUP = None
    NUM_ROUNDS = 1


class Subsession(BaseSubsession):
    pass


class Group(BaseGroup):
    pass


class Player(BasePlayer):
    consent = models.BooleanField()
    partner = models.StringField()
    amount = models.FloatField(min=0, max=2)
    naturalness = models.IntegerField(min=1, max=7)


class Message(ExtraModel):
    player = models.Link(Player)
    role = models.StringField()
    text = models.LongStringField()


def creating_session(subsession):
    # In one large group, oTree would go through every member for each token.
    subsession.set_group_matrix([[player] for player in subsession.get_players()])


@functools.cache
def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


class Consent(Page):
    form_model, form_fields, template_name = "player", ("consent",), "chat/Form.html"


class Instructions(Page):
    form_model, form_fields, template_name = "player", ("partner",), "chat/Form.html"


class Chat(Page):
    @staticmethod
    async def live_method(player, data):
        messages = [{"role": "system", "content": PROMPT}]
        messages += [
            {"role": one.role, "content": one.text} for one in Message.filter(player=player)
        ]
        if data["text"]:
            Message.create(player=player, role="user", text=data["text"])
            messages.append({"role": "user", "content": data["text"]})
        reply, body = "", {"model": "stand-in", "messages": messages, "stream": True}
        async with client().post(
            f"{os.environ['MODEL_URL']}/chat/completions", json=body
        ) as stream:
            rest = b""
            async for part in stream.content.iter_any() if GATHER_SECONDS else stream.content:
                *lines, rest = (rest + part).split(b"\n")
                chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
                choices = [choice for chunk in chunks for choice in chunk["choices"]]
                if text := "".join(choice["delta"]["content"] for choice in choices):
                    reply += text
                    yield {player.id_in_group: {"append": text}}
                    if GATHER_SECONDS and not stream.content.is_eof():
                        await asyncio.sleep(GATHER_SECONDS)
        Message.create(player=player, role="assistant", text=reply)
        yield {player.id_in_group: {"done": reply}}


class Decision(Page):
    form_model, form_fields, template_name = "player", ("amount",), "chat/Form.html"


class Survey(Page):
    form_model, form_fields, template_name = "player", ("naturalness",), "chat/Form.html"


page_sequence = [Consent, Instructions, Chat, Decision, Survey]
