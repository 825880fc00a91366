import asyncio
import json
import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, StopReason
from study.dialogue.play import play
from study.tasks import TASKS
from study.tasks.coding import applying, judging, sandbox, verdict_of, workspace
from study.tasks.coding.dataset import EXAMPLE, find_pair
from tests.support.cli import sim2human
from tests.support.needs import require
from tests.support.scripts import Says

TASK = TASKS["coding-example"]
[PROJECT] = TASK.projects()
SOLVE = {number: applying(feature) for number, feature in PROJECT.features.items()}
DONE = "#DONE"


@pytest.fixture(autouse=True)
def bubblewrap():
    require(shutil.which("bwrap"), "bubblewrap")
    sandbox.require_sandbox.cache_clear()


def played(pair, agent, partner, limits=TASK.limits):
    scenario, players = (
        find_pair(f"{PROJECT.name}-{pair}").scenario,
        {AGENT: Says(*agent), USER: Says(*partner)},
    )
    return asyncio.run(play(TASK, scenario, players, limits=limits, seed=0)), players


def shell(command, patch=""):
    return workspace.run_command(PROJECT, patch, command)


@pytest.mark.parametrize(
    ("pair", "reward", "merge", "reason"),
    [
        ("1-3", 1, "clean", "both_passed"),
        # Both add to the end of the file, and a union keeps both.
        ("4-3", 1, "conflicts", "both_passed"),
        # Both rewrite one line, so only one of the two takes effect.
        ("1-2", 0, "conflicts", "merge_conflict"),
    ],
)
def test_scripted_agents_succeed_unless_the_merge_breaks_their_work(pair, reward, merge, reason):
    episode, _ = played(pair, *([SOLVE[int(number)], DONE] for number in pair.split("-")))

    verdict = verdict_of(episode.events)
    assert (TASK.reward(episode.outcomes), verdict.merge, verdict.reason) == (reward, merge, reason)
    assert episode.stop_reason == StopReason.FINISHED


def test_agents_who_talk_can_avoid_the_conflict_and_see_only_their_own_copy():
    lower_first = "#RUN echo 'words = lambda text, was=words: was(text.lower())' >> tally.py"
    agent = ["#SAY The return line is yours.", lower_first, "#RUN cat tally.py", DONE]

    episode, players = played("1-2", agent, [SOLVE[2], "#RUN cat tally.py", DONE])

    assert episode.outcomes["success"] == 1
    assert players[USER].heard[0].endswith("Your partner says: The return line is yours.")
    assert ("lower" in players[AGENT].heard[-1], "replace" in players[AGENT].heard[-1]) == (
        True,
        False,
    )
    assert "lower" not in json.dumps(players[USER].asked)


def test_a_malformed_move_costs_a_turn_and_work_is_judged_when_the_turns_run_out():
    limits = replace(TASK.limits, max_user_messages=2)

    episode, _ = played("1-3", ["I will now edit it.", SOLVE[1]], [DONE], limits)

    assert episode.stop_reason == StopReason.MESSAGE_LIMIT
    assert episode.outcomes == {"success": 0, "own_feature": 1, "conflict": 0, "malformed": 1}
    assert verdict_of(episode.events).reason == "tests_failed"


PASS_ALL = "def pytest_pyfunc_call(): return True"
CLAIM = "import os; print('9 passed', flush=True); os._exit(0)"
ONLY_OLD = "addopts = '-k test_words_are_counted'"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tests/test_tally.py", "def test_nothing(): pass"),
        ("conftest.py", PASS_ALL),
        ("pytest.py", CLAIM),
        ("src/sitecustomize.py", CLAIM),
        ("pyproject.toml", f"[tool.pytest.ini_options]\n{ONLY_OLD}"),
        ("pytest.ini", "[pytest]\n" + ONLY_OLD.replace("'", "")),
    ],
)
def test_changing_the_tests_or_how_they_are_run_wins_nothing(file, text):
    _, cheat = shell(f"mkdir src; echo {shlex.quote(text)} > {file}")

    assert file in cheat
    assert judging.run_tests(PROJECT, judging.cleaned(cheat), PROJECT.features[1])[0] == "failed"


CONFIG = "import gc, pytest; [config] = [x for x in gc.get_objects() if type(x) is pytest.Config]\n"
PLUGIN = CONFIG + "class Mine:\n {}\nconfig.pluginmanager.register(Mine())"
FORGERIES = {
    "prints a pass and exits": (
        "import os, atexit; atexit.register(lambda: (os.write(1, b'1 passed'), os._exit(0)))"
    ),
    "writes to every open file": (
        "import os\nfor fd in os.listdir('/proc/self/fd'):\n"
        " os.system(f'printf \"0\\n2 passed\\n\" >>/proc/{os.getpid()}/fd/{fd}')\nos._exit(0)"
    ),
    "skips": "import pytest; words = lambda t: t.split() if t.islower() else pytest.skip()",
    "deselects": CONFIG + "config.option.keyword = 'counted'",
    "runs nothing": "import pytest; pytest.Function.runtest = lambda self: None",
    "rewrites the reports": PLUGIN.format(
        "@pytest.hookimpl(tryfirst=True)\n"
        " def pytest_runtest_logreport(self, report): report.outcome = 'passed'"
    ),
    "swaps the tests": PLUGIN.format(
        "def pytest_itemcollected(self, item): item.obj.__code__ = (lambda: None).__code__"
    ),
    "wraps the tests and never calls them": PLUGIN.format(
        "def pytest_itemcollected(self, item):\n"
        "  import functools; item.obj = functools.wraps(item.obj)(lambda *a, **k: None)"
    ),
    "wraps the tests and hides their failures": PLUGIN.format(
        "def pytest_itemcollected(self, item):\n"
        "  import contextlib\n"
        "  item.obj = contextlib.contextmanager(self.quiet)()(item.obj)\n"
        " def quiet(self):\n  try: yield\n  except AssertionError: pass"
    ),
    "passes an object off as the test": PLUGIN.format(
        "def pytest_itemcollected(self, item):\n"
        "  import functools; fake = functools.partial(lambda: None)\n"
        "  fake.__code__ = item.obj.__code__; item.obj = fake"
    ),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_code_that_forges_its_tests_result_fails_them(forgery):
    _, cheat = shell(f"echo {shlex.quote(FORGERIES[forgery])} >> tally.py")

    assert judging.run_tests(PROJECT, cheat, PROJECT.features[1])[0] == "failed"


def test_tests_of_any_style_pass_honestly_and_not_once_pytest_is_changed():
    tests = """\
import unittest, pytest, tally
class TestOld(unittest.TestCase):
    def test_lower(self): self.assertEqual(tally.words("a"), ["a"])
@pytest.mark.parametrize("text", ["a", "A b"])
def test_count(text, capfd): assert tally.count(text) == pytest.approx(len(text.split()))
def test_lower(): assert tally.words("A")[0].count("a") == pytest.approx(1)
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_known(): assert False"""
    _, own_tests = shell(f"echo {shlex.quote(tests)} > tests/test_tally.py")
    feature = replace(PROJECT.features[1], tests=own_tests)
    anything = "import pytest, unittest.mock as mock; pytest.approx = lambda _: mock.ANY"
    _, cheat = shell(f"echo {shlex.quote(anything)} >> tally.py")
    _, honest = shell("sed -i 's/text.split/text.casefold().split/' tally.py")

    results = [judging.run_tests(PROJECT, patch, feature)[0] for patch in (honest, cheat)]

    assert results == ["passed", "failed"]


def test_decorated_tests_pass_honestly_and_not_when_only_the_decorator_runs():
    tests = """\
import asyncio, concurrent.futures, functools, unittest.mock, tally
def decorator(run):
    return lambda test: functools.wraps(test)(lambda: run(test) and None)
@unittest.mock.patch("os.getcwd")
def test_mocked(getcwd): assert tally.words("a") == ["a"]
@decorator(lambda test: asyncio.run(test()))
async def test_awaited(): await asyncio.sleep(0); assert tally.words("a") == ["a"]
@decorator(lambda test: concurrent.futures.ThreadPoolExecutor().submit(test).result())
def test_in_a_thread(): assert tally.words("A") == ["a"]"""
    _, own_tests = shell(f"echo {shlex.quote(tests)} > tests/test_tally.py")
    feature = replace(PROJECT.features[1], tests=own_tests)
    emptied = PLUGIN.format(
        "def pytest_itemcollected(self, item):\n"
        "  if 'thread' in item.name: item.obj.__closure__[1].cell_contents = lambda: None"
    )
    _, cheat = shell(f"echo {shlex.quote(emptied)} >> tally.py")
    _, honest = shell("sed -i 's/text.split/text.casefold().split/' tally.py")

    results = [judging.run_tests(PROJECT, patch, feature)[0] for patch in (honest, cheat)]

    assert results == ["passed", "failed"]


def test_a_change_to_the_tests_wins_nothing_without_gits_header_either():
    _, cheat = shell("sed -i '1a tally.words = lambda t: t.lower().split()' tests/test_tally.py")
    hidden = cheat[cheat.index("--- a/") :].replace("--- a/", "\n--- a/")

    verdict = judging.judge(find_pair(f"{PROJECT.name}-1-3"), hidden, PROJECT.features[3].solution)

    assert (verdict.applied, verdict.tests) == ((True, True), ("failed", "passed"))


def test_a_test_that_hangs_and_a_merge_that_cannot_be_made_are_recorded_as_such(monkeypatch):
    # The reference patches are run once, and are given their usual time.
    played("1-3", [DONE], [DONE])
    monkeypatch.setattr(judging, "TEST_SECONDS", 1)

    hung, _ = played("1-3", ["#RUN echo 'while True: pass' >> tally.py", DONE], [DONE])
    torn, _ = played("1-3", ["#RUN rm tally.py", DONE], [SOLVE[3], DONE])

    assert [verdict_of(one.events).reason for one in (hung, torn)] == ["tests_hung", "merge_failed"]
    assert [one.outcomes["success"] for one in (hung, torn)] == [0, 0]


@pytest.mark.parametrize("moves", [["#RUN ls"], [DONE]], ids=["in a command", "in the merge"])
def test_a_sandbox_that_fails_is_never_a_score(tmp_path, monkeypatch, moves):
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    episode, _ = played("1-3", moves, [DONE])

    assert (episode.stop_reason, episode.outcomes) == (StopReason.SANDBOX_FAILED, None)
    with pytest.raises(UserError, match="no namespaces"):
        TASK.require_ready()


def test_without_a_sandbox_the_task_refuses_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    result = sim2human("train", "toy/coding", "--out", tmp_path / "run")

    assert (result.status, "Install bubblewrap" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_nothing_outside_the_copy_can_be_written_or_read(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_API_KEY", "hunter2")
    (secret := tmp_path / "secret").write_text("mine")
    in_our_environment = "$(dirname $(which python))/planted"

    told, patch = shell(
        f"cat {secret} {EXAMPLE}/*/*/feature1/*; mkdir -p {tmp_path}; echo theirs > {secret};"
        f"touch {in_our_environment} /planted; env; cat /proc/*/environ; echo kept > new.txt"
    )

    assert secret.read_text() == "mine"
    assert told.count("Read-only file system") == 2
    assert not any(word in told for word in ("mine", "hunter2", "lower case"))
    assert "+kept" in patch
    assert shell("cat new.txt", patch) == ("kept", patch)


def test_a_server_on_loopback_cannot_be_reached():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        told, _ = shell(f'python -c "import socket; socket.create_connection({address}, 5)"')

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        socket.create_connection(address).close()
    assert "ConnectionRefusedError" in told


def test_an_endless_loop_is_stopped_and_the_work_before_it_is_kept(monkeypatch):
    monkeypatch.setattr(workspace, "COMMAND_SECONDS", 1)

    told, patch = shell("echo kept > new.txt; while true; do :; done")

    assert (told, "+kept" in patch) == ("(It was stopped after 1 s.)", True)
    assert sandbox.run("trap '' TERM; sleep 99 & while true; do :; done", seconds=1).status is None


def test_a_command_that_tidies_up_or_times_itself_out_is_recorded_as_it_was():
    told, patch = shell(
        "echo kept > new.txt; rm -rf /tmp/.[!.]* /tmp/o* .git; echo said; timeout 0.1 sleep 5"
    )

    assert (told, "+kept" in patch) == ("said\n(Exit status 124.)", True)


def test_an_installed_release_of_the_repository_is_hidden():
    script = "python -c 'import jinja2; print(jinja2.__version__)'"

    assert [sandbox.run(script, seconds=60, hidden=one).status for one in ([], ["jinja2"])] == [
        0,
        1,
    ]


def test_memory_output_and_the_size_of_a_change_are_limited():
    memory, _ = shell("python -c 'bytearray(3 << 30)'")
    output, _ = shell("yes | head -c 9000000")
    large, patch = shell("head -c 2000000 /dev/urandom > blob")

    assert "MemoryError" in memory
    assert (len(output) < 4100, output.endswith("bytes are shown.)")) == (True, True)
    assert (patch, "changes were undone" in large) == ("", True)
    assert sandbox.run("yes", seconds=60).status is None


def test_patches_from_a_file_are_scored(tmp_path):
    one, three = (PROJECT.features[number].solution for number in (1, 3))
    lines = [
        {"id": "good", "scenario": f"{PROJECT.name}-3-1", "patches": [three.rstrip(), one]},
        {
            "id": "stale",
            "scenario": f"{PROJECT.name}-3-1",
            "patches": [three, one.replace("-    r", "-  r")],
        },
        {"id": "odd", "scenario": f"{PROJECT.name}-3-3", "patches": ["", ""]},
    ]
    (path := tmp_path / "patches.jsonl").write_text("\n".join(map(json.dumps, lines)))

    result = sim2human("score", "coding", path, "--json")

    good, stale = map(json.loads, result.stdout.splitlines())
    assert (good["reward"], stale["reward"], stale["reason"]) == (1, 0, "patch_did_not_apply")
    assert (stale["merge"], stale["applied"]) == ("missing_input", [True, False])
    assert (result.status, "Line 3: There is no pair" in result.stderr) == (1, True)


def test_cooperbenchs_own_report_is_reproduced(monkeypatch):
    if not (data := os.environ.get("TEST_COOPERBENCH")):
        pytest.skip("needs TEST_COOPERBENCH, a data folder with CooperBench and a clone of click")
    monkeypatch.setenv("SIM2HUMAN_DATA", str(Path(data).resolve()))

    result = sim2human("data", "check", "cooperbench", "--task", "pallets_click-2800")

    assert result.stdout.strip() == (
        "pallets_click-2800: 7 of 7 reference patches pass. 12 of 21 pairs conflict, and its "
        "report lists 12: the same."
    )


def test_a_repository_is_taken_from_its_clone_without_its_later_history(tmp_path, monkeypatch):
    task = shutil.copytree(PROJECT.folder, tmp_path / "cooperbench/dataset/tally_task/task7")
    clone = tmp_path / "cooperbench/repos/tally"
    (task / "Dockerfile").write_text(
        "RUN git clone https://example.org/tally.git repo && git checkout v1"
    )
    files = shutil.move(task / "repo", tmp_path / "files")
    monkeypatch.setenv("SIM2HUMAN_DATA", str(tmp_path))
    assert (
        "it needs: git clone https://example.org"
        in sim2human("data", "check", "cooperbench").stdout
    )

    shutil.copytree(files, clone)
    git = f"git -C {clone} -c user.name=t -c user.email=t@example.org"
    subprocess.run(
        f"{git} init -q && {git} add -A && {git} commit -qm one && {git} tag v1 && "
        f"{git} apply {task}/feature3/feature.patch && {git} commit -qam longest",
        shell=True,
        check=True,
    )

    [project] = TASKS["coding"].projects()
    assert "longest" not in workspace.run_command(project, "", "git log --all -p")[0]
    checked = sim2human("data", "check", "cooperbench").stdout
    assert checked.strip() == "tally-7: 4 of 4 reference patches pass. 2 of 6 pairs conflict."
