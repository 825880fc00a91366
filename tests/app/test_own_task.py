"""Runs the very example in docs/tasks/your-own.md, and a chat that has no code."""

import re
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest

from study.common.errors import UserError
from study.dialogue.episode import Said
from study.dialogue.model import Move
from study.dialogue.task import AGENTS_TURN
from study.protocol.load import BUILT_IN, read_protocol
from study.simulators.episodes import schedule
from study.simulators.members import Panel
from study.tasks import TASKS
from tests.support.cli import sim2human
from tests.support.needs import ROOT
from tests.support.protocols import protocol_data, write_protocol
from tests.support.site import read_csv


@pytest.fixture(autouse=True)
def forget_added_tasks(monkeypatch):
    monkeypatch.setattr(TASKS, "_loaded", dict(TASKS._loaded))


def install(module, code, folder, monkeypatch):
    (folder / f"{module}.py").write_text(code)
    (installed := folder / "mine-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[sim2human.tasks]\nmine = {module}:Mine\n")
    monkeypatch.syspath_prepend(folder)


def test_the_documented_task_installs_and_runs_through_a_rehearsal(tmp_path, monkeypatch, stand_in):
    manual = (ROOT / "docs/tasks/your-own.md").read_text(encoding="utf-8")
    code, project, keys = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)
    (package := tmp_path / "package").mkdir()
    (package / "library_task.py").write_text(code)
    (package / "pyproject.toml").write_text(project)
    offline = ("--no-index", "--no-build-isolation", "--no-deps", "--quiet")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", package],
        check=True,
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    data = tomllib.loads(BUILT_IN["chat"].read_text(encoding="utf-8")) | tomllib.loads(keys)
    del data["chat"]
    out = tmp_path / "out"

    outcome = sim2human(
        "rehearse", write_protocol(tmp_path, data), "--participants", 8, "--scripted", "--out", out
    )

    assert outcome.status == 0, outcome.stderr
    renewers = {
        row["participant"] for row in read_csv(out / "messages.csv") if row["tool"] == "renew"
    }
    rows = read_csv(out / "participants.csv")
    assert {(row["participant"] in renewers, row["renewed"]) for row in rows} == {
        (True, "1.0"),
        (False, "0.0"),
    }
    assert read_csv(out / "contrasts.csv")[0]["p"]

    stand_in.spares_preflight = True
    # Enough for the competent agent's four chats, which are played first.
    stand_in.queue(*["It is loan L-17."] * 12)
    hosted = "--simulator-url", stand_in.url, "--simulator-model", "reader"
    checked = sim2human("simulator", "check", *hosted, "--task", "library", "--episodes", 4)
    assert "reader: passed" in checked.stdout, checked.stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_module", "ModuleNotFoundError"),
        ("class Mine: pass", "not a subclass of study.api.Task"),
        ("from study.api import Task\nclass Mine(Task): name = 'mine'", "abstract method"),
    ],
)
def test_a_broken_package_is_named_and_spoils_no_other_task(tmp_path, monkeypatch, code, message):
    install(module := f"broken_{len(code)}", code, tmp_path, monkeypatch)

    with pytest.raises(UserError, match=rf"task: the task 'mine' \({module}:Mine\).*{message}"):
        read_protocol(write_protocol(tmp_path, protocol_data(task="mine")))

    assert read_protocol("persuasion").task == "persuasion"


SHOP = """
from dataclasses import dataclass, field
from study.api import Scenario, Task

@dataclass(frozen=True)
class Order(Scenario):
    items: list = field(default_factory=list)

class Mine(Task):
    name = "mine"

    def scenarios(self, split):
        return [Order("tea", "Buy tea.", ["tea"])]

    def prompt(self, role, scenario):
        return "The shop sells tea."
"""
HELPERS = """
    is_cooperative = True

    def prompt(self, role, scenario):
        return self.view("tea")

    def view(self, item):
        return f"The shop sells {item}."

    def carry_out(self, order):
        return f"Sent {order}."
"""


def test_a_packages_own_helpers_never_replace_the_rules_of_the_chat(tmp_path, monkeypatch):
    install("shop_with_helpers", SHOP + HELPERS, tmp_path, monkeypatch)

    task = TASKS["mine"]
    [order] = task.scenarios("test")

    assert task.view(order, [], "user") == [{"role": "system", "content": "The shop sells tea."}]
    assert task.carry_out(order, [], AGENTS_TURN, Move("Hello.")) == Said("agent", "Hello.")
    assert not task.is_cooperative


def test_a_panel_takes_a_packages_scenarios_that_cannot_be_hashed(tmp_path, monkeypatch):
    install("shop_with_orders", SHOP, tmp_path, monkeypatch)
    task, endpoint = TASKS["mine"], {"url": "http://127.0.0.1:9/v1", "model": "m"}
    panel = Panel(
        simulators=[{"name": "a", "family": "f", "use": "held-out", "endpoint": endpoint}]
    )
    policy = SimpleNamespace(identity="p", condition="base", decoding=panel.policy_decoding)

    planned = schedule(task, {}, panel, task.panel_scenarios(), lambda _: [policy])

    assert [one.scenario.items for one in planned] == [["tea"]]


def test_a_plain_chat_is_designed_in_the_console_and_rated(site, stand_in):
    site.draft_study(built_in="chat", name="persuasion")
    researcher = site.researcher()
    researcher.edit("chat", {"chat.min_messages": "9", "chat.max_messages": "2"})
    assert "must not be more than" in researcher.text
    researcher.fill(
        "#section",
        {"chat.prompt": "Talk about tea.", "chat.greeting": "Tea?", "chat.min_messages": "1"},
    )
    researcher.get("/admin/studies/persuasion/registration")
    researcher.fill("form[action$=register]")
    assert "Talk about tea." in researcher.get("/admin/studies/persuasion/registration/osf").text
    assert "Tea?" in researcher.get("/admin/studies/persuasion/packet").text
    researcher.get("/admin/studies/persuasion")
    researcher.fill("form[action$=open]")

    person = site.person().consent()
    person.submit()
    person.chat("Green.", "Always.").submit(naturalness="6", helpfulness="2")

    sent = [message["content"] for message in stand_in.bodies[-1]["messages"]]
    assert (sent[0], sent[2], sent[-1]) == ("Talk about tea.", "Tea?", "Always.")
    [row] = site.rows()
    assert (row["status"], row["stop_reason"], row["naturalness"]) == (
        "completed",
        "message_limit",
        "6.0",
    )
