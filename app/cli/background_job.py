"""Runs a long command for the console: stops when asked, and leaves word of how it ended."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from app.cli.as_editor import as_an_editor
from app.jobs.background import Job
from study.common.errors import UserError
from study.common.files import write_text
from study.dialogue.model import storable


def _stop_when_asked(job: Job) -> None:
    # It signals itself, so no process id is ever stored, to be recycled later.
    while not job.stop_request.exists():
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def main(job: Job, arguments: list[str]) -> None:
    threading.Thread(target=_stop_when_asked, args=[job], daemon=True).start()
    try:
        from app.cli.main import cli

        with as_an_editor():
            interrupted = cli(arguments, prog_name="sim2human", standalone_mode=False)
    except UserError as error:
        write_text(job.ending, storable(str(error)))
        sys.exit(f"Error: {error}")
    except Exception as error:
        write_text(job.ending, storable(f"{type(error).__name__}: {error}"))
        raise
    write_text(job.ending, "Its process was interrupted." if interrupted else "")


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])), sys.argv[2:])
