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
from typing import Callable, List

from ..governor.journal import OutputJournal
from ..governor.last_writes import let_writes_finish
from ..governor.outputs import unfinished_targets
from ..governor.set_aside import SetAside
from ..linux import cgroups, kill, procfs, system
from . import untold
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


def _end_and_clear(setup: Setup, find: Callable[[], List[int]]) -> int:
    """End a dead agent's processes, and set aside what they were writing. Returns their number."""
    survivors = find()
    for pid in survivors:
        procfs.send(pid, signal.SIGSTOP)
    with system.acting_as(setup.identity):
        let_writes_finish(survivors)
    survivors = find()
    journal, set_aside = OutputJournal(setup.journal), SetAside(setup.set_aside, setup.source)
    with system.acting_as(setup.identity):
        half_written = journal.half_written(survivors) + unfinished_targets(survivors)
        # First before the signals, at which make would delete them.
        set_aside.move_doubtful(half_written)
    ended = kill.end_all(find)
    with system.acting_as(setup.identity):
        set_aside.move_doubtful(half_written)
        journal.clear()
    untold.add(set_aside.take_sentences())
    return len(ended)


def sweep(setup: Setup) -> None:
    """End what an earlier attempt left, and print what that was."""
    with system.acting_as(setup.identity):
        os.makedirs(setup.folder, mode=0o700, exist_ok=True)
    os.chdir(setup.folder)
    ran_before = os.path.exists("lock")
    find = kill.SurvivorFinder(setup.marker, setup.identity) if ran_before else list
    # An agent that still lives clears up after itself, and has the last word on its journal.
    agents = [pid for pid in find() if kill.is_agent(pid, setup.marker)]
    ended = len(kill.end_all(lambda: [pid for pid in find() if pid in agents], kill_after_s=6))
    ended += _end_and_clear(setup, find)
    _take_lock()
    views = {controller: cgroups.own_view(controller) for controller in ("memory", "cpu")}
    print(json.dumps({"processes": ended, "files": untold.take(), "cgroups": views}), flush=True)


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
    _end_and_clear(setup, kill.own_descendants)
    kill.reap_children()
