"""Runs a shell script in bubblewrap. Nothing that a model wrote is run anywhere else."""

import os
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from tempfile import TemporaryDirectory

import study
from study.common.errors import UserError
from study.dialogue.episode import StopReason
from study.dialogue.model import ModelError, storable

MEMORY_BYTES, DISK_BYTES, PROCESSES = 2 << 30, 512 << 20, 4096
# Of all that a script prints. A command's own output is cut much sooner.
MAX_OUTPUT_BYTES = 4 << 20
WORK, GIVEN = "/sandbox/repo", "/sandbox/given"
# For our own scripts, apart from where a command may fill the disk or tidy up.
KEPT, OUTPUT = "/sandbox/kept", "/sandbox/output"

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
_STARTED = b"started\n"
# More at once than there are cores, and a time limit would measure the crowd.
_places = threading.BoundedSemaphore(os.cpu_count() or 1)


class SandboxError(ModelError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the sandbox failed: {detail}", StopReason.SANDBOX_FAILED)


@dataclass(frozen=True)
class Ran:
    output: bytes
    # None if it was stopped, for its time or its output.
    status: int | None

    @property
    def text(self) -> str:
        return storable(self.output.decode(errors="replace"))


def run(
    script: str,
    *,
    seconds: float,
    files: Mapping[str, bytes] | None = None,
    python: Path | None = None,
    hidden: Sequence[str] = (),
) -> Ran:
    """`files` can be read under GIVEN. All that it writes is in memory, and lost."""
    with _places, TemporaryDirectory() as scratch:
        shared = {}
        for name, content in {**(files or {}), "script": script.encode()}.items():
            shared[name] = Path(scratch, name)
            shared[name].write_bytes(content)
        try:
            ran = _capture(_command(shared, python, hidden), seconds)
        except OSError as error:
            raise SandboxError(f"{error.filename}: {error.strerror}") from None
    # Only bubblewrap itself can print before this, so no command can pass for its failure.
    if not ran.output.startswith(_STARTED):
        raise SandboxError(ran.text.strip()[:300] or "it did not start")
    return Ran(ran.output.removeprefix(_STARTED), ran.status)


def _command(shared: Mapping[str, Path], python: Path | None, hidden: Sequence[str]) -> list[str]:
    prefix = python or Path(sys.prefix)
    interpreters = [prefix, Path(sys.base_prefix), (prefix / "bin/python").resolve().parents[1]]
    # A Python that is installed straight under /usr needs nothing more.
    homes = [str(one) for one in dict.fromkeys(interpreters) if one != Path("/")]
    # These hold solutions: a later release of the repository, and we ourselves, from a wheel.
    masked = [path for name in hidden for path in prefix.glob(f"lib/*/site-packages/{name}/")]
    ours = Path(study.__file__).parent
    masked += [ours] if any(map(ours.is_relative_to, homes)) else []
    environment = {
        "PATH": f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "PYTHONPATH": f"{WORK}/src:{WORK}",
        "PYTHONDONTWRITEBYTECODE": "1",
        # Our own environment's plugins have nothing to do with the repository's tests.
        **({} if python else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}),
        **{f"GIT_{who}_NAME": "agent" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "agent@example.org" for who in ("AUTHOR", "COMMITTER")},
    }
    options: list[Sequence[object]] = [
        ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
        *(("--setenv", name, value) for name, value in environment.items()),
        ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
        *(
            ("--size", DISK_BYTES, "--tmpfs", path)
            for path in ("/tmp", "/dev/shm", WORK, KEPT, OUTPUT)
        ),
        *(("--ro-bind-try", path, path) for path in (*_SYSTEM, *homes)),
        *(("--tmpfs", path, "--remount-ro", path) for path in masked),
        *(("--ro-bind", path, f"{GIVEN}/{name}") for name, path in shared.items()),
        ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORK),
    ]
    limits = f"ulimit -c 0 -v {MEMORY_BYTES >> 10} -u {PROCESSES}"
    start = f"{limits} && echo started && exec bash {GIVEN}/script"
    flat = (str(word) for option in options for word in option)
    return [shutil.which("bwrap") or "bwrap", *flat, "bash", "-c", start]


def _capture(command: Sequence[str], seconds: float) -> Ran:
    # Inside, the environment of bubblewrap's own first process can be read from /proc.
    with Popen(command, env={}, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT) as process:
        assert process.stdout
        alarm = threading.Timer(seconds, process.kill)
        alarm.start()
        try:
            output = process.stdout.read(MAX_OUTPUT_BYTES)
            if len(output) == MAX_OUTPUT_BYTES:
                process.kill()
            status = process.wait()
        finally:
            alarm.cancel()
            process.kill()
    return Ran(output, None if status < 0 else status)


@cache
def require_sandbox() -> None:
    if not shutil.which("bwrap"):
        raise UserError(
            "Paired coding runs a model's commands, and only ever in a sandbox. Install "
            "bubblewrap, as with: apt install bubblewrap"
        )
    try:
        ran = run("git --version && python -c 'import pytest'", seconds=120)
    except SandboxError as error:
        raise UserError(
            f"Paired coding needs a sandbox, and {error}. Use bubblewrap 0.7 or later, on a system "
            "that allows user namespaces."
        ) from None
    if ran.status != 0:
        raise UserError(
            "Paired coding needs git, and pytest from the `coding` extra. Install git, and in a "
            'clone of sim2human, run: pip install ".[coding]"'
        )
