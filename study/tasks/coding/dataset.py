"""Reads CooperBench's layout: `REPO_task/taskID/featureN/`, beside a clone of each repository."""

import io
import re
import shlex
import subprocess
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations
from pathlib import Path

from study.common.corpora import data_folder
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.task import Scenario

COOPERBENCH = "cooperbench"
EXAMPLE = Path(__file__).parent / "example"
EXAMPLE_PREFIX = "example_"


@dataclass(frozen=True)
class Feature:
    number: int
    description: str
    solution: str
    tests: str


@dataclass(frozen=True)
class Project:
    """What CooperBench calls a task: one repository at one commit, with its features."""

    folder: Path

    @property
    def name(self) -> str:
        repository = self.folder.parent.name.removesuffix("_task")
        return f"{repository}-{self.folder.name.removeprefix('task')}"

    @cached_property
    def features(self) -> Mapping[int, Feature]:
        numbers = (one.name.removeprefix("feature") for one in self.folder.glob("feature*/"))
        names = ("feature.md", "feature.patch", "tests.patch")
        return {
            number: Feature(number, *(self._text(f"feature{number}/{name}") for name in names))
            for number in sorted(int(one) for one in numbers if one.isdecimal())
        }

    @cached_property
    def test_arguments(self) -> list[str] | None:
        """What its runner gives pytest, if that is a plain command. The runner itself calls pip."""
        pattern = r"^(?:timeout \d+ )?python3? -m pytest ([^$|&;<>`\\\n]+)$"
        found = re.findall(pattern, self._text("runner.sh").replace("\r", ""), re.MULTILINE)
        return shlex.split(found[0]) if len(found) == 1 else None

    @cached_property
    def origin(self) -> tuple[str, str]:
        """The repository's address and its commit."""
        text = self._text("Dockerfile")
        address, commit = (
            re.search(r"git clone (\S+)", text),
            re.search(r"git checkout (\w+)", text),
        )
        if not (address and commit):
            raise UserError(f"{self.folder / 'Dockerfile'} names no repository and commit.")
        return address[1], commit[1]

    @property
    def clone(self) -> Path:
        name = self.origin[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
        return self.folder.parents[2] / "repos" / name

    @property
    def is_bundled(self) -> bool:
        return (self.folder / "repo").is_dir()

    @property
    def python(self) -> Path | None:
        """An environment that the user has made for this repository."""
        own = None if self.is_bundled else self.clone.with_name(f"{self.clone.name}.venv")
        return own if own and own.is_dir() else None

    @property
    def obstacle(self) -> str | None:
        if self.test_arguments is None:
            return "its runner.sh has no plain pytest command"
        if not (self.is_bundled or self.clone.is_dir()):
            return f"it needs: git clone {self.origin[0]} {self.clone}"
        return None

    @cached_property
    def archive(self) -> bytes:
        """The files at its commit, with no history, since that holds the real solutions."""
        if self.is_bundled:
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
                tar.add(self.folder / "repo", ".", filter=_without_caches)
            return packed.getvalue()
        command = ["git", "-C", str(self.clone), "archive", self.origin[1]]
        if (ran := subprocess.run(command, capture_output=True, check=False)).returncode:
            raise UserError(
                f"{self.clone} lacks the commit {self.origin[1]}, which {self.name} starts from. "
                "Fetch its whole history."
            )
        return ran.stdout

    @cached_property
    def packages(self) -> list[str]:
        with tarfile.open(fileobj=io.BytesIO(self.archive)) as tar:
            names = "\n".join(tar.getnames())
        return re.findall(r"^(?:\./)?(?:src/)?(\w+)/__init__\.py$", names, re.MULTILINE)

    @cached_property
    def sha256(self) -> str:
        features = [(one.description, one.tests) for one in self.features.values()]
        return digest([features, self.test_arguments, self.is_bundled or self.origin[1]])

    def pairs(self) -> Iterator["Pair"]:
        """Each pair comes twice, so that the policy gets either feature."""
        return (Pair(self, *features) for features in permutations(self.features.values(), 2))

    def _text(self, name: str) -> str:
        try:
            # A patch must keep its line ends.
            return (self.folder / name).read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            raise UserError(
                f"{self.folder / name} is missing or is not UTF-8. Restore CooperBench's dataset."
            ) from None


def _without_caches(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if "__pycache__" in member.name else member


@dataclass(frozen=True)
class Pair:
    """A project, with the feature that each of the two agents is to add."""

    project: Project
    policy: Feature
    partner: Feature

    @property
    def scenario(self) -> Scenario:
        return Scenario(f"{self.project.name}-{self.policy.number}-{self.partner.number}")


@cache
def projects_in(dataset: Path) -> dict[str, Project]:
    return {one.name: one for one in map(Project, sorted(dataset.glob("*_task/task*/")))}


def cooperbench_folder() -> Path:
    return data_folder() / COOPERBENCH / "dataset"


def cooperbench() -> dict[str, Project]:
    if not (projects := projects_in(folder := cooperbench_folder())):
        raise UserError(
            f"{folder} has no tasks. Run: git clone https://github.com/cooperbench/CooperBench "
            f"{folder.parent}"
        )
    return projects


def find_pair(scenario_id: str) -> Pair:
    projects = projects_in(EXAMPLE) if scenario_id.startswith(EXAMPLE_PREFIX) else cooperbench()
    found = re.fullmatch(r"(.+)-([0-9]{1,6})-([0-9]{1,6})", scenario_id)
    if found and (project := projects.get(found[1])):
        one, other = (project.features.get(int(number)) for number in found.groups()[1:])
        if one and other and one != other:
            return Pair(project, one, other)
    raise UserError(
        f"There is no pair {scenario_id!r:.80}. Name a task and two of its features, as in "
        f"{next(iter(projects))}-1-2."
    )
