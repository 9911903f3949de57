"""Works out which files would be left half-written if a process were ended now.

They are a compiler's output, a target that its script writes with `>`, and a file that a process
is writing from its start. None has any earlier content left to lose.
"""

import os
import stat
from typing import List, NamedTuple, Optional, Sequence, Set

from ..linux import procfs
from . import makefiles
from .build_tools import is_ninja_log
from .commands import Command

# File times and a process's starting time both come from a coarse clock.
COARSE_CLOCK_S = 0.02


class OutputFile(NamedTuple):
    path: str
    # Whether the build makes it again if it is missing, as it does a compile job's own target.
    is_remade: bool
    # Only a file written after this wall-clock time counts as the process's.
    since: float
    # The file that tells the build tool that the job is done: make's target, or ninja's log.
    done_marker: str = ""

    @property
    def written_at(self) -> Optional[float]:
        """None unless it is an ordinary file that the process has written to."""
        try:
            found = os.lstat(self.path)
        except (OSError, ValueError):
            return None
        is_written = stat.S_ISREG(found.st_mode) and found.st_mtime >= self.since
        return found.st_mtime if is_written else None

    @property
    def may_be_marked_done(self) -> bool:
        """Whether its job's marker is another file, and is no older than it is."""
        written_at = self.written_at
        if written_at is None or self.done_marker == self.path:
            return False
        return OutputFile(self.done_marker, False, written_at).written_at is not None


def of_compiler(path: str, done_marker: str, started_at: float) -> OutputFile:
    """A file server has a clock of its own, so any later change counts, whatever its time."""
    try:
        unchanged_until = os.lstat(path).st_mtime + 1e-6
    except (OSError, ValueError):
        unchanged_until = 0
    is_target = done_marker in ("", path) or is_ninja_log(done_marker)
    return OutputFile(path, is_target, min(started_at, unchanged_until), done_marker)


def created_at(path: str) -> float:
    """Zero where the system does not say. Python's own `stat` cannot ask for it."""
    # Imported here, because the agent seldom needs it and must stay small.
    import subprocess

    try:
        return float(subprocess.check_output(["stat", "--format=%.3W", "--", path]))
    except (OSError, ValueError, subprocess.CalledProcessError):
        return 0


def open_for_writing(pid: int) -> List[procfs.OpenFile]:
    return [file for file in procfs.open_files(pid) if file.flags & os.O_ACCMODE != os.O_RDONLY]


def _is_sequential(file: procfs.OpenFile) -> bool:
    """Logs are appended to, and databases are also read."""
    return file.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY


def being_written(pid: int, family: Sequence[int]) -> Set[str]:
    """The files of `pid` that hold nothing but what it and its `family` have written to them."""
    files = open_for_writing(pid)
    error_logs = {file.path for file in files if file.number == 2}
    at_their_end = [
        file
        for file in files
        if _is_sequential(file) and file.position >= file.size and file.path not in error_logs
    ]
    if not at_their_end:
        return set()
    # A program may have skipped the earlier content to get there.
    written_bytes = sum(map(procfs.written_bytes, family))
    return {file.path for file in at_their_end if file.size <= written_bytes}


def unfinished_targets(pids: Sequence[int]) -> List[OutputFile]:
    """The make targets that these stopped processes are writing, read from the processes alone.

    This finds the jobs that were too new, or had lost their parent, when the step was cut short.
    """
    found = []
    for pid in pids:
        target, cwd = makefiles.target_of(pid), procfs.link(pid, "cwd")
        command = Command(procfs.arguments(pid))
        if not target or target in command.named_twice(cwd):
            continue
        is_compiled = command.compiles and command.output(cwd) == target
        if is_compiled or target in command.truncated(cwd) or target in being_written(pid, pids):
            found.append(OutputFile(target, is_compiled, procfs.started_at(pid) - COARSE_CLOCK_S))
    return found


def being_updated(pid: int) -> Set[str]:
    """The files that `pid` adds to or changes in place."""
    return {file.path for file in open_for_writing(pid) if not _is_sequential(file)}
