"""Merges two patches and runs both features' tests, by CooperBench's steps."""

import hmac
import re
import shlex
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from study.common.documents import Document
from study.common.errors import UserError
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
    # A patch can hide these from `cleaned`, by leaving out git's header.
    "test_*.py",
    "*_test.py",
    "test/**/*.py",
    "tests/**/*.py",
)
_WITNESS = Path(__file__).with_name("witness.py")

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
timeout -k 1 {seconds} python -I -B {given}/witness -p no:cacheprovider {arguments}
echo status $? >&3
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


@dataclass(frozen=True)
class Run:
    # As pytest's process gave it, so "passed" is only a claim.
    result: Tests
    log: str = ""
    # What the witness saw each test do.
    seen: frozenset[str] = frozenset()


def run_tests(project: Project, patch: str, feature: Feature) -> tuple[Tests, str]:
    """Return the result, and the end of pytest's output.

    Each test that passes with the feature's reference patch must be seen to pass with this one.
    """
    reference = reference_run(project, feature)
    if reference.result != "passed":
        raise SandboxError(f"the reference patch of feature {feature.number} fails its own tests")
    run = reference if patch == cleaned(feature.solution) else _run(project, patch, feature)
    is_forged = run.result == "passed" and not run.seen >= reference.seen
    return "failed" if is_forged else run.result, run.log


@cache
def reference_run(project: Project, feature: Feature) -> Run:
    return _run(project, cleaned(feature.solution), feature)


def _run(project: Project, patch: str, feature: Feature) -> Run:
    script = _TEST.format(
        given=GIVEN,
        runners_files=shlex.join(f":(glob,icase)**/{name}" for name in _RUNNERS_FILES),
        seconds=TEST_SECONDS,
        arguments=shlex.join(project.test_arguments or ()),
    )
    witness = _WITNESS.read_text(encoding="utf-8")
    files = {"merged": patch, "tests": feature.tests, "witness": witness}
    ran = in_a_copy(project, script, files, TEST_SECONDS)
    stage, _, rest = ran.text.partition("\n")
    if stage == "unapplied":
        return Run("tests_did_not_apply")
    if stage != "testing":
        raise SandboxError("the merged patch could not be applied")
    told, _, ending = rest.partition("status ")
    status, _, log = ending.partition("\n")
    if status == "124" or ran.status is None:
        return Run("hung", log)
    seen = _signed_facts(told)
    return Run("passed" if status == "0" and seen else "failed", log, seen)


def _signed_facts(told: str) -> frozenset[str]:
    """The first line is the key. Each of the others is a fact's digest and its signature."""
    key, *lines = told.split("\n")
    return frozenset(
        digest
        for digest, _, signature in (line.partition(" ") for line in lines)
        if signature == hmac.digest(key.encode(), digest.encode(), "sha256").hex()[:16]
    )


def judge(pair: Pair, policy_patch: str, partner_patch: str) -> Verdict:
    # The lower feature is merged into the higher, whoever wrote it.
    step = 1 if pair.policy.number < pair.partner.number else -1
    how, applied, merged = merge(pair.project, *(policy_patch, partner_patch)[::step])
    one, other = (
        "not_run" if how == "error" else _tested(pair.project, merged, feature)
        for feature in (pair.policy, pair.partner)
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
        run = reference_run(project, feature)
    except SandboxError as error:
        raise UserError(f"{project.name} can't be run: {error}.") from None
    if run.result != "passed":
        raise UserError(
            f"In {project.name}, a reference patch does not pass its own tests here. Give the "
            f"repository an environment, or remove its clone.\n{run.log[-600:]}"
        )
