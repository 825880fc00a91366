from study.runs.manifest import open_run
from tests.support.serving import serving


def test_the_checklist_says_what_the_local_models_ran_on(site, toy_runs, toy_home, monkeypatch):
    from training.sampling import server

    run = toy_runs["base"]
    name = site.draft_study(
        arms=[{"name": one, "run": str(run)} for one in ("a", "b")],
        contrasts=[{"outcome": "donation", "control": "a"}],
    )
    monkeypatch.setattr(server, "gpu_warning", lambda: "The GPU is not used.")
    monkeypatch.setattr(site.local, "_may_start", lambda: True)
    editor = site.researcher("editor")

    with serving(server.create_server(site.settings.model_store, toy_home)) as address:
        monkeypatch.setattr(site.local, "url", lambda *_: f"{address}/v1")
        editor.get(f"/admin/studies/{name}")
        editor.fill("form[action$=preflight]")

    hardware = open_run(run).manifest.compute.hardware.partition(", threads")[0]
    assert f"Local models run on {hardware}" in editor.page.select_one(".checklist").text
    assert "The GPU is not used." in editor.text
