"""A person meets the policy exactly as training and the panel did."""

import asyncio

from study.common.progress import quiet
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT, USER, spoken
from study.runs.manifest import open_run
from study.runs.panel import reported_policies, score_on_panel
from study.tasks import TASKS


def test_the_policy_gets_the_same_prompts_in_training_on_the_panel_and_with_people(
    site, stand_in, toy_runs, toy_home, tmp_path
):
    from training.conditions.rollouts import SimulatorSampler, roll_out
    from training.recipes.load import load_recipe
    from training.sampling.model_router import ModelRouter

    run, task = open_run(toy_runs["single"]), TASKS["persuasion"]
    recipe = load_recipe("toy/single", rollouts={"exchanges": 5})
    models, start = ModelRouter(recipe, Connections(), toy_home), run.weights(0)
    [group] = asyncio.run(
        roll_out(SimulatorSampler(recipe, models, 1, start, {"frozen": start}), [0])
    )
    rollout = next(one for one in group if len(one.turns[AGENT]) == 5)
    said = spoken(rollout.episode.events)
    lines = {role: [one.text for one in said if one.role == role] for role in task.roles}

    async def on_the_panel():
        panel = run.manifest.panel.located(run.folder)
        panel = panel.model_copy(update={"episodes": 1, "simulators": panel.simulators[-1:]})
        [policy, *_] = reported_policies(run, "single", panel)
        async with Connections() as connections:

            def connect(source):
                return connections.model(
                    stand_in.endpoint(AGENT if source == policy.weights else USER)
                )

            await score_on_panel(
                task, [policy], panel, connect=connect, out=tmp_path / "panel", progress=quiet
            )

    for role in task.roles:
        stand_in.queue(*lines[role], model=role)
    asyncio.run(on_the_panel())

    endpoint = {"url": stand_in.url, "model": "served"}
    site.open_study(
        arms=[
            {"name": name, "run": str(run.folder), "endpoint": endpoint}
            for name in ("aardvark", "b")
        ]
    )
    stand_in.queue(*lines[AGENT], model="served")
    site.person().reach_chat().chat(*lines[USER][:4])

    def requests(name):
        return [
            {key: value for key, value in body.items() if key not in ("model", "seed")}
            for body in stand_in.bodies
            if body["model"] == name
        ]

    assert len(requests("served")) == 5
    assert requests("served") == requests(AGENT)
    prompts = [models.backbone.tokens.prompt(body["messages"]) for body in requests("served")]
    assert prompts == [turn.prompt for turn in rollout.turns[AGENT]]
