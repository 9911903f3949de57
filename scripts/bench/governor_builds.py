"""The builds that the governor is measured on: recordings, scaled to a cap, and the scale model."""

import json
import random
from pathlib import Path
from typing import NamedTuple

import governor_model as model

MIB = 1 << 20
TRACES = Path(__file__).resolve().with_name("traces")
RECORDED_STEP_S = 0.5
# Every machine's memory is scaled to this, so that a small computer can play a large one.
CAP_MIB = 2048
# A recording is played at least this much faster than life, and faster if its floor would exceed
# the second figure.
LEAST_SPEED = 4
LONGEST_FLOOR_S = 30
# No schedule can build a job that takes nearly all of the memory beside Stoker and its reserve.
LARGEST_JOB_SHARE = 0.8

# The policy's rules and constants were chosen on the first group, on mixtures of its jobs with
# causal-conv1d's, and on the scale model. LightGBM and XGBoost had no part in that.
TUNING = ("nccl", "flash-attn", "paddle-third-party", "rocksdb")
HELD_OUT = ("lightgbm", "xgboost", "mixed")
# Not a recording of one build: the jobs of these three, one project after another.
MIXED = ("lightgbm", "causal-conv1d", "nccl")
# CPUs and GiB. Most recordings need under 2 GiB for each CPU, so the first three have less.
MACHINES = ((16, 8), (32, 6), (32, 16), (8, 16), (16, 32), (32, 64), (64, 256), (128, 512))
# The simulator is quick, so it plays these too.
SMALL_MACHINES = ((16, 4), (32, 3), (64, 12))


class Task(NamedTuple):
    name: str
    # Its memory in bytes, in each step of its life.
    sizes: list
    step_s: float
    source_bytes: int = 0
    # The tasks that must finish before it starts.
    needs: tuple = ()

    @property
    def seconds(self):
        return len(self.sizes) * self.step_s


class Build(NamedTuple):
    name: str
    tasks: list
    slots: int
    cap: float = CAP_MIB * MIB
    # For the simulator: the share of the CPUs that other work leaves to the build.
    cpu_share: float = 1

    @property
    def floor_s(self):
        """No schedule beats the longest chain of jobs, or a full use of the slots or the memory."""
        ends = {}
        for task in self.tasks:
            ends[task.name] = task.seconds + max((ends[name] for name in task.needs), default=0)
        return max(
            *ends.values(),
            sum(task.seconds for task in self.tasks) / self.slots,
            sum(sum(task.sizes) * task.step_s for task in self.tasks) / self.cap,
        )


def rows_of(recording):
    """The objects, and what is linked from them. Configure's probes are left out."""
    if recording == "mixed":
        return [row for part in MIXED for row in rows_of(part)]
    path = Path(recording) if recording.endswith(".jsonl") else TRACES / f"{recording}.jsonl"
    rows = {}
    for row in map(json.loads, path.read_text().splitlines()):
        # The recorder of the older files kept a shell's punctuation.
        name = row["target"].rstrip(";").replace("../", "")
        if (name.endswith(".o") or "needs" in row) and "cmTC_" not in name:
            needs = [need for need in row.get("needs", ()) if need in rows]
            rows.setdefault(name, dict(row, target=name, needs=needs))
    return list(rows.values())


def recorded(recording, slots, gib):
    scale = CAP_MIB * MIB / (gib * 1024)
    tasks = [
        Task(
            row["target"],
            [int(mib * scale) for mib in row["mib"]],
            RECORDED_STEP_S,
            row.get("source_bytes") or 0,
            tuple(row["needs"]),
        )
        for row in rows_of(recording)
    ]
    build = Build(f"{Path(recording).stem} {slots}/{gib:g}", tasks, slots)
    step_s = RECORDED_STEP_S / max(LEAST_SPEED, build.floor_s / LONGEST_FLOOR_S)
    return build._replace(tasks=[task._replace(step_s=step_s) for task in tasks])


def varied(build, seed):
    """Each job's duration differs a little, as in another run of the same build."""
    rng = random.Random(seed)
    tasks = [task._replace(step_s=task.step_s * rng.uniform(0.9, 1.1)) for task in build.tasks]
    return build._replace(tasks=tasks)


def can_fit(build):
    return max(max(task.sizes) for task in build.tasks) < LARGEST_JOB_SHARE * build.cap


def modelled(shape, seed=1):
    """The same curves as modelcc.c gives."""
    step_s, tasks = 0.05, []
    for unit in model.units_of(model.SHAPES[shape], seed):
        steps = int(unit.seconds / step_s) + 1
        ramp = steps * 7 // 10 + 1
        mib = [unit.peak_mib * min(1, step / ramp) for step in range(1, steps + 1)]
        if unit.base_mib:
            mib = [unit.base_mib if n < steps * 3 // 4 else unit.peak_mib for n in range(steps)]
        tasks.append(Task(f"{unit.name}.o", [int(size * MIB) for size in mib], step_s))
    return Build(shape, tasks, model.SLOTS)


def case_of(text):
    """RECORDING:CPUS:GIB, or a shape of the scale model."""
    if text in model.SHAPES:
        return modelled(text)
    recording, slots, gib = text.rsplit(":", 2)
    return recorded(recording, int(slots), float(gib))
