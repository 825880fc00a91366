import asyncio

import pytest

from app.simulation.rehearsal.players import ModelPlayer, player_for
from study.common.errors import UserError
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT, Said
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted
from study.protocol.resolved import ResolvedProtocol
from study.simulators.weights import Weights
from tests.study.dialogue.test_client import call
from tests.study.dialogue.test_tools import Bank
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data, write_protocol


def test_a_rehearsals_simulator_sends_its_last_words_before_it_leaves(stand_in):
    stand_in.queue("Yes, please. ###STOP###")

    async def turns():
        async with Connections() as connections:
            model = Prompted(connections.model(stand_in.endpoint()), Decoding())
            player = ModelPlayer(0, Bank(), model, Weights(base="stand-in"))
            return [await player.say([Said(AGENT, "Hello.")], may_finish=True) for _ in range(2)]

    assert asyncio.run(turns()) == ["Yes, please.", None]


@pytest.mark.parametrize(
    ("options", "sent"), [((), (0.7, 40)), (("--temperature", 1.3, "--max-tokens", 77), (1.3, 77))]
)
def test_the_commands_decoding_reaches_the_simulator(
    stand_in, tmp_path, monkeypatch, options, sent
):
    def one_turn(resolved, *_, **__):
        # The throwaway app reads the plan from its database.
        plan = ResolvedProtocol.model_validate_json(resolved.plan.canonical())
        chat = [Said(AGENT, "Hello.")]
        call(stand_in.endpoint(), lambda one: player_for(1, plan, one).say(chat, may_finish=False))
        raise UserError("That is enough.")

    monkeypatch.setattr("app.web.rehearsal_server.rehearse", one_turn)
    monkeypatch.setattr("app.jobs.processes.can_run_models", lambda: True)
    protocol = write_protocol(tmp_path, protocol_data(stand_in.url))

    sim2human("rehearse", protocol, "--participants", 2, "--out", tmp_path / "out", *options)

    assert [(body["temperature"], body["max_tokens"]) for body in stand_in.bodies] == [sent]
