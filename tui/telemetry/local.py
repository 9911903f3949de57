"""Readings of this machine."""

import socket
import time

from msgspec.structs import replace

from tui.inside.probes.telemetry import MemoryProbe
from tui.telemetry import nvml
from tui.telemetry.consumers import Usage, largest, read_usage
from tui.telemetry.containers import Names
from tui.telemetry.gpu_watch import GpuWatch
from tui.telemetry.lookups import Lookups
from tui.telemetry.memory import read_memory
from tui.telemetry.model import Container, Gpus, Memory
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
        self._walks: Lookups[list[Usage]] = Lookups(_WALK_EVERY_S)

    def gpus(self, wait_s: float) -> Gpus:
        return self._owners.of_gpus(self._watch.read(wait_s), wait_s / 5)

    def _walk(self) -> list[Usage]:
        started = time.thread_time()
        shares = read_usage()
        self._walks.keep_s = max(_WALK_EVERY_S, (time.thread_time() - started) / _WALK_CPU_SHARE)
        return shares

    def memory(self, wait_s: float) -> Memory:
        memory = read_memory(self._probe)
        self._walks.get("all", self._walk)
        self._walks.wait(wait_s)
        if (shares := self._walks.get("all", self._walk)) is None:
            return memory.explained("not read yet")
        contained = [(share.container, share) for share in shares if share.container]
        # The first pass only starts the look-ups, for the containers that will be listed.
        largest(contained, self._label)
        self._names.wait(wait_s / 5)
        users = largest(((share.user, share) for share in shares), str)
        return replace(memory, users=users, containers=largest(contained, self._label))

    def _label(self, container: Container) -> str:
        return self._names.of(container).label

    def close(self) -> None:
        self._watch.close()
