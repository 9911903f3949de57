#!/usr/bin/env python
"""Time `stoker check`, beside asking the same programs one after another in a shell.

Run it with the Python in .venv, as root: it starts the tests' private Docker Engine, and gives
NVML's stand-in eight GPUs. It exits 1 if a median is over the target of 2 s.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tests.rig.docker import running_docker  # noqa: E402
from tests.standins import nvml  # noqa: E402

REPEATS = 7
TARGET_S = 2
BY_HAND = """
docker info; docker version; nvcc --version; nvcc --list-gpu-arch; /sbin/ldconfig -p
for tool in gcc g++ cmake make ninja patchelf git; do $tool --version; done
python3 -m pip show pip setuptools protobuf; git submodule status; df . /tmp /dev/shm; free
"""
PLAIN_COMMAND = """
import sys, time
import tui.config.load, tui.base.host, tui.runtimes.base
from tui.config.settings import Settings
from tui.model.plan import Plan
start = time.perf_counter()
from tui.checks.checklist import run_checks
run_checks(Settings(source="."), Plan(recipe="command", source=sys.argv[1]), "host")
print(time.perf_counter() - start)
"""


def timed(argv, **options):
    """Wall time, and the CPU time of the command with its children."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(argv, capture_output=True, **options)
    return time.perf_counter() - start, sum(os.times()[2:4]) - before


def make_checkout(folder):
    """As many folders and files as a framework has, without its submodules."""
    for number in range(20_000):
        path = folder / f"m{number % 40}" / f"d{number % 2000}"
        path.mkdir(parents=True, exist_ok=True)
        (path / f"f{number}.{'cc' if number % 100 else 'sh'}").write_text("true\n")
    subprocess.run(["git", "init", "--quiet", folder], check=True)


def main():
    with tempfile.TemporaryDirectory() as scratch, running_docker() as engine:
        checkout = Path(scratch, "checkout")
        make_checkout(checkout)
        env = (
            os.environ | engine.env | nvml.environment(scratch, 8, driver="580.65.06", cuda="13.0")
        )
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        options = {"cwd": checkout, "env": env | {"STOKER_HOME": f"{scratch}/home"}}
        check = [Path(sys.executable).with_name("stoker"), "check"]
        commands = {
            "the same programs by hand": ["sh", "-c", BY_HAND],
            "stoker check (survey)": check,
            "stoker check, paddle, local": [*check, "--recipe=paddle", "--runtime=local"],
            "stoker check, paddle, docker": [*check, "--recipe=paddle", f"--image={engine.image}"],
        }
        rounds = [[timed(c, **options) for c in commands.values()] for _ in range(REPEATS)]
        medians = []
        for name, *times in zip(commands, *rounds, strict=True):
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            medians.append(wall)
            print(f"{name:32} {wall:5.2f} s  {wall / medians[0]:4.2f} x  {cpu:5.2f} s of CPU")
        argv = [sys.executable, "-c", PLAIN_COMMAND, checkout]
        plain = [float(subprocess.check_output(argv, **options)) for _ in range(REPEATS)]
        print(f"{'the check stage of `stoker run`':32} {statistics.median(plain):5.2f} s")
        print(f"medians of {REPEATS}; {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}")
    sys.exit(max(medians[1:]) > TARGET_S)


if __name__ == "__main__":
    main()
