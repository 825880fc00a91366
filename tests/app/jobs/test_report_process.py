import os
import signal

import psutil
import pytest

from app.jobs.report_process import ReportProcess


@pytest.fixture
def reports(home):
    process = ReportProcess()
    yield process
    process.stop()


def test_results_and_errors_come_back_from_one_child_which_ends_when_stopped(reports):
    child = reports.run(os.getpid)

    assert reports.run(int, "ff", base=16) == 255
    with pytest.raises(FileNotFoundError):
        reports.run(os.stat, "no such file")
    assert reports.run(os.getpid) == child != os.getpid()
    reports.stop()
    assert not psutil.pid_exists(child)


def test_a_child_that_has_died_is_replaced(reports):
    os.kill(first := reports.run(os.getpid), signal.SIGKILL)

    assert reports.run(os.getpid) != first
