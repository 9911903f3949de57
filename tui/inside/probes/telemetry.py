"""Raw readings of memory and GPUs, taken on this machine or in a pod."""

import contextlib
import glob
import os
import re
import signal
import subprocess
import time
from typing import Any, Dict, List, Optional, Tuple

from ..governor.budget import Budget
from ..linux import cgroups, procfs

NOT_FOUND = 127
TIMED_OUT = 124

_AVERAGE = re.compile(rb"^(?:some|full) avg10=([\d.]+)", re.MULTILINE)
# Most of a report's size.
_CLOCK_TABLE = re.compile(r"<supported_clocks>.*?</supported_clocks>", re.DOTALL)


class MemoryProbe:
    """The limit is the governor's, so the pane and the governor agree."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._budget = Budget(proc=proc)
        self._groups = cgroups.enclosing("memory", proc)

    def _pressure(self, limit: int) -> Optional[List[float]]:
        """Of the group that sets the limit, where it has its own, else of the machine."""
        paths = [
            folder + "/memory.pressure"
            for folder in self._groups
            if limit
            in cgroups.numbers(folder, "memory.max") + cgroups.numbers(folder, "memory.high")
        ]
        for path in [*paths, self._proc + "/pressure/memory"]:
            averages = _AVERAGE.findall(procfs.read(path))
            if len(averages) == 2:
                return [float(average) for average in averages]
        return None

    def read(self) -> Dict[str, Any]:
        tightest = self._budget.read(time.monotonic(), 0, None)
        meminfo = procfs.read(self._proc + "/meminfo")
        total, swap, swap_free = (
            (procfs.field(meminfo, label) or 0) << 10
            for label in (b"MemTotal:", b"SwapTotal:", b"SwapFree:")
        )
        return {
            "host": os.uname().nodename,
            "total": total,
            "limit": tightest.limit,
            "available": tightest.available,
            "in_cgroup": tightest.contained,
            "swap_total": swap,
            "swap_used": swap - swap_free,
            "pressure": self._pressure(tightest.limit),
        }


def read_memory() -> Dict[str, Any]:
    return MemoryProbe().read()


def _ask_smi(choices: List[List[str]], timeout_s: float) -> List[Tuple[int, str]]:
    children = [
        subprocess.Popen(
            ["nvidia-smi", "-q", "-x", *choice],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        for choice in choices
    ]
    deadline = time.monotonic() + timeout_s
    answers = []
    for child in children:
        try:
            # Those behind one that hung have only to be drained.
            output = child.communicate(timeout=max(1, deadline - time.monotonic()))[0]
            answers.append(
                (child.returncode, _CLOCK_TABLE.sub("", output.decode(errors="replace")))
            )
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            answers.append((TIMED_OUT, ""))
    return answers


def read_smi(known_gpus: int, timeout_s: float) -> List[Tuple[int, str]]:
    """Exit status and output for all GPUs. If that fails, those for each GPU alone follow."""
    try:
        answers = _ask_smi([[]], timeout_s)
        if answers[0][0]:
            count = known_gpus or len(glob.glob("/dev/nvidia[0-9]*"))
            answers += _ask_smi([["-i", str(index)] for index in range(count)], timeout_s)
    except OSError:
        return [(NOT_FOUND, "")]
    return answers
