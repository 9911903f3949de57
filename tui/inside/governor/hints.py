"""What can be read of a job's cost before it has run: its source, its flags and ninja's log."""

import math
import os
import re
from typing import Dict

from .build_tools import NINJA_LOG
from .commands import Command
from .job import TrackedJob

_SOURCE = re.compile(r"[^-].*\.(?:c|cc|cpp|cxx|c\+\+|C|cu|hip|f|f90|F90|rs)$")
_ARCHITECTURE = re.compile(r"arch=(compute_\w+)")
# A source of this size, for one architecture and optimised, has an effort of 1.
_USUAL_SOURCE_BYTES = 10000
# Without optimisation a compile takes about this share of the time.
_UNOPTIMISED_SHARE = 0.5
# Only the end of a longer log is read, which has the latest builds.
_MOST_LOG_BYTES = 4 << 20
_MOST_LOGS = 16
# A start and an end in milliseconds, a time stamp, a path and a hash.
_LOG_LINE = re.compile(rb"^(\d{1,12})\t(\d{1,12})\t\d+\t([^\t\n]+)\t", re.MULTILINE)


def effort_of(source_bytes: int, architectures: int = 1, is_optimised: bool = True) -> float:
    """A compile's relative duration. Headers add the same to each source, hence the root."""
    effort = math.sqrt(source_bytes / _USUAL_SOURCE_BYTES) * architectures
    return effort if is_optimised else effort * _UNOPTIMISED_SHARE


def _durations_s(folder: str) -> Dict[bytes, float]:
    try:
        # It is opened without waiting, in case it is a FIFO.
        with open(os.open(f"{folder}/{NINJA_LOG}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _MOST_LOG_BYTES))
            lines = _LOG_LINE.findall(file.read(_MOST_LOG_BYTES))
    except OSError:
        return {}
    return {path: max(0, int(end) - int(start)) / 1000 for start, end, path in lines}


def _effort(command: Command, cwd: str) -> float:
    words = command.words
    for before, word in zip(["", *words], words):
        cwd = os.path.join(cwd, word) if before == "cd" else cwd
        if before != "-o" and _SOURCE.match(word):
            architectures = len(set(_ARCHITECTURE.findall(" ".join(words))))
            levels = [flag for flag in words if flag[:2] == "-O"] or ["-O0"]
            # nvcc optimises its kernels without being asked.
            is_optimised = levels[-1] != "-O0" or word.endswith(".cu")
            try:
                source_bytes = os.stat(os.path.join(cwd, word)).st_size
            except (OSError, ValueError):
                return 0
            return effort_of(source_bytes, architectures or 1, is_optimised)
    return 0


class Hints:
    def __init__(self) -> None:
        self._logs: Dict[str, Dict[bytes, float]] = {}

    def read(self, job: TrackedJob, command: Command, cwd: str, tool_folder: str) -> None:
        job.effort = _effort(command, cwd)
        if tool_folder and tool_folder not in self._logs and len(self._logs) < _MOST_LOGS:
            self._logs[tool_folder] = _durations_s(tool_folder)
        log = self._logs.get(tool_folder)
        output = command.output(cwd) if log else ""
        if log and output:
            relative = os.fsencode(os.path.relpath(output, tool_folder))
            job.logged_s = log.get(relative) or log.get(os.fsencode(output), 0)
