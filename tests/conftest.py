import gc
import os
import shutil
import signal
import socket
from collections.abc import Mapping

import pytest
from filelock import FileLock

from study.common.progress import quiet
from study.dialogue import throttle
from tests.support.brief_recipes import WITH_A_SIMULATOR
from tests.support.model_stand_in import StandIn
from tests.support.needs import require
from tests.support.prolific_stand_in import prolific  # noqa: F401

# Before any fixture runs, since a developer's own token can spend their money.
for variable in ("PROLIFIC_TOKEN", "PROLIFIC_URL", "PUBLIC_URL"):
    for name in [name for name in os.environ if name.upper() == f"SIM2HUMAN_{variable}"]:
        del os.environ[name]

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Slow files go first, so that the processes end together."""
    slow = ("tests/app/crowds", "tests/training", "tests/app/browser", "tests/app", "")
    items.sort(key=lambda item: next(n for n, at in enumerate(slow) if item.nodeid.startswith(at)))


def pytest_collection_finish():
    # Or every full collection walks all of torch, SciPy and the rest again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """An empty SIM2HUMAN_HOME, so that no test can touch the developer's own."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SIM2HUMAN_HOME", str(folder))
    monkeypatch.delenv("SIM2HUMAN_DATABASE_URL", raising=False)
    monkeypatch.delenv("SIM2HUMAN_DATA", raising=False)
    # An app reads its settings as it starts, so the stand-in must come first.
    if "prolific" in request.fixturenames:
        request.getfixturevalue("prolific")
    return folder


@pytest.fixture(scope="session")
def dead_proxy():
    """A port that is taken, and refuses every connection."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


@pytest.fixture(autouse=True)
def loopback_only(request, dead_proxy, monkeypatch):
    """A test, or a process that it starts, can't reach a placeholder address such as OpenAI's."""
    if not request.node.get_closest_marker("downloads"):
        monkeypatch.setenv("http_proxy", dead_proxy)
        monkeypatch.setenv("https_proxy", dead_proxy)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


def made_once(tmp_path_factory, name, make):
    """Return a folder that the test processes share, filled by the first to ask."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


@pytest.fixture
def stand_in():
    with StandIn() as server:
        yield server
    # Another test's server may get the same port, and must not inherit a pause or a cap.
    throttle._throttles.clear()


@pytest.fixture(scope="session")
def toy_home(tmp_path_factory):
    """A home that holds the toy model, shared by the whole session."""
    from app.jobs.processes import can_run_models

    require(can_run_models(), "the train extra")
    from training.toy.model import toy_model

    return made_once(tmp_path_factory, "toy-home", toy_model)


@pytest.fixture
def home_with_toy(home, toy_home):
    """This test's own SIM2HUMAN_HOME, spared the making of the toy model."""
    shutil.copytree(toy_home / "toy-model", home / "toy-model")
    return home


class ToyRuns(Mapping):
    """Trains a condition when it is first asked for."""

    def __init__(self, home, tmp_path_factory):
        self.home, self.tmp_path_factory = home, tmp_path_factory

    def __getitem__(self, condition):
        from training.recipes.load import load_recipe
        from training.trainer.training_run import train

        def make(folder):
            recipe, out = load_recipe(f"toy/{condition}"), folder / condition
            train(recipe, out, resume=False, home=self.home, data=folder, progress=quiet)

        return made_once(self.tmp_path_factory, f"toy-{condition}", make) / condition

    def __iter__(self):
        return iter(WITH_A_SIMULATOR)

    def __len__(self):
        return len(WITH_A_SIMULATOR)


@pytest.fixture(scope="session")
def toy_runs(toy_home, tmp_path_factory):
    """Each condition's finished run folder. Copy one before changing it."""
    return ToyRuns(toy_home, tmp_path_factory)
