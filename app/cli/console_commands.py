"""Runs a command for the console, which is not trusted with keys as the command line is.

With `--job FOLDER` first, the command stops when asked, and leaves word of how it ended.
"""

import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager
from pathlib import Path

from app.cli.main import cli, run
from app.jobs.background import Job
from app.settings import Settings
from app.storage.opening import open_database
from study.common.errors import UserError
from study.common.files import write_text
from study.dialogue.model import storable


def _bound_keys_only() -> AbstractContextManager[object]:
    """While a process has the database open, it sends keys only where they are bound."""
    return open_database(Settings(), create=False, migrate=False)


def _stop_when_asked(job: Job) -> None:
    # It signals itself, so no process id is ever stored, to be recycled later.
    while not job.stop_request.exists():
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_job(job: Job, arguments: list[str]) -> None:
    threading.Thread(target=_stop_when_asked, args=[job], daemon=True).start()
    try:
        with _bound_keys_only():
            interrupted = cli(arguments, prog_name="sim2human", standalone_mode=False)
    except UserError as error:
        write_text(job.ending, storable(str(error)))
        sys.exit(f"Error: {error}")
    except Exception as error:
        write_text(job.ending, storable(f"{type(error).__name__}: {error}"))
        raise
    write_text(job.ending, "Its process was interrupted." if interrupted else "")


if __name__ == "__main__":
    if sys.argv[1] == "--job":
        _run_job(Job(Path(sys.argv[2])), sys.argv[3:])
    else:
        with _bound_keys_only():
            run()
