#!/usr/bin/env python
"""Whether time and memory grow faster than the input: each case at its usual size and ten times it.

Run it with the Python in .venv.
"""

import fnmatch
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from tui.base import paths
from tui.base.secrets import Masker
from tui.runs import catalog, events
from tui.runs.recorder import Recorder

STOKER = [sys.executable, "-m", "tui"]
STARTS_WITHIN_S = 2
COMPILER_LINE = "[ 42%] Building CXX object paddle/phi/CMakeFiles/phi.dir/kernels/cpu/conv.cc.o"


def detached() -> list[psutil.Process]:
    """The supervisor and the agent's processes, all of which run from the run's folder."""
    code = f"{paths.runs_home()}/*"
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if fnmatch.filter(process.info["cmdline"] or (), code)
    ]


def measure(*arguments: str) -> tuple[float, float]:
    """Seconds, and the peak MiB of the largest of Stoker's own processes."""
    started, peak = time.monotonic(), 0
    command = psutil.Popen([*STOKER, *arguments], stdout=subprocess.DEVNULL)
    watched = {command}
    while command.poll() is None:
        if arguments[0] == "run" and time.monotonic() - started < STARTS_WITHIN_S:
            watched.update(detached())
        # In a long build the number of one that has ended soon belongs to a stranger.
        watched = {process for process in watched if process.is_running()}
        for process in watched:
            try:
                peak = max(peak, process.memory_info().rss)
            except psutil.Error:
                continue
        time.sleep(0.02)
    if command.returncode:
        sys.exit(f"stoker {' '.join(arguments)} failed")
    return time.monotonic() - started, peak / 2**20


def many_runs(count: int) -> tuple[float, float]:
    measure("run", "true")
    first = catalog.find_run().path
    for number in range(count - 1):
        shutil.copytree(first, f"{first}{number}", ignore=shutil.ignore_patterns("*.sock", "work"))
    return measure("runs")


def long_run(hours: int) -> tuple[float, float]:
    measure("run", "true")
    recorder = Recorder(catalog.find_run(), Masker({}))
    for _ in range(hours * 240):
        recorder.record(events.Sampled(memory_bytes=1 << 36, running=96, held=32, progress=0.5))
    recorder.close()
    return measure("status")


def large_config(variables: int) -> tuple[float, float]:
    lines = (f'VARIABLE_{number} = "value"\n' for number in range(variables))
    Path("stoker.toml").write_text("[env]\n" + "".join(lines))
    return measure("run", "--dry-run", "true")


def much_output(lines: int) -> tuple[float, float]:
    return measure("run", "sh", "-c", f"yes '{COMPILER_LINE}' | head -n {lines}")


def long_line(mib: int) -> tuple[float, float]:
    return measure("run", "sh", "-c", f"head -c {mib}M /dev/zero | tr '\\0' x")


def many_jobs(count: int) -> tuple[float, float]:
    """Each has a target of its own, and lives long enough to be seen, held and learned from."""
    targets = [f"d{number // 100}/u{number}.o" for number in range(count)]
    for target in targets[::100]:
        Path(target).parent.mkdir()
    Path("Makefile").write_text(f"all: {' '.join(targets)}\n%.o:\n\t@exec sleep 0.3 > $@\n")
    return measure("run", "--jobs", "256", "--", "make", "--no-builtin-rules")


CASES: list[tuple[str, Callable[[int], tuple[float, float]], int]] = [
    ("`stoker runs`, {:,} runs", many_runs, 100),
    ("`stoker status`, a run of {:,} hours", long_run, 10),
    ("a config of {:,} keys", large_config, 1000),
    ("a build that prints {:,} lines", much_output, 1_000_000),
    ("a build that prints one line of {:,} MiB", long_line, 20),
    ("a build of {:,} jobs", many_jobs, 20_000),
]


def main() -> None:
    print("| Case | Seconds | MiB | At ten times: seconds | MiB |\n|---|---|---|---|---|")
    for title, case, usual in CASES:
        cells = []
        for size in (usual, usual * 10):
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                os.environ["STOKER_HOME"] = f"{scratch}/home"
                seconds, mib = case(size)
                cells += [f"{seconds:.2f}", f"{mib:.0f}"]
        print(f"| {title.format(usual)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
