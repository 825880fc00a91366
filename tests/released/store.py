"""Stores what this version's users would, for later versions' tests to open.

Run it as `python -m tests.released.store` before a release that changes a format or the public
interface. An archive that a release has shipped with is never made again.
"""

import json
import os
import shutil
import tarfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from app.storage.tables import Status
from tests.released.interface import public_interface
from tests.support.cli import sim2human
from tests.support.model_stand_in import StandIn
from tests.support.protocols import protocol_data, write_protocol
from tests.support.site import Site

HERE = Path(__file__).resolve().parent
RECIPE = """\
extends = "toy/population"
update = { steps = 2 }
selection = { every = 1, episodes = 2 }
"""
IMPORT = """\
format = 1
title = "A made-up table"
arms = ["old", "new"]
outcomes = [{ name = "quality", primary = true, minimum = 1, maximum = 7 }]
contrasts = [{ outcome = "quality", control = "old" }]
"""
TABLE = "arm,quality\nold,2\nold,4\nold,3\nnew,5\nnew,7\nnew,4\n"


def run(command):
    result = sim2human(*command.split())
    assert result.status == 0, result.stderr


def store_studies(site):
    """One study is over, and the other has someone in mid-chat. Scripts play everyone."""
    site.open_study(title="Scripted test data")
    for number in range(12):
        if number == 4:
            write_protocol(Path(), protocol_data(site.model_url, title="Scripted data, amended"))
            run("study amend persuasion protocol.toml --reason Clearer")
        person = site.person().reach_chat().chat(f'Ça "va"? 🙂 {number}')
        person.finish(f"{number % 5 * 0.5:.2f}")
    person.get(f"{person.here}/withdraw")
    person.submit()
    site.move(Status.CLOSED)
    site.open_study(name="ongoing", title="Scripted test data")
    person = site.person(site.link(study="ongoing")).reach_chat().chat("Back in a moment.")
    chat = {"link": person.link, "messages": person.messages}
    Path("chat.json").write_text(json.dumps(chat))


def store_everything(home):
    with StandIn() as stand_in, Site(home, stand_in.url) as site:
        store_studies(site)
    for name, text in {"recipe.toml": RECIPE, "import.toml": IMPORT, "table.csv": TABLE}.items():
        Path(name).write_text(text)
    run("export persuasion --out export")
    run("backup --out backup.zip")
    shutil.copy(home / "sim2human.db", ".")
    run("import table.csv --protocol import.toml --out imported")
    run("simulator fit export --control dynamic --model toy --out simulator")
    run("train recipe.toml --out run")
    Path("interface.txt").write_text("".join(f"{line}\n" for line in sorted(public_interface())))


if __name__ == "__main__":
    with TemporaryDirectory() as home, TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(SIM2HUMAN_HOME=home, SIM2HUMAN_DATABASE_URL="")
        store_everything(Path(home))
        with tarfile.open(HERE / f"{version('sim2human')}.tar.xz", "x:xz") as archive:
            archive.add(".")
