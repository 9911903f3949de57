"""The agent looks for new jobs just after one ends, and only if they would take much memory."""

import math
import select
import subprocess
from types import SimpleNamespace

import pytest

from tests.inside.harness import MIB
from tui.inside.governor.arrivals import Arrivals

LIMIT = 1000 * MIB
AMPLE_PER_SLOT = 4000 * MIB


def job(pid=0, mib=0, started=False):
    return SimpleNamespace(root=SimpleNamespace(pid=pid), memory=mib * MIB, started=started)


@pytest.fixture
def running():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def test_a_jobs_end_wakes_the_agent_once_and_it_polls_for_a_moment(running):
    arrivals = Arrivals(0, AMPLE_PER_SLOT)
    arrivals.review([job(running.pid, started=True), job(mib=50)], LIMIT, 1)
    if not arrivals.exits.is_supported:
        pytest.skip("this kernel has no pidfd_open")
    assert arrivals.wait_s(1, has_news=False) == math.inf
    running.stdin.close()
    assert select.select([arrivals.exits], [], [], 30)[0]
    assert arrivals.exits.count_new() == 1
    assert arrivals.wait_s(2, has_news=True) < 0.01
    assert not select.select([arrivals.exits], [], [], 0)[0]
    assert arrivals.wait_s(3, has_news=False) == math.inf
    arrivals.stop()


def test_waiting_jobs_that_stay_tiny_cause_no_polling(running):
    arrivals = Arrivals(0, AMPLE_PER_SLOT)
    arrivals.review([job(running.pid, started=True), *[job(mib=1)] * 200], LIMIT, 1)
    running.stdin.close()
    running.wait()
    assert arrivals.exits.count_new() == 0
    assert arrivals.wait_s(2, has_news=True) == math.inf


def test_without_pidfds_it_polls_all_the_time(running, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    arrivals = Arrivals(0, AMPLE_PER_SLOT)
    arrivals.review([job(running.pid, started=True), job(mib=50)], LIMIT, 1)
    assert arrivals.wait_s(100, has_news=False) < 0.01
