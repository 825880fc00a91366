"""Every install command resolves on each Python that we claim. Resolving needs PyPI and uv."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import distributions

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.needs import ROOT

UV = os.environ.get("TEST_UV")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DEBIAN_12 = "3.11.2"
CLAIMED = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
SOURCES = ["README.md", "Makefile", "Dockerfile", "docs/**/*.md", "app/**/*.py", "study/**/*.py"]
# To the end of a line, a code span or a message.
INSTALL = re.compile(r"""pip install ((?:"[^"\n]+"|[^"'`#&\n])+)""")


def install_commands():
    files = [file for pattern in SOURCES for file in ROOT.glob(pattern)]
    found = {one.strip() for file in files for one in INSTALL.findall(file.read_text("utf-8"))}
    # The Dockerfile's argument.
    return sorted({one.replace("${EXTRAS}", extras) for one in found for extras in ("", "[train]")})


def test_the_pins_that_are_installed_allow_debians_python():
    """A `pip freeze` on a later Python brings in pins that don't, and this needs no network."""
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8").split()
    needs = {
        pin: metadata.get("Requires-Python", "")
        for metadata in (one.metadata for one in distributions())
        if (pin := f"{metadata['Name']}=={metadata['Version']}") in pins
    }

    assert needs
    assert {pin: need for pin, need in needs.items() if DEBIAN_12 not in SpecifierSet(need)} == {}


@pytest.mark.downloads
@pytest.mark.skipif(not UV, reason="needs TEST_UV, the path of a uv program, and PyPI")
@pytest.mark.parametrize("python", [DEBIAN_12, *CLAIMED[1:]])
def test_every_install_command_resolves_to_wheels(python, tmp_path):
    platform = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_36"]
    resolve = [UV, "pip", "install", "--dry-run", "--only-binary", ":all:", *platform]
    resolve += ["--python", sys.executable, "--target", tmp_path]
    commands = install_commands()

    assert commands
    for command in commands:
        words = [word for word in shlex.split(command) if word != "--no-cache-dir"]
        done = subprocess.run([*resolve, *words], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, f"pip install {command}\n{done.stderr}"
        # An unknown extra is only a warning.
        assert "does not have an extra" not in done.stderr, command
