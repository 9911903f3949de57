"""Follows a step's processes, and sorts them into jobs and the dispatchers that start jobs."""

import os
import signal
import time
from typing import Dict, Iterable, List, Optional, Set

from ..linux import procfs
from . import build_tools, makefiles, outputs, safety
from .commands import Command
from .job import kind_and_folder
from .journal import OutputJournal
from .naming import main_words, name_of, shorten
from .outputs import OutputFile
from .process import Process, ProcessJob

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
_MOST_OUTPUTS = 32


def _rewritten_target(script: Process, since: float) -> List[OutputFile]:
    """Make's target, if the script writes it with `>`. It is unfinished until the script ends."""
    truncated = script.command.truncated(script.cwd)
    if not truncated or script.parent is None or script.parent.name not in build_tools.MAKES:
        return []
    path = makefiles.target_of(script.pid)
    return [OutputFile(path, False, since)] if path in truncated else []


class ProcessTree:
    process_class = Process

    def __init__(
        self,
        root: int,
        source: str,
        finder: procfs.NewProcessFinder,
        journal: OutputJournal,
        governed: bool,
    ) -> None:
        self.governed = governed
        # Parents first.
        self.processes: Dict[int, Process] = {}
        self.jobs: Dict[int, ProcessJob] = {}
        self.journal = journal
        self.began_at = procfs.started_at(root) - outputs.COARSE_CLOCK_S
        self._root = root
        self.source = os.path.realpath(source).rstrip("/") + "/"
        self._finder = finder
        self.paused = False
        # Set when a job comes or goes.
        self.jobs_changed = False
        self._launching: List[Process] = []
        self._ended: List[ProcessJob] = []
        self._exited: List[Process] = []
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
            if process.stopped and process.ended_at is None and not thorough:
                self._launching.append(process)
            elif process.pid in self.processes:
                self._refresh(process)
        adopted = self._adopt(self._finder.look(now, thorough))
        self._looked_at = looking_at
        return adopted

    def take_ended(self) -> List[ProcessJob]:
        ended, self._ended = self._ended, []
        return ended

    def take_exited(self) -> List[Process]:
        exited, self._exited = self._exited, []
        return exited

    def weigh(self, everything: bool) -> None:
        """Correct the sizes that the quick reading gets wrong. Only `everything` finds swap."""
        for process in reversed(list(self.processes.values())):
            if everything or process.shares_memory or process.is_corrected:
                process.weigh()

    def measure(self, now: float, thorough: bool) -> int:
        """Sample every process that can have changed. Returns the step's private memory."""
        self._now = now
        resting = {job for job in self.jobs.values() if job.is_resting(now) and not thorough}
        awake = [p for p in self.processes.values() if p.job not in resting]
        for process in reversed([process for process in reversed(awake) if not process.measure()]):
            self._forget(process)
        for job in self.jobs.values():
            if job not in resting:
                # Its newest process is the one that works, such as cc1plus under g++.
                waited_s = job.processes[-1].take_wait_s()
                job.observe(sum([p.memory for p in job.processes]), now, waited_s)
        return sum([process.memory for process in self.processes.values()])

    def hold(self, job: ProcessJob, held: bool) -> None:
        job.set_held(held, self._now)
        for process in job.processes if held else reversed(job.processes):
            process.set_stopped(held)

    def pause(self, paused: bool) -> None:
        """Stop everything, or let the dispatchers continue. Jobs wait for their next decision."""
        if paused == self.paused:
            return
        self.paused = paused
        for process in self.processes.values():
            if paused or not process.job:
                process.set_stopped(paused)
        for job in self.jobs.values():
            job.set_held(True, self._now)

    def freeze(self, job: ProcessJob) -> None:
        """Stop it, and bring what is known of its processes and their files up to date."""
        self.hold(job, True)
        self.look(self._now)
        for process in [process for process in job.processes if not process.measure()]:
            self._forget(process)
        self.inspect([job])

    def kill(self, job: ProcessJob) -> None:
        """Use SIGKILL, since ninja stops the whole build when a job dies of SIGTERM."""
        job.evicted = True
        for process in job.processes:
            process.send(signal.SIGKILL)

    def inspect(self, jobs: Iterable[ProcessJob]) -> None:
        """Record the files that jobs are writing."""
        for job in jobs:
            for process in list(job.processes):
                # It may have become another program by exec.
                self._refresh(process)
            self._record_open_files(job)

    def _record_open_files(self, job: ProcessJob) -> None:
        folder, starter = job.root.tool_folder, job.root.parent
        if not folder or starter is None:
            return
        pids = [process.pid for process in job.processes]
        for process in job.processes:
            paths = outputs.being_written(process.pid, pids)
            if paths:
                paths -= {file.path for file in procfs.open_files(starter.pid)}
                paths -= process.command.named_twice(process.cwd)
            inside = [path for path in paths if path.startswith((folder + "/", self.source))]
            marker = process.done_marker if inside else ""
            opened = [OutputFile(path, False, job.since, marker) for path in sorted(inside)]
            self._record(process, process.declared + opened)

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
        process = self.processes[pid] = self.process_class(pid, status, parent)
        if parent:
            parent.children.append(process)
        if not status.has_execed:
            process.assume_shared()
        if parent and parent.job:
            self._join(process, parent.job)
        self._place(process, status.has_execed)
        if parent and parent.job and self._fans_out(parent):
            self._promote(parent)
        if self.paused:
            process.set_stopped(True)

    def _refresh(self, process: Process, has_child: bool = False) -> None:
        status = procfs.status(process.pid)
        if status is None:
            return
        changed = (status.name, status.has_execed) != (process.name, process.has_execed)
        process.name, process.has_execed = status.name, status.has_execed
        if changed:
            process.weigh()
        if not status.dead and (changed or not process.is_placed):
            is_worker = has_child or status.cpu_ticks >= _WORKER_TICKS
            self._place(process, status.has_execed or is_worker)

    def _place(self, process: Process, is_launched: bool) -> None:
        if process.dispatches:
            return
        argv = procfs.arguments(process.pid) if is_launched else []
        # Stopping it before its exec would freeze the parent, which waits for that. Its arguments
        # show a moment later.
        process.is_placed = bool(argv)
        if not argv:
            if process not in self._launching:
                self._launching.append(process)
            return
        self._identify(process, argv)
        if not self.governed:
            return
        if process.is_tool:
            self._promote(process)
            return
        parent = process.parent
        if parent and parent.job and _compiles_in_turn(parent, process):
            self._promote(parent)
            return
        may_be_job = parent.dispatches if parent else process.pid == self._root
        if not process.job and may_be_job and not self._is_exempt(process, argv):
            self._create_job(process)
        if process.job and process.has_execed:
            self._describe(process, process.job)

    def _identify(self, process: Process, argv: List[str]) -> None:
        parent = process.parent
        process.command = Command(argv)
        process.cwd = procfs.link(process.pid, "cwd") or process.cwd
        if parent and parent.is_tool and parent.name in build_tools.MAKES:
            process.is_substitution |= safety.is_substitution(process, parent)
        is_tool = process.name in build_tools.DISPATCHERS or build_tools.is_bazel_server(argv)
        if is_tool and process.has_execed:
            process.is_tool = True
            process.tool_folder = process.cwd or self.source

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
        if len(process.children) < enough or safety.is_in_known_compiler(process):
            return False
        alive = [child for child in process.children if child.measure() and child.is_alive]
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
            job.held = self.paused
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

    def _describe(self, process: Process, job: ProcessJob) -> None:
        command = process.command
        output = command.output(process.cwd)
        job.appends |= command.appends
        # Files are tracked only for jobs that a dispatcher started.
        if job.root.parent and command.compiles and process is job.compiler:
            if output and output not in command.named_twice(process.cwd):
                process.declared = [outputs.of_compiler(output, process.done_marker, job.since)]
                self._record(process, process.declared)
            job.may_end = safety.is_plain_compile(job)
        elif job.compiler is None:
            if process is job.root:
                process.declared = _rewritten_target(process, job.since)
            self._record_open_files(job)
        if job.has_target:
            return
        if process is job.root or job.is_incidental:
            job.is_incidental = not (output or main_words(command))
        if output or process is job.root:
            name = name_of(command, process.cwd, self.source)
            if name.path:
                job.has_target, job.goal = True, ""
                job.set_target(name.text, *kind_and_folder(name.text))
            elif process is job.root:
                job.set_target(name.text, name.text.partition(" ")[0], "")
                if process.parent and process.parent.name in build_tools.MAKES:
                    job.goal = shorten(makefiles.target_of(process.pid), self.source)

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
            process.set_stopped(self.paused)

    def _forget(self, process: Process) -> None:
        if self.processes.pop(process.pid, None) is None:
            return
        process.end(self._now)
        self._exited.append(process)
        if process.parent:
            process.parent.children.remove(process)
        for child in process.children:
            child.parent = None
        job = process.job
        if process.outputs and not (job and job.evicted):
            self.journal.record(process.pid, ())
        if job is None:
            return
        job.processes.remove(process)
        if process is job.root:
            for member in [member for member in job.processes if not member.measure()]:
                self._forget(member)
            job.advance(self._now)
            self._remove_job(job)
            self._ended.append(job)

    def tool_folders(self) -> Set[str]:
        return {p.tool_folder for p in self.processes.values() if p.dispatches and p.tool_folder}


def _compiles_in_turn(parent: Process, child: Process) -> bool:
    """Whether it is a script such as setup.py, which runs one compiler after another."""
    is_script = parent.command.words[:1] and "python" in os.path.basename(parent.command.words[0])
    return bool(is_script and child.command.compiles and child.has_execed) and not (
        parent.tool_folder or safety.is_compiling(parent)
    )
