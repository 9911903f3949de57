#!/usr/bin/env python3
"""Play recordings of real builds with real memory, under a real cap that includes Stoker itself.

Needs root and cgroup version 1. A case is RECORDING:CPUS:GIB, such as nccl:32:6, where RECORDING
is a name in traces/ or a path. With none, it plays every case in which full width is killed.
"""

import argparse
import itertools
import math
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

import governor_simulator as simulator
from governor_builds import CAP_MIB, HELD_OUT, MACHINES, TUNING, case_of
from governor_trial import run, stoker

PLAYER = Path(__file__).resolve().with_name("replaycc.c")
# Real jobs drift apart, so a width that the simulator finds too wide may survive.
SEARCH_FROM_RATIO = 1.15


def write_replay(folder, build):
    rules = [f".DELETE_ON_ERROR:\nall: {' '.join(task.name for task in build.tasks)}\n"]
    for task in build.tasks:
        steps = folder / f"{task.name}.steps"
        steps.parent.mkdir(parents=True, exist_ok=True)
        kib = " ".join(str(size >> 10) for size in task.sizes)
        steps.write_text(f"{task.step_s * 1e6:.0f} {kib}\n")
        source = ""
        if task.source_bytes:
            source = f"-c {task.name}.cu "
            with open(folder / f"{task.name}.cu", "wb") as file:
                file.truncate(task.source_bytes)
        rules.append(
            f"{task.name}: {' '.join(task.needs)}\n"
            f"\t@echo Building $@ && ./replaycc {source}-o $@\n"
        )
    (folder / "Makefile").write_text("".join(rules))
    subprocess.run(["cc", "-O2", "-o", folder / "replaycc", PLAYER], check=True)


class Replays:
    def __init__(self, root):
        self._root, self._numbers = root, itertools.count()

    def checkout(self, build):
        folder = self._root / f"build-{next(self._numbers)}"
        folder.mkdir()
        write_replay(folder, build)
        return folder

    def best_fixed(self, build):
        """The widest -j that survives, searched from above where the simulator puts it."""
        widest = min(build.slots, math.ceil(simulator.best_fixed(build)[0] * SEARCH_FROM_RATIO))
        for width in range(widest, 0, -max(1, widest // 25)):
            trial = run(self.checkout(build), ["make", f"-j{width}"], CAP_MIB)
            if trial.succeeded:
                break
        return width, trial

    def alone(self, build):
        """The second build is in another checkout, so its history is the project's."""
        width, fixed = self.best_fixed(build)
        home, command = self._root / f"home-{next(self._numbers)}", stoker(build.slots, "make")
        first, second = (run(self.checkout(build), command, CAP_MIB, home) for _ in range(2))
        simulated = simulator.governed(build)
        again = simulator.governed(build, simulated.history)
        print(
            f"{build.name}: floor {build.floor_s:.1f} s\n"
            f"  make -j{width}: {fixed}; simulated {simulator.best_fixed(build)[1]:.1f} s\n"
            f"  first: {first}; simulated {simulated.seconds:.1f} s; "
            f"{fixed.seconds / first.seconds:.2f} times as fast; agent {first.agent_share:.0%}\n"
            f"  second: {second}; simulated {again.seconds:.1f} s; "
            f"{second.seconds / build.floor_s:.2f} times the floor; agent {second.agent_share:.0%}",
            flush=True,
        )
        return fixed.seconds / first.seconds, second.seconds / build.floor_s, first, second

    def together(self, build):
        """Three first builds under one cap, beside three times one build alone."""
        command = stoker(build.slots, "make")
        alone = run(self.checkout(build), command, CAP_MIB)
        folders = [self.checkout(build) for _ in range(3)]
        # Each has a history of its own. They see each other through the shared public folder.
        script = "".join(
            f"(cd {folder} && STOKER_HOME={folder}-home {shlex.join(command)} "
            f"&& echo $SECONDS > ended) & "
            for folder in folders
        )
        script += "wait; " + " && ".join(f"test -e {folder}/ended" for folder in folders)
        trial = run(folders[0], ["bash", "-c", script], CAP_MIB)
        ends = [path.read_text().strip() for f in folders for path in f.glob("ended")]
        ratio = trial.seconds / alone.seconds / 3
        print(
            f"{build.name}: alone {alone}; three at once {trial}, "
            f"ending after {', '.join(ends)} s; {ratio:.2f} times one after another",
            flush=True,
        )
        return ratio


def summarise(results):
    speeds, floors, firsts, seconds = zip(*results, strict=True)
    trials = [*firsts, *seconds]
    print(
        f"First builds: {geometric_mean(speeds):.2f} times as fast as the best fixed -j, "
        f"at least {min(speeds):.2f}. With history: {geometric_mean(floors):.2f} times the floor, "
        f"at most {max(floors):.2f}. Of {len(trials)} builds, "
        f"{sum(not t.succeeded for t in trials)} failed, {sum(t.oom_kills > 0 for t in trials)} "
        f"had an OOM kill and {sum(t.repeats > 0 for t in trials)} a repeat."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=case_of)
    parser.add_argument("--together", action="store_true", help="three builds under one cap")
    parser.add_argument("--keep", action="store_true", help="keep the builds and their logs")
    args = parser.parse_args()
    builds = args.cases or simulator.cases(TUNING + HELD_OUT, MACHINES)
    root = Path(tempfile.mkdtemp(prefix="governor-replays-"))
    replays = Replays(root)
    try:
        if args.together:
            print(f"Geometric mean: {geometric_mean(map(replays.together, builds)):.2f}")
        else:
            summarise([replays.alone(build) for build in builds])
    finally:
        print(f"Kept in {root}") if args.keep else shutil.rmtree(root)


if __name__ == "__main__":
    main()
