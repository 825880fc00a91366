import pytest

from study.common.progress import quiet
from study.dialogue.episode import AGENT, USER, Decided, Said
from study.dialogue.task import Lesson, Scenario
from study.simulators.weights import Weights
from study.tasks import TASKS
from tests.support.needs import shared
from training.recipes.load import load_recipe
from training.recipes.tables import WarmStart

pytest.importorskip("torch")

TASK = TASKS["persuasion"]
HOSTED = """[simulator]
name = "far"
family = "other"
endpoint = { url = "http://127.0.0.1:9/v1", model = "far" }"""
CHAT = [Said(AGENT, "hello"), Said(USER, "yes"), Said(AGENT, "please"), Said(USER, "no")]


def test_a_lesson_teaches_each_turn_as_often_as_its_weight(toy_home, tmp_path, monkeypatch):
    from training.toy.model import TOY, toy_model
    from training.trainer import warm_start

    lesson = Lesson(Scenario("one"), [*CHAT, Decided(USER, 0.5)], [1, 0, 1, 2, 3])
    monkeypatch.setattr(type(TASK), "lessons", lambda *_: [[lesson]])
    taught = []

    def supervise(backbone, _, __, batches, **options):
        taught.extend((backbone.tokens, turn) for batch in batches for turn in batch)
        return []

    monkeypatch.setattr(warm_start, "supervise", supervise)
    plan = WarmStart(corpus="p4g", lessons=True, dialogues=1, lora={"modules": ["v_proj"]})
    base = Weights(base=str(toy_model(toy_home, TOY)))

    warm_start.warm_start(
        base, plan, task=TASK, roles=[USER], home=tmp_path, data=shared("data"), progress=quiet
    )

    words = [tokens.decode(turn.completion).strip() for tokens, turn in taught]
    assert words[:2] == ["no", "no"]
    assert [one[:3] for one in words[2:]] == ["0.5"] * 3
    # The decision is learnt as it is drawn: among the task's options.
    assert [bool(turn.among) for _, turn in taught] == [False, False, True, True, True]


def test_a_list_is_taught_with_replies_of_one_kind(toy_home, tmp_path, monkeypatch):
    from training.toy.model import TOY, toy_model
    from training.trainer import warm_start

    def group(reply, kind):
        events = [Said(AGENT, "hello"), Said(USER, reply)]
        return [Lesson(Scenario("one"), events, [0, 1], ["", kind])]

    groups = [group("yes", "gives"), group("sure", "gives"), group("no", "refuses")]
    monkeypatch.setattr(type(TASK), "lessons", lambda *_: groups)
    listed, as_listed = [], warm_start.as_listed

    def watched(tokens, prompt, candidates):
        listed.append([one.text for one in candidates])
        return as_listed(tokens, prompt, candidates)

    monkeypatch.setattr(warm_start, "as_listed", watched)
    plan = WarmStart(corpus="p4g", lessons=True, dialogues=1, lora={"modules": ["v_proj"]})
    base = Weights(base=str(toy_model(toy_home, TOY)))
    where = {"task": TASK, "home": tmp_path, "data": shared("data"), "progress": quiet}

    folders = {
        warm_start.warm_start(base, plan, roles=[USER], lists=lists, **where)
        for lists in (False, True)
    }

    assert listed == [["yes", "sure", "sure"], ["sure", "yes", "yes"], ["no", "no", "no"]]
    assert len(folders) == 2


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("", [[AGENT], [USER]]),
        ("warm_start.lessons = false", [[AGENT, USER]]),
        (HOSTED, [[AGENT]]),
        (f'condition = "co-training"\n{HOSTED}', [[AGENT], [USER]]),
    ],
)
def test_the_policy_never_learns_the_users_lessons(tmp_path, changes, expected):
    (path := tmp_path / "recipe.toml").write_text(f'extends = "small/single"\n{changes}')

    assert [*map(list, load_recipe(str(path)).warm_start_roles)] == expected


def test_a_co_trained_user_starts_from_the_simulator_and_not_the_policy(
    brief, toy_home, tmp_path, steps
):
    from training.trainer.training_run import train

    recipe = brief(
        "co-training",
        warm_start={"corpus": "p4g", "lessons": True, "dialogues": 4},
        update={"steps": 1},
    )

    run = train(
        recipe, tmp_path / "run", resume=False, home=toy_home, data=shared("data"), progress=quiet
    )

    [user], [(sampler, _)] = run.manifest.trained_against, steps
    assert sampler.policy.sha256 == run.weights(0).sha256 != user.weights.sha256
    assert sampler.simulators["co-trained"].sha256 == user.weights.sha256
