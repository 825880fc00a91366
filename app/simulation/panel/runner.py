"""Takes up the panel jobs that no worker holds: new ones, and those that a restart left."""

import threading

from app.jobs.processes import LocalServer
from app.simulation.panel import jobs
from app.simulation.panel.playing import Round
from app.storage.database import Database
from app.storage.tables import Study
from study.dialogue.client import Retries


class Panels:
    def __init__(self, database: Database, local: LocalServer, retries: Retries) -> None:
        self._database, self._local, self._retries = database, local, retries
        self._threads: dict[int, threading.Thread] = {}
        self._halt = threading.Event()
        self._lock = threading.Lock()

    def tend(self) -> None:
        with self._lock:
            if self._halt.is_set():
                return
            self._threads = {study: one for study, one in self._threads.items() if one.is_alive()}
            with self._database.read() as db:
                free = jobs.abandoned(db, besides=self._threads)
            for study_id in free:
                self._take_up(study_id)

    def hand_over(self) -> None:
        """Stop, and let the next worker begin at once."""
        with self._lock:
            self._halt.set()
        for thread in self._threads.values():
            thread.join()

    def _take_up(self, study_id: int) -> None:
        with self._database.write() as db:
            number = jobs.claim(db, db.get_one(Study, study_id))
        if number is not None:
            round = Round(self._database, self._local, study_id, number, self._retries, self._halt)
            self._threads[study_id] = threading.Thread(target=round.play, daemon=True)
            self._threads[study_id].start()
