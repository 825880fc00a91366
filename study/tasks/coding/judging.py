"""Merges two patches and runs both features' tests, by CooperBench's steps."""

import re
import shlex
from functools import cache, lru_cache
from typing import Literal

from study.documents import Document
from study.errors import UserError
from study.tasks.coding.dataset import Feature, Pair, Project
from study.tasks.coding.sandbox import GIVEN, SandboxError
from study.tasks.coding.workspace import in_a_copy

TEST_SECONDS = 600
_TEST_FILES = ("/test_", "/tests/", "/test/", "_test.py", "tests.py")
# A reward would soon teach a policy to change these, so they are put back before a test.
_RUNNERS_FILES = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
)
# As `python -m pytest`, but no file of the repository can stand in for pytest or run before it.
_PYTEST = """\
import os, runpy, sys, pytest
sys.path[:0] = [os.getcwd(), *os.environ["PYTHONPATH"].split(":")]
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
"""

Merge = Literal["clean", "conflicts", "missing_input", "error"]
Tests = Literal["passed", "failed", "hung", "tests_did_not_apply", "not_run"]

_MERGE = f"""\
exec 3>&1 >/dev/null 2>&1
applied=
for branch in first second; do
  git checkout -q -b $branch start
  patch={GIVEN}/$branch
  if [ ! -s $patch ] || git apply $patch || git apply --3way $patch; then
    applied="$applied 1"
  else
    applied="$applied 0"
    git reset -q --hard start && git clean -qfdx
  fi
  git add -Af && git commit -q --allow-empty -m $branch || exit 1
done
merge=clean
if ! git merge -q --no-edit first; then
  merge=conflicts
  git reset -q --hard second
  echo '* merge=union' >.git/info/attributes
  git merge -q --no-edit first || merge=error
fi
echo $merge $applied >&3
git diff --binary start HEAD >&3
"""
_TEST = """\
exec 3>&1 >/tmp/log 2>&1
if [ -s {given}/merged ]; then git apply --index {given}/merged || exit 1; fi
git diff --cached --name-only --no-renames -z start -- {runners_files} |
  xargs -0r git --literal-pathspecs restore --source=start --staged --worktree --
tests={given}/tests
git apply --ignore-whitespace $tests || git apply --3way $tests || {{ echo unapplied >&3; exit; }}
echo testing >&3
timeout -k 1 {seconds} python -I -B -c {pytest} -p no:cacheprovider {arguments}
echo $? >&3
tail -c 2000 /tmp/log >&3
"""


class Verdict(Document):
    merge: Merge
    # Each of these is the policy's, and then its partner's.
    applied: tuple[bool, bool]
    tests: tuple[Tests, Tests]

    @property
    def succeeded(self) -> bool:
        return self.tests == ("passed", "passed")

    @property
    def reason(self) -> str:
        if self.succeeded:
            return "both_passed"
        if self.merge == "error":
            return "merge_failed"
        if not all(self.applied):
            return "patch_did_not_apply"
        if "hung" in self.tests:
            return "tests_hung"
        return "merge_conflict" if self.merge == "conflicts" else "tests_failed"


def cleaned(patch: str) -> str:
    """Undo a shell's quoting, and drop the changes to tests."""
    files = re.split(r"(?m)^(?=diff --git )", patch.replace("'\\''", "'"))
    kept = "".join(
        one for one in files if not any(part in one.partition("\n")[0] for part in _TEST_FILES)
    )
    return "" if not kept.strip() else kept if kept.endswith("\n") else f"{kept}\n"


def merge(project: Project, first: str, second: str) -> tuple[Merge, tuple[bool, bool], str]:
    """Return how it went, whether each patch applied, and the merged patch."""
    ran = in_a_copy(project, _MERGE, {"first": cleaned(first), "second": cleaned(second)}, 60)
    head, _, merged = ran.text.partition("\n")
    if ran.status != 0 or not (found := re.fullmatch(r"(\w+) ([01]) ([01])", head)):
        raise SandboxError("git could not merge")
    applied = found[2] == "1", found[3] == "1"
    how: Merge = "clean" if found[1] == "clean" else "conflicts"
    return (
        "error" if found[1] == "error" else how if all(applied) else "missing_input",
        applied,
        merged,
    )


def run_tests(project: Project, patch: str, feature: Feature) -> tuple[Tests, str]:
    """Return the result, and the end of pytest's output."""
    script = _TEST.format(
        given=GIVEN,
        runners_files=shlex.join(f":(glob)**/{name}" for name in _RUNNERS_FILES),
        seconds=TEST_SECONDS,
        pytest=shlex.quote(_PYTEST),
        arguments=shlex.join(project.test_arguments or ()),
    )
    ran = in_a_copy(project, script, {"merged": patch, "tests": feature.tests}, TEST_SECONDS)
    stage, status, log = (*ran.text.split("\n", 2), "", "")[:3]
    if stage == "unapplied":
        return "tests_did_not_apply", ""
    if stage != "testing":
        raise SandboxError("the merged patch could not be applied")
    if status == "124" or ran.status is None:
        return "hung", log
    return "passed" if status == "0" and re.search(r"\b[1-9]\d* passed", log) else "failed", log


def judge(pair: Pair, policys: str, partners: str) -> Verdict:
    # The lower feature is merged into the higher, whoever wrote it.
    step = 1 if pair.policys.number < pair.partners.number else -1
    how, applied, merged = merge(pair.project, *(policys, partners)[::step])
    one, other = (
        "not_run" if how == "error" else _tested(pair.project, merged, feature)
        for feature in (pair.policys, pair.partners)
    )
    return Verdict(merge=how, applied=applied[::step], tests=(one, other))


# Many episodes of a group leave the same code.
@lru_cache(maxsize=1024)
def _tested(project: Project, patch: str, feature: Feature) -> Tests:
    return run_tests(project, patch, feature)[0]


@cache
def require_working(project: Project) -> None:
    """A missing dependency would otherwise be scored as the agents' failure."""
    feature = next(iter(project.features.values()))
    try:
        result, log = run_tests(project, cleaned(feature.solution), feature)
    except SandboxError as error:
        raise UserError(f"{project.name} can't be run: {error}.") from None
    if result != "passed":
        raise UserError(
            f"In {project.name}, a reference patch does not pass its own tests here. Give the "
            f"repository an environment, or remove its clone.\n{log[-600:]}"
        )
