import pytest

from study.common.errors import UserError
from study.runs.spending import read_usage
from study.simulators.scores import read_scores
from tests.support.brief_recipes import metrics
from tests.support.model_stand_in import Status
from tests.support.rate_limit import NO_CREDIT, bill

pytest.importorskip("torch")


def test_a_run_stops_whole_at_its_budget_or_with_no_credit_and_resumes(
    train, brief, hosted, stand_in, tmp_path
):
    def member(name, price, **more):
        one = hosted(name) | more
        one["endpoint"] |= {"input_price": price, "output_price": price}
        return one

    def recipe(budget):
        panel = [member("chooser", 0, use="selection"), member("unseen", 0, use="held-out")]
        simulator = member("frozen", 1000)
        return brief("single", simulator=simulator, panel={"simulators": panel}, budget=budget)

    out, words = tmp_path / "run", bill(stand_in)
    stand_in.queue(Status(429), model="frozen")
    with pytest.raises(UserError, match=r"budget of \$1.00 is spent.*whole up to step 1"):
        train(recipe(1), out)

    stand_in.queue(NO_CREDIT, model="frozen")
    with pytest.raises(UserError, match=r"exceeded your current quota.*whole up to step 1"):
        train(recipe(1000), out, resume=True)

    # Enough to begin the last step, and not to play the panel.
    spent = sum(one.dollars for one in read_usage(out).values())
    with pytest.raises(UserError, match="is spent"):
        train(recipe(spent + 0.01), out, resume=True)
    assert not (out / "panel" / "panel.json").exists()

    train(recipe(1000), out, resume=True)

    assert [line["simulators"]["frozen"]["failed"] for line in metrics(out)] == [0, 0]
    assert read_scores(out / "panel").has_every_simulator
    used = read_usage(out)
    assert [used["chooser"].prompt_tokens > 0, used["chooser"].dollars] == [True, 0]
    billed = sum(words["frozen"]) / 1000
    # The requests that the refusal cut off are estimated.
    assert sum(one.dollars for one in used.values()) == pytest.approx(billed, rel=0.25)


def test_a_budget_without_prices_is_refused(brief):
    with pytest.raises(UserError, match=r"input_price and output_price for 'chooser', 'unseen'"):
        brief("single", budget=5)
