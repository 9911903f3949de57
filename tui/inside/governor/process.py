"""A step's processes, and the jobs that they make up."""

import signal
from typing import List, Optional

from ..linux import procfs
from . import build_tools, makefiles
from .commands import Command
from .job import TrackedJob
from .outputs import OutputFile

_NO_COMMAND = Command([])
# Below this size it does not matter how much of a process is shared.
_SMALL_BYTES = 8 << 20


class Process:
    # Whether it belongs to a build that Stoker did not start.
    is_adopted = False

    def __init__(self, pid: int, status: procfs.Status, parent: Optional["Process"]) -> None:
        self.pid = pid
        self.name = status.name
        self.has_execed = status.has_execed
        self.command = _NO_COMMAND
        self.cwd: str = parent.cwd if parent else ""
        # The living parent, and the process that started it, whether or not that still lives.
        self.parent = self.starter = parent
        self.children: List[Process] = []
        self.job: Optional[ProcessJob] = None
        self.is_placed = False
        self.is_tool = False
        # Whether its children are jobs.
        self.dispatches = False
        # Whether make runs it for `$(shell)`, and so goes on whatever becomes of it.
        self.is_substitution = False
        # The folder of the nearest known build tool at or above it.
        self.tool_folder: str = parent.tool_folder if parent else ""
        self.outputs: List[OutputFile] = []
        # Those that it is known to make from their start, whether or not it has them open now.
        self.declared: List[OutputFile] = []
        self.memory = 0
        self.peak = 0
        self.stopped = False
        self.ended_at: Optional[float] = None
        self._statm = procfs.PolledFile(f"/proc/{pid}/statm")
        self._resident = 0
        self._schedstat: Optional[procfs.PolledFile] = None
        self._waited_s = 0.0
        # What `weigh` found to add to the quick reading: swapped pages, less shared ones.
        self._correction = 0
        # What `weigh` found it to have, if it shares pages.
        self._weighed = 0

    def measure(self) -> bool:
        """Read its private memory quickly, after its children's. Returns whether it is there."""
        fields = self._statm.read().split()
        if fields:
            self._resident = (int(fields[1]) - int(fields[2])) * procfs.PAGE_BYTES
            correction = self._correction
            if correction < 0 and self.has_execed:
                # The share of a fork that has ended is its own again.
                correction = max(correction, -self._counted_in_forks())
            self.memory = max(0, self._resident + correction) if self._resident else 0
            self.peak = max(self.peak, self.memory)
        else:
            self._weighed = 0
        return bool(fields)

    def _counted_in_forks(self) -> int:
        """The most of its pages that can be counted in the size of its forks."""
        forks = [child for child in self.children if not child.has_execed]
        return sum([min(fork._weighed, fork.memory) + fork._counted_in_forks() for fork in forks])

    def take_wait_s(self) -> float:
        """How long it has waited for a CPU since the last call."""
        self._schedstat = self._schedstat or procfs.PolledFile(f"/proc/{self.pid}/schedstat")
        fields, before_s = self._schedstat.read().split(), self._waited_s
        self._waited_s = int(fields[1]) / 1e9 if fields else before_s
        return self._waited_s - before_s

    @property
    def is_alive(self) -> bool:
        """As of the last reading. A process that has exited has no memory."""
        return self._resident > 0

    @property
    def shares_memory(self) -> bool:
        """After a fork, the quick reading counts a page in both processes until one writes it."""
        return self._resident > _SMALL_BYTES and not (
            self.has_execed and all(child.has_execed for child in self.children)
        )

    def _has_parents_address_space(self) -> bool:
        """As after vfork. A real fork starts with fewer of its files' pages mapped."""
        if self.has_execed or self.parent is None:
            return False
        return self._statm.read() == self.parent._statm.read()

    @property
    def is_corrected(self) -> bool:
        return self._correction != 0

    def assume_shared(self) -> None:
        """For a new fork, until it is weighed."""
        self.measure()
        self._correction, self.memory, self.peak = -self._resident, 0, 0

    def weigh(self) -> None:
        """Measure it with shared pages counted once, and swapped pages counted. This is slow."""
        if self._has_parents_address_space():
            exact: Optional[int] = 0
        else:
            exact = procfs.proportional_bytes(self.pid) if self.shares_memory else None
        self._correction, self._weighed = procfs.swapped_bytes(self.pid), exact or 0
        if exact is not None:
            fields = self._statm.read().split() or [b"0"] * 3
            self._correction = exact - (int(fields[1]) - int(fields[2])) * procfs.PAGE_BYTES
        self.measure()

    def send(self, signal_number: int) -> None:
        # Reading first proves that the number still means this process.
        if self._statm.read():
            procfs.send(self.pid, signal_number)

    def set_stopped(self, stopped: bool) -> None:
        if stopped != self.stopped:
            self.stopped = stopped
            self.send(signal.SIGSTOP if stopped else signal.SIGCONT)

    def end(self, now: float) -> None:
        self.ended_at = now
        self._statm.close()
        self._schedstat = None

    def family(self) -> List["Process"]:
        """Itself and its descendants, parents first."""
        members = [self]
        for member in members:
            members.extend(member.children)
        return members

    def lineage(self) -> List["Process"]:
        """Itself and the processes that started it, nearest first."""
        members = [self]
        while members[-1].starter:
            members.append(members[-1].starter)
        return members

    def recipe(self) -> List["Process"]:
        """Its lineage below the nearest known build tool. The last is the one that the tool ran."""
        members = self.lineage()
        return members[: next((n for n, p in enumerate(members) if n and p.is_tool), None)]

    @property
    def done_marker(self) -> str:
        """The file that tells the nearest build tool that this process's job is done."""
        tool = self.recipe()[-1].starter
        if tool and tool.name in build_tools.NINJAS:
            return f"{tool.tool_folder}/{build_tools.NINJA_LOG}"
        return makefiles.target_of(self.pid)

    def prober(self) -> Optional["Process"]:
        """The configure program or `$(shell)` that it runs under, which outlives its failure."""
        above = self.lineage()
        configuring = (p for p in reversed(above[1:]) if p.command.configures)
        return next(configuring, None) or next((p for p in above if p.is_substitution), None)


class ProcessJob(TrackedJob):
    def __init__(self, root: Process, now: float, since: float) -> None:
        super().__init__(now)
        self.may_end = False
        self.root = root
        # Parents first.
        self.processes: List[Process] = []
        # The wall-clock time before which it had not started.
        self.since = since
        self.has_target = False
        self.evicted = False
        # It has a connection or a timer that a hold could break, so it runs without a slot.
        self.has_deadline = False
        # When it is blocked, whether it wakes now and then to try again.
        self.polls = False
        # Whether one of its scripts has added to a file, which it would do again in a repeat.
        self.appends = False
        # What make runs it for, where its own name is not that of a file.
        self.goal = ""
        # How many CPUs it has lately kept busy, once that has been measured.
        self.cpus: Optional[float] = None

    @property
    def outputs(self) -> List[OutputFile]:
        return [output for process in self.processes for output in process.outputs]

    @property
    def compiler(self) -> Optional[Process]:
        return next((process for process in self.processes if process.command.compiles), None)
