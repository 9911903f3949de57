"""Follows a step's processes, and sorts them into jobs and the dispatchers that start jobs."""

import os
import signal
import time
from typing import Dict, Iterable, List, Optional, Set

from ..linux import procfs
from . import build_tools, outputs
from .job import TrackedJob, kind_and_folder
from .journal import OutputJournal
from .outputs import OutputFile

# An unknown program with this many children at once is taken for a build tool. Inside a known
# tool it takes more, since a compiler's driver may run a few.
_FAN_OUT = 2
_FAN_OUT_IN_TOOL = 8
# A child that computes without calling exec is a worker, and no longer a launch in progress.
_WORKER_TICKS = procfs.TICKS_PER_S // 20
# File times are coarse, and a file server has a clock of its own.
_CLOCK_SLACK_S = 2.0
_RANK_VARIABLES = (
    "RANK=",
    "PADDLE_TRAINER_ID=",
    "OMPI_COMM_WORLD_RANK=",
    "PMI_RANK=",
    "TF_CONFIG=",
)
_LONGEST_NAME = 200
_MOST_OUTPUTS = 32


class Process:
    def __init__(self, pid: int, status: procfs.Status, parent: Optional["Process"]) -> None:
        self.pid = pid
        self.name = status.name
        self.has_execed = status.has_execed
        self.parent = parent
        self.children: List[Process] = []
        self.job: Optional[ProcessJob] = None
        self.is_placed = False
        # Whether its children are jobs.
        self.dispatches = False
        # The folder of the nearest known build tool at or above it.
        self.tool_folder: str = parent.tool_folder if parent else ""
        self.outputs: List[OutputFile] = []
        self.memory = 0
        self.stopped = False
        self._statm = procfs.PolledFile(f"/proc/{pid}/statm")

    def measure(self) -> bool:
        """Read its private memory. Returns whether it is still there."""
        fields = self._statm.read().split()
        if fields:
            self.memory = (int(fields[1]) - int(fields[2])) * procfs.PAGE_BYTES
        return bool(fields)

    def send(self, signal_number: int) -> None:
        # Reading first proves that the number still means this process.
        if self._statm.read():
            procfs.send(self.pid, signal_number)

    def set_stopped(self, stopped: bool) -> None:
        if stopped != self.stopped:
            self.stopped = stopped
            self.send(signal.SIGSTOP if stopped else signal.SIGCONT)

    def family(self) -> List["Process"]:
        """Itself and its descendants, parents first."""
        members = [self]
        for member in members:
            members.extend(member.children)
        return members


class ProcessJob(TrackedJob):
    def __init__(self, root: Process, now: float, since: float) -> None:
        super().__init__(now)
        self.root = root
        # Parents first.
        self.processes: List[Process] = []
        self.since = since
        self.has_target = False
        self.evicted = False
        # The outputs of its processes that ended since the last sample, and when that was.
        self.outputs_of_exited: List[OutputFile] = []
        self.last_child_exit_at = 0.0

    @property
    def outputs(self) -> List[OutputFile]:
        return [output for process in self.processes for output in process.outputs]


class ProcessTree:
    def __init__(
        self,
        root: int,
        source: str,
        finder: procfs.NewProcessFinder,
        journal: OutputJournal,
        governed: bool,
    ) -> None:
        self.governed = governed
        self.processes: Dict[int, Process] = {}
        self.jobs: Dict[int, ProcessJob] = {}
        self.journal = journal
        self._root = root
        self._source = os.path.realpath(source).rstrip("/") + "/"
        self._finder = finder
        self._paused = False
        # Set when a job comes or goes.
        self.jobs_changed = False
        self._launching: List[Process] = []
        self._ended: List[ProcessJob] = []
        self._now = time.monotonic()
        self._looked_at = time.time() - 1

    def look(self, now: float, thorough: bool = False) -> bool:
        """Find new processes, and jobs that have ended. Returns whether any process is new."""
        self._now = now
        for job in [job for job in self.jobs.values() if not job.held]:
            try:
                os.kill(job.root.pid, 0)
            except ProcessLookupError:
                self._forget(job.root)
            except PermissionError:
                pass
        return self.find_new_processes(now, thorough)

    def find_new_processes(self, now: float, thorough: bool = False) -> bool:
        self._now, looking_at = now, time.time()
        launching, self._launching = self._launching, []
        for process in launching:
            if process.pid in self.processes:
                self._refresh(process)
        adopted = self._adopt(self._finder.look(now, thorough))
        self._looked_at = looking_at
        return adopted

    def take_ended(self) -> List[ProcessJob]:
        ended, self._ended = self._ended, []
        return ended

    def measure(self, now: float, thorough: bool) -> int:
        """Sample every process that can have changed. Returns the step's private memory."""
        self._now = now
        resting = {job for job in self.jobs.values() if job.is_resting(now) and not thorough}
        awake = [p for p in self.processes.values() if p.job not in resting]
        for process in [process for process in awake if not process.measure()]:
            self._forget(process)
        for job in self.jobs.values():
            if job not in resting:
                job.observe(sum([p.memory for p in job.processes]), now)
        # Until exec, a child may share all its memory with its parent.
        shared = sum(process.memory for process in self._launching if not process.job)
        return sum([process.memory for process in self.processes.values()]) - shared

    def hold(self, job: ProcessJob, held: bool) -> None:
        job.set_held(held, self._now)
        for process in job.processes if held else reversed(job.processes):
            process.set_stopped(held)

    def pause(self, paused: bool) -> None:
        """Stop everything, or let the dispatchers continue. Jobs wait for their next decision."""
        if paused == self._paused:
            return
        self._paused = paused
        for process in self.processes.values():
            if paused or not process.job:
                process.set_stopped(paused)
        for job in self.jobs.values():
            job.set_held(True, self._now)

    def kill(self, job: ProcessJob) -> None:
        """Use SIGKILL, since ninja stops the whole build when a job dies of SIGTERM."""
        self.hold(job, True)
        self.look(self._now)
        self.inspect([job])
        job.evicted = True
        for process in job.processes:
            process.send(signal.SIGKILL)

    def inspect(self, jobs: Iterable[ProcessJob]) -> None:
        """Add the files that jobs have open in the build tree to what their commands name."""
        for job in jobs:
            folder, starter = job.root.tool_folder, job.root.parent
            if not folder or starter is None:
                continue
            declared = {output.path for output in job.outputs if output.declared}
            for process in job.processes:
                paths = outputs.open_for_writing(process.pid)
                if paths:
                    paths -= outputs.open_for_writing(starter.pid)
                inside = [p for p in paths if p.startswith((folder + "/", self._source))]
                # A file that the job has open is its own, whatever its time stamp.
                opened = [OutputFile(path, path in declared, 0) for path in inside]
                self._record(process, [o for o in process.outputs if o.since] + opened)

    def _adopt(self, born: Dict[int, procfs.Status]) -> bool:
        agent = os.getpid()
        adopted: Set[int] = set()
        # A parent has the lower number, except when the numbers have just wrapped around.
        while True:
            ours = [
                pid for pid, s in born.items() if s.parent == agent or s.parent in self.processes
            ]
            if not ours:
                return bool(adopted)
            for pid in ours:
                status = born.pop(pid)
                known = self.processes.get(pid)
                if known and not known.measure():
                    self._forget(known)
                if pid not in self.processes and not status.dead:
                    self._add(pid, status, parent_is_fresh=status.parent in adopted)
                    adopted.add(pid)

    def _add(self, pid: int, status: procfs.Status, parent_is_fresh: bool) -> None:
        parent = self.processes.get(status.parent)
        if parent and not parent.dispatches and not (parent_is_fresh and parent.is_placed):
            # It may have turned into a build tool by exec since it was last seen.
            self._refresh(parent, has_child=True)
        process = self.processes[pid] = Process(pid, status, parent)
        if parent:
            parent.children.append(process)
        if parent and parent.job:
            self._join(process, parent.job)
        self._place(process, status.has_execed)
        if parent and parent.job and self._fans_out(parent):
            self._promote(parent)
        if self._paused:
            process.set_stopped(True)

    def _refresh(self, process: Process, has_child: bool = False) -> None:
        status = procfs.status(process.pid)
        if status is None:
            return
        changed = (status.name, status.has_execed) != (process.name, process.has_execed)
        process.name, process.has_execed = status.name, status.has_execed
        if not status.dead and (changed or not process.is_placed):
            is_worker = has_child or status.cpu_ticks >= _WORKER_TICKS
            self._place(process, status.has_execed or is_worker)

    def _place(self, process: Process, is_launched: bool) -> None:
        if not self.governed or process.dispatches:
            return
        argv = procfs.arguments(process.pid) if is_launched else []
        # Stopping it before its exec would freeze the parent, which waits for that. Its arguments
        # show a moment later.
        process.is_placed = bool(argv)
        if not argv:
            if process not in self._launching:
                self._launching.append(process)
            return
        is_tool = process.name in build_tools.DISPATCHERS or build_tools.is_bazel_server(argv)
        if is_tool and process.has_execed:
            process.tool_folder = procfs.link(process.pid, "cwd") or self._source
            self._promote(process)
            return
        parent = process.parent
        may_be_job = parent.dispatches if parent else process.pid == self._root
        if not process.job and may_be_job and not self._is_exempt(process, argv):
            self._create_job(process)
        if process.job and process.has_execed:
            self._describe(process, process.job, argv)

    def _is_exempt(self, process: Process, argv: List[str]) -> bool:
        """Bazel's workers outlast their jobs, and training ranks wait for each other."""
        if process.tool_folder or process.parent is None:
            return "--persistent_worker" in argv
        own = set(procfs.environment(process.pid)) - set(procfs.environment(process.parent.pid))
        return any(entry.startswith(_RANK_VARIABLES) for entry in own)

    def _pipe_writer(self, process: Process) -> Optional[Process]:
        """The sibling that comes before it in a shell's pipeline."""
        if process.parent is None or process.parent.name in build_tools.DISPATCHERS:
            return None
        pipe = procfs.link(process.pid, "fd/0")
        siblings = process.parent.children if pipe.startswith("pipe:") else ()
        return next((s for s in siblings if procfs.link(s.pid, "fd/1") == pipe), None)

    def _fans_out(self, process: Process) -> bool:
        enough = _FAN_OUT_IN_TOOL if process.tool_folder else _FAN_OUT
        if len(process.children) < enough:
            return False
        alive = [child for child in process.children if child.measure() and child.memory]
        return sum(not self._pipe_writer(child) for child in alive) >= enough

    def _create_job(self, process: Process) -> None:
        writer = self._pipe_writer(process)
        job = (
            writer.job
            if writer
            else ProcessJob(process, self._now, self._looked_at - _CLOCK_SLACK_S)
        )
        if job is None:
            return
        if not writer:
            job.set_target(process.name, process.name, "")
            job.held = self._paused
            self.jobs[job.id], self.jobs_changed = job, True
        for member in process.family():
            self._join(member, job)
            member.measure()
        job.observe(sum(member.memory for member in job.processes), self._now)

    def _join(self, process: Process, job: ProcessJob) -> None:
        process.job = job
        job.processes.append(process)
        if job.evicted:
            process.send(signal.SIGKILL)
        elif job.held:
            process.set_stopped(True)

    def _describe(self, process: Process, job: ProcessJob, argv: List[str]) -> None:
        words = outputs.words_of(argv)
        named = outputs.named_in(words, procfs.link(process.pid, "cwd"), job.since)
        # Outputs are tracked only for jobs that a dispatcher started.
        if job.root.parent:
            folder = job.root.tool_folder
            self._record(process, process.outputs + [o for o in named if o.declared or folder])
        if job.has_target:
            return
        if named:
            job.has_target = True
            name = self._shorten(max(named, key=lambda output: output.declared).path)
            job.set_target(name, *kind_and_folder(name))
        elif process is job.root:
            program = os.path.basename(argv[0]) if words is argv else next(iter(words), "sh")
            job.set_target(" ".join([program, *words[1:]])[:_LONGEST_NAME], program, "")

    def _shorten(self, path: str) -> str:
        """A name that is the same in the next build. Bazel's sandboxes get new numbers."""
        if path.startswith(self._source):
            return path[len(self._source) :][-_LONGEST_NAME:]
        return path.rpartition("/execroot/")[2][-_LONGEST_NAME:]

    def _record(self, process: Process, found: List[OutputFile]) -> None:
        if found != process.outputs and set(found) != set(process.outputs):
            process.outputs = list(dict.fromkeys(found))[-_MOST_OUTPUTS:]
            self.journal.record(process.pid, process.outputs)

    def _promote(self, process: Process) -> None:
        """Make it and its ancestors dispatchers, since holding them would hold all below."""
        job = process.job
        if job and job.evicted:
            return
        if job:
            self._remove_job(job)
        chain: List[Process] = []
        member: Optional[Process] = process
        while member and not member.dispatches:
            member.dispatches = True
            chain.append(member)
            member = member.parent
        for child in [child for member in chain for child in member.children]:
            if not child.job:
                self._place(child, child.has_execed or bool(child.children))

    def _remove_job(self, job: ProcessJob) -> None:
        del self.jobs[job.id]
        self.jobs_changed = True
        for process in job.processes:
            process.job = None
            process.set_stopped(self._paused)

    def _forget(self, process: Process) -> None:
        if self.processes.pop(process.pid, None) is None:
            return
        if process.parent:
            process.parent.children.remove(process)
        for child in process.children:
            child.parent = None
        job = process.job
        if process.outputs and not (job and job.evicted):
            self.journal.record(process.pid, ())
        if job is None:
            return
        if job.last_child_exit_at != self._now:
            job.last_child_exit_at = self._now
            job.outputs_of_exited = job.outputs_of_exited[-_MOST_OUTPUTS:]
        job.outputs_of_exited += process.outputs
        job.processes.remove(process)
        if process is job.root:
            for member in [member for member in job.processes if not member.measure()]:
                self._forget(member)
            job.advance(self._now)
            self._remove_job(job)
            self._ended.append(job)

    def tool_folders(self) -> Set[str]:
        return {p.tool_folder for p in self.processes.values() if p.dispatches and p.tool_folder}
