"""Readings of this machine."""

import socket
import time

from msgspec.structs import replace

from tui.inside.probes.telemetry import MemoryProbe
from tui.telemetry import nvml
from tui.telemetry.consumers import Consumers, read_consumers
from tui.telemetry.containers import Names
from tui.telemetry.gpu_watch import GpuWatch
from tui.telemetry.lookups import Lookups
from tui.telemetry.memory import read_memory
from tui.telemetry.model import Consumer, Gpus, Memory
from tui.telemetry.owners import Owners

# The walk over all processes comes no more often than this, and takes at most this share of a CPU.
_WALK_EVERY_S = 20
_WALK_CPU_SHARE = 0.002


class LocalSource:
    remote = False

    def __init__(self) -> None:
        self.host = socket.gethostname()
        self._names = Names()
        self._owners = Owners(self._names)
        self._watch = GpuWatch(nvml.WATCHED)
        self._probe = MemoryProbe()
        self._walks: Lookups[Consumers] = Lookups(_WALK_EVERY_S)

    def gpus(self, wait_s: float) -> Gpus:
        return self._owners.of_gpus(self._watch.read(wait_s), wait_s / 5)

    def _walk(self) -> Consumers:
        started = time.thread_time()
        consumers = read_consumers()
        self._walks.keep_s = max(_WALK_EVERY_S, (time.thread_time() - started) / _WALK_CPU_SHARE)
        return consumers

    def memory(self, wait_s: float) -> Memory:
        memory = read_memory(self._probe)
        self._walks.get("all", self._walk)
        self._walks.wait(wait_s)
        if (consumers := self._walks.get("all", self._walk)) is None:
            return memory.explained("not read yet")
        for container, *_ in consumers.containers:
            self._names.of(container)
        self._names.wait(wait_s / 5)
        return replace(
            memory,
            users=tuple(
                Consumer(name=user, memory_bytes=size, processes=count)
                for user, size, count in consumers.users
            ),
            containers=tuple(
                Consumer(name=self._names.of(container).label, memory_bytes=size, processes=count)
                for container, size, count in consumers.containers
            ),
        )

    def close(self) -> None:
        self._watch.close()
