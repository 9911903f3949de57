#!/usr/bin/env python3
"""Record each job of a real build, in the format that traces/README.md describes.

A job is a child of make or ninja, with its descendants. Its memory is noted against its own CPU
time, so that a busy machine gives the same recording as an idle one.
"""

import argparse
import contextlib
import json
import os
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import psutil

STEP_S = 0.5
POLL_S = 0.1
TOOLS = {"make", "gmake", "ninja"}
SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".cu")


def children_of(process):
    """psutil's own method reads every process of the machine."""
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [psutil.Process(int(pid)) for path in lists for pid in path.read_text().split()]


def family_of(process):
    return [process, *(member for child in children_of(process) for member in family_of(child))]


def live_jobs(root):
    tools = [process for process in family_of(root) if process.name() in TOOLS]
    families = [family_of(child) for tool in tools for child in children_of(tool)]
    return [family for family in families if not any(p.name() in TOOLS for p in family)]


class Job:
    def __init__(self):
        self.target = None
        self.paths = []
        self.mib = []

    def describe(self, process):
        words = " ".join(process.cmdline()).replace(";", " ; ").split()
        outputs = [after for word, after in pairwise(words) if word == "-o"]
        if outputs and not {"-M", "-MM"} & set(words):
            folder = process.cwd()
            for word, after in pairwise(words):
                folder = os.path.join(folder, after) if word == "cd" else folder
            self.target = os.path.normpath(os.path.join(folder, outputs[-1]))
            self.paths = [os.path.normpath(os.path.join(folder, word)) for word in words]

    def observe(self, family):
        for process in family:
            if not self.target:
                self.describe(process)
        cpu_s = sum(sum(process.cpu_times()[:4]) for process in family)
        sizes = [process.memory_info() for process in family]
        mib = sum(size.rss - size.shared for size in sizes) >> 20
        self.mib += [mib] * (int(cpu_s / STEP_S) + 1 - len(self.mib))
        self.mib[-1] = max(self.mib[-1], mib)

    def row(self, earlier_targets):
        row = {"target": os.path.relpath(self.target), "mib": self.mib}
        sources = [p for p in self.paths if p.endswith(SOURCE_ENDINGS) and os.path.isfile(p)]
        if sources:
            row["source"] = os.path.basename(sources[0])
            row["source_bytes"] = os.path.getsize(sources[0])
        if needs := [os.path.relpath(path) for path in self.paths if path in earlier_targets]:
            row["needs"] = needs
        return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="the file to write")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: make -j2")
    args = parser.parse_args()
    build, jobs = subprocess.Popen(args.command), {}
    while build.poll() is None:
        # A process may end while it is read. The next look makes up for it.
        with contextlib.suppress(psutil.Error, OSError):
            for family in live_jobs(psutil.Process(build.pid)):
                jobs.setdefault(family[0], Job()).observe(family)
        time.sleep(POLL_S)
    targets = set()
    with args.recording.open("w") as file:
        for job in jobs.values():
            if job.target and job.mib:
                print(json.dumps(job.row(targets), separators=(",", ":")), file=file)
                targets.add(job.target)
    return build.returncode


if __name__ == "__main__":
    raise SystemExit(main())
