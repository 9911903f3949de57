"""Starts the agent under a parent that does nothing but clean up after it."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import sys
import time
import traceback
from typing import Callable

from ..governor.journal import OutputJournal
from ..linux import kill, system
from .relay import SOCKET
from .setup import Setup

_LOCK_WAIT_S = 10.0


def _take_lock() -> None:
    """The keeper and the agent hold it for as long as either lives."""
    lock = os.open("lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise OSError("an earlier agent of this run is still alive") from None
            time.sleep(0.05)


def _discard_unfinished(setup: Setup) -> int:
    with system.acting_as(setup.identity):
        return len(OutputJournal(setup.journal).recover())


def sweep(setup: Setup) -> None:
    """End what an earlier attempt left, and print how much that was."""
    with system.acting_as(setup.identity):
        os.makedirs(setup.folder, mode=0o700, exist_ok=True)
    os.chdir(setup.folder)
    ran_before = os.path.exists("lock")
    ended = kill.end_all(kill.SurvivorFinder(setup.marker, setup.identity)) if ran_before else ()
    _take_lock()
    print(json.dumps({"processes": len(ended), "targets": _discard_unfinished(setup)}), flush=True)


def _fork(work: Callable[[], None]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(0)
    return pid


def start(setup: Setup) -> None:
    """Returns once a relay can connect."""
    sweep(setup)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(SOCKET)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET)
    listener.listen(8)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o644)
    _fork(lambda: _keep(setup, listener, log))


def _keep(setup: Setup, listener: socket.socket, log: int) -> None:
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for source, stream in ((nothing, 0), (nothing, 1), (log, 2)):
        os.dup2(source, stream)
    system.adopt_orphans()
    # The agent sees the end of this pipe when the keeper dies.
    lifeline, kept_end = os.pipe()

    def run_agent() -> None:
        os.close(kept_end)
        from .server import AgentServer

        AgentServer(setup, listener, lifeline).serve()

    agent = _fork(run_agent)
    listener.close()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(agent, signal.SIGTERM))
    while os.wait()[0] != agent:
        pass
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    kill.end_all(kill.own_descendants)
    _discard_unfinished(setup)
    kill.reap_children()
