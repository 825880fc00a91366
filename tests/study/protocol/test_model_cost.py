import pytest

from study.protocol.cost import model_costs
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from tests.support.panel import two_arms
from tests.support.protocols import write_protocol
from tests.support.rate_limit import priced


@pytest.mark.parametrize("task", ["customer-service", "qa", "chat"])
def test_every_task_has_a_forecast_that_says_what_it_leaves_out(task, tmp_path):
    data = priced(two_arms("http://127.0.0.1:1/v1", built_in=task), 3, 15)
    data["panel"] = two_arms("http://127.0.0.1:1/v1")["panel"]

    chats, panel = model_costs(
        resolve(open_protocol(write_protocol(tmp_path, data))).plan, 100
    ).values()

    assert 0 < chats.likely < chats.longest
    assert (chats.left_out, panel.left_out) == ((), ("sim",))
