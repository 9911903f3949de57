"""The agent's one loop: it serves the supervisor's link, and ticks the present step."""

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import time
from typing import Dict, List, Optional

from ..governor import claims, surroundings
from ..governor.budget import Budget
from ..governor.claims import Claim, Peer
from ..governor.governor import AgentControls
from ..governor.records import Records
from ..linux import system
from . import launch, wire
from .adoption import AdoptionRunner
from .setup import Setup
from .spool import Spool
from .step import StepRunner

_REPORT_EVERY_S = 0.5
# A report on more jobs than a screen shows is costly, so those are made half as often.
_MANY_JOBS = 64
# Claims are exchanged this often while runs wait for memory they share, and for the second figure
# after a step begins, since others may be starting too.
_CLAIM_EVERY_S = 0.15
_STARTING_S = 2.0
# The supervisor sends something every second. An exec can silently outlive its client.
_SILENCE_S = 120.0
# Beyond these the build's output is left in its pipe, and the build waits.
_SPOOL_LINKED_BYTES = 2 << 20
_SPOOL_UNLINKED_BYTES = 64 << 20
# Gathered output may wait this much longer for a tick, which saves waking twice.
_READ_SLACK_S = 0.1
_CHUNK = 1 << 18
_ALLOCATIONS_PER_COLLECTION = 20000
_CREDENTIALS = struct.Struct("3i")


class AgentServer:
    def __init__(self, setup: Setup, listener: socket.socket, lifeline: int) -> None:
        self._setup = setup
        self._listener = listener
        self._lifeline = lifeline
        self._spool = Spool()
        self._link: Optional[socket.socket] = None
        self._decoder = wire.Decoder()
        self._outgoing = b""
        self._heard_at = time.monotonic()
        self._report_at = 0.0
        self._controls = AgentControls()
        self._records = Records()
        self._peers: List[Peer] = []
        self._claim_at, self._step_began_at = 0.0, time.monotonic()
        self._limit_ids = Budget().read(time.monotonic(), 0, None).limit_ids
        self._step: Optional[StepRunner] = None
        self._last_step_id = 0
        self._closing = False

    def serve(self) -> None:
        system.adopt_orphans()
        launch.raise_own_file_limit()
        # Collect rarely: there is little cyclic garbage, and each pass reads the whole tree.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._close())
        try:
            while not self._closing:
                self._wait()
                self._tick()
        finally:
            if self._step:
                self._step.abandon(is_linked=self._link is not None)
        if self._link:
            with contextlib.suppress(OSError):
                self._link.settimeout(2)
                rest = self._outgoing + self._spool.take(_SPOOL_UNLINKED_BYTES)
                self._link.sendall(rest + wire.encode({"type": "closed"}))

    def _close(self) -> None:
        self._closing = True

    def _wait(self) -> None:
        step = self._step
        watched = dict.fromkeys(
            (self._listener.fileno(), self._lifeline, self._signals), select.POLLIN
        )
        if self._link:
            watched[self._link.fileno()] = select.POLLIN | (select.POLLOUT if self._outgoing else 0)
        most = _SPOOL_LINKED_BYTES if self._link else _SPOOL_UNLINKED_BYTES
        wake_at = min(self._report_at, step.due_at) if step else self._report_at
        if step and step.read_at > time.monotonic():
            wake_at = min(wake_at, step.read_at + _READ_SLACK_S)
        elif step and step.output is not None and self._spool.size_bytes < most:
            watched[step.output] = select.POLLIN
        exits = step.exits if step else None
        if exits is not None:
            watched[exits] = select.POLLIN
        poll = select.poll()
        for descriptor, events in watched.items():
            poll.register(descriptor, events)
        ready: Dict[int, int] = dict(poll.poll(max(0.0, wake_at - time.monotonic()) * 1000))
        if self._lifeline in ready:
            self._close()
        if step and step.output in ready:
            step.read_output()
        if self._signals in ready:
            os.read(self._signals, 4096)
            if step:
                step.due_at = 0
        if step and exits in ready:
            step.due_at = 0
        if self._link and ready.get(self._link.fileno(), 0) & ~select.POLLOUT:
            self._receive(self._link)
        if self._listener.fileno() in ready:
            self._accept()

    def _tick(self) -> None:
        now = time.monotonic()
        step = self._step
        if step and now >= step.due_at:
            step.sharing.peers, awaited_repeat = self._peers, step.awaits_repeat
            step.tick(now, self._controls)
            if step.awaits_repeat != awaited_repeat:
                # The supervisor must know before it reads the build tool's complaint.
                self._report_at = 0
            if step.is_over:
                self._step, self._report_at, self._claim_at = None, 0, 0
        if now >= self._claim_at:
            self._claim(now)
        if now >= self._report_at:
            self._report(now)
            if self._link and now - self._heard_at > _SILENCE_S:
                self._drop_link()
            if not self._link and now - self._heard_at > self._setup.grace_s:
                self._close()
        self._send()

    def _report(self, now: float) -> None:
        view: wire.Message = self._step.view() if self._step else {"limit": self._controls.limit}
        has_many_jobs = len(view.get("jobs", ())) > _MANY_JOBS
        self._report_at = now + (2 * _REPORT_EVERY_S if has_many_jobs else _REPORT_EVERY_S)
        if self._link and len(self._outgoing) <= 2 * _CHUNK:
            self._outgoing += wire.encode({"type": "governing", "view": view})

    def _claim(self, now: float) -> None:
        is_starting = now < self._step_began_at + _STARTING_S
        claim = self._step.sharing.claim() if self._step else Claim()
        if is_starting and not claim.jobs and not claim.memory_bytes:
            # Runs that start together must each know of the others before their first jobs.
            claim = Claim(self._limit_ids, waits=True)
        is_contested = any(claim.waits or peer.claim.waits for peer in self._peers)
        self._claim_at = now + (_CLAIM_EVERY_S if is_contested or is_starting else _REPORT_EVERY_S)
        if self._link and len(self._outgoing) <= 2 * _CHUNK:
            self._outgoing += wire.encode({"type": "claim", "claim": claims.encode(claim)})

    def _accept(self) -> None:
        link = self._listener.accept()[0]
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] != os.getuid():
            link.close()
            return
        self._drop_link()
        link.setblocking(False)
        self._link, self._report_at = link, 0
        self._spool.rewind()

    def _drop_link(self) -> None:
        if self._link:
            self._link.close()
        self._link, self._decoder, self._outgoing = None, wire.Decoder(), b""
        self._heard_at = time.monotonic()

    def _send(self) -> None:
        while self._link:
            self._outgoing = self._outgoing or self._spool.take(_CHUNK)
            if not self._outgoing:
                return
            try:
                self._outgoing = self._outgoing[self._link.send(self._outgoing) :]
            except BlockingIOError:
                return
            except OSError:
                self._drop_link()

    def _receive(self, link: socket.socket) -> None:
        try:
            data = link.recv(_CHUNK)
            messages = [frame.message() for frame in self._decoder.feed(data)]
        except BlockingIOError:
            return
        except (OSError, wire.GarbledError):
            data, messages = b"", []
        if not data:
            self._drop_link()
        self._heard_at = time.monotonic()
        for message in messages:
            self._apply_command(message)

    def _apply_command(self, message: wire.Message) -> None:
        """A new link repeats the commands still in force, so each must be safe to get twice."""
        kind = message["type"]
        if kind == "acknowledge":
            self._spool.acknowledge(message["number"])
            return
        if kind == "peers":
            self._peers = [Peer(claims.decode(claim), *rest) for claim, *rest in message["peers"]]
            return
        if kind == "surroundings":
            surroundings.update(message["surroundings"])
            return
        if kind == "controls":
            self._controls = AgentControls(**message["controls"])
        elif kind == "step" and message["id"] > self._last_step_id:
            self._last_step_id = message["id"]
            self._step_began_at, self._claim_at = time.monotonic(), 0
            if self._step:
                self._step.abandon()
            self._records.load_history(message.pop("history"))
            runner = AdoptionRunner if message["adopts"] else StepRunner
            self._step = runner(message, self._setup, self._records, self._spool)
        elif kind == "stop" and self._step and message["id"] == self._last_step_id:
            self._step.stop()
        elif kind == "close":
            self._close()
        self._report_at = 0
        if self._step:
            self._step.due_at = 0
