import asyncio

from app.simulation.rehearsal.players import ModelPlayer
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT, Said
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted
from study.simulators.weights import Weights
from tests.study.dialogue.test_tools import Bank


def test_a_rehearsals_simulator_sends_its_last_words_before_it_leaves(stand_in):
    stand_in.queue("Yes, please. ###STOP###")

    async def turns():
        async with Connections() as connections:
            model = Prompted(connections.model(stand_in.endpoint()), Decoding())
            player = ModelPlayer(0, Bank(), model, Weights(base="stand-in"))
            return [await player.say([Said(AGENT, "Hello.")], may_finish=True) for _ in range(2)]

    assert asyncio.run(turns()) == ["Yes, please.", None]
