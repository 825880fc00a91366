"""Several workers on one socket, each started again when it dies.

uvicorn's own supervisor does not serve. It can't run our `Server`, which ends the replies before
it waits for their streams. Its workers outlive it if it is killed, and it stops them all if one
fails to start, as when the database is briefly down. Nor can it tend the shared model server.
"""

import logging
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from app.jobs.metrics import SHARED_FOLDER
from app.jobs.processes import ChildServer, LocalServer, can_run_models
from app.participants.chat.replies import GRACE_SECONDS
from app.storage.database import UNAVAILABLE, Database
from app.studies.readiness import keep_models_ready

logger = logging.getLogger(__name__)

LOOK_EVERY_SECONDS = 1
# The metrics' files are mapped into memory, and writing to one on a full disk kills a process.
_IN_MEMORY = Path("/dev/shm")


def supervise(listener: socket.socket, database: Database, local: LocalServer, count: int) -> None:
    """Return after a signal, once every worker has finished."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    place = _IN_MEMORY if _IN_MEMORY.is_dir() else None
    with TemporaryDirectory(prefix="sim2human-", dir=place) as folder:
        alarm = Path(folder, "model-server-keeps-dying")
        workers = [ChildServer(listener, {SHARED_FOLDER: folder}) for _ in range(count)]
        try:
            while not stopping.is_set():
                for worker in workers:
                    if worker.has_started and not worker.is_running:
                        logger.error("A worker stopped, and is being started again.")
                    addresses = local.address, local.functions.address
                    worker.keep_running("worker", *addresses, str(alarm))
                _tend_models(database, local, alarm)
                stopping.wait(LOOK_EVERY_SECONDS)
        finally:
            # Or connections would queue here, with nobody to take them.
            listener.close()
            for worker in workers:
                worker.ask_to_stop()
            for worker in workers:
                worker.stop(within_seconds=GRACE_SECONDS + 10)


def _tend_models(database: Database, local: LocalServer, alarm: Path) -> None:
    with suppress(*UNAVAILABLE):
        keep_models_ready(database, local)
    if local.is_asked_for and can_run_models():
        local.url()
    local.revive()
    with suppress(OSError):
        if local.keeps_dying:
            alarm.touch()
        else:
            alarm.unlink()
