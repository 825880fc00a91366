"""An agent's copy of the repository. It is nothing but a patch, rebuilt for each command."""

from collections.abc import Mapping

from study.dialogue.model import storable
from study.tasks.coding import sandbox
from study.tasks.coding.dataset import Project
from study.tasks.coding.sandbox import GIVEN, Ran, SandboxError

COMMAND_SECONDS, SECONDS_TO_SET_UP = 60, 60
MAX_RESULT_BYTES, MAX_PATCH_BYTES = 4000, 1 << 20
NO_OUTPUT = "(No output.)"

_READY = b"ready\n"
_CHECK_OUT = f"""\
(tar -xf {GIVEN}/repo.tar --no-same-owner && git init -q -b base && git add -Af &&
  git commit -qm base && git tag start) >/tmp/log 2>&1 || {{ cat /tmp/log; exit 1; }}
echo ready
"""
# The output goes through a file, since a process in the background would hold a pipe open.
_COMMAND = """\
[ -s {given}/changes ] && git apply --whitespace=nowarn {given}/changes
cp -r .git {kept}/git
SECONDS=0
timeout -k 1 {seconds} bash {given}/command >{output}/all 2>&1
echo $? $((SECONDS >= {seconds})) $(stat -c %s {output}/all)
kill -9 -1 2>/dev/null
head -c {most} {output}/all | tr -d '\\0'
export GIT_DIR={kept}/git GIT_WORK_TREE={work}
(git add -A && git diff --cached --binary --no-renames start >{kept}/patch) >/dev/null 2>&1 &&
  printf '\\0' && cat {kept}/patch
"""


def in_a_copy(project: Project, script: str, files: Mapping[str, str], seconds: float) -> Ran:
    """Run a script in a fresh repository, whose one commit has the tag `start`."""
    given = {name: text.encode() for name, text in files.items()} | {"repo.tar": project.archive}
    ran = sandbox.run(
        _CHECK_OUT + script,
        seconds=seconds + SECONDS_TO_SET_UP,
        files=given,
        python=project.python,
        hidden=project.packages,
    )
    if not ran.output.startswith(_READY):
        raise SandboxError(f"the repository could not be set up: {ran.text[:300]}")
    return Ran(ran.output.removeprefix(_READY), ran.status)


def run_command(project: Project, patch: str, command: str) -> tuple[str, str]:
    """Return what the agent is told, and its patch as the command left it."""
    script = _COMMAND.format(
        given=GIVEN,
        work=sandbox.WORK,
        kept=sandbox.KEPT,
        output=sandbox.OUTPUT,
        seconds=COMMAND_SECONDS,
        most=MAX_RESULT_BYTES,
    )
    ran = in_a_copy(project, script, {"changes": patch, "command": command}, COMMAND_SECONDS)
    told, kept, changed = ran.output.partition(b"\0")
    numbers, _, output = storable(told.decode(errors="replace")).partition("\n")
    status, late, size, *_ = *numbers.split(), "", "", ""
    notes = []
    if size.isdecimal() and int(size) > MAX_RESULT_BYTES:
        notes.append(f"(Only the first {MAX_RESULT_BYTES:,} bytes are shown.)")
    if late == "1" and status != "0":
        notes.append(f"(It was stopped after {COMMAND_SECONDS} s.)")
    elif status != "0" and status.isdecimal():
        notes.append(f"(Exit status {status}.)")
    if kept and ran.status == 0 and len(changed) <= MAX_PATCH_BYTES and _is_text(changed):
        patch = changed.decode()
    else:
        notes.append("(Its changes were undone: they were too large, not UTF-8, or unreadable.)")
    return "\n".join([*filter(None, [output.rstrip()]), *notes]) or NO_OUTPUT, patch


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content
