"""Takes one node up the ladder. It never imports the framework, so nothing there can hang it.

The outcome is in the records that it prints; its exit status only says that they are complete.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from typing import List

from . import adapters, compat
from .adapters.base import Command
from .meeting import Meeting, MeetingError
from .processes import Deadline, adopt_orphans, kill_descendants
from .protocol import ALONE, TOGETHER, Record, Spec, read_spec, role_command, tell
from .watch import Team

_GPU_POLL_S = 2
# A proxy would catch gRPC and the launchers' own HTTP. The rest belongs to some other job.
_FOREIGN_VARIABLE = re.compile(
    r"(?i:.*_proxy)|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TF_CONFIG|POD_IP|(PADDLE|PET)_.*"
)


def main() -> None:
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    spec = read_spec()._replace(folder=tempfile.mkdtemp(prefix="ladder-", dir=os.getcwd()))
    if spec.nodes > 1:
        spec = spec._replace(node=int(os.environ["JOB_COMPLETION_INDEX"]))
    _prepare_environment(spec)
    try:
        _conduct(spec)
    finally:
        kill_descendants()
        shutil.rmtree(spec.folder, ignore_errors=True)
    tell("end")


def _prepare_environment(spec: Spec) -> None:
    # Paddle's launcher writes every variable that it sees to disk.
    for name in list(os.environ):
        if name in spec.withheld or _FOREIGN_VARIABLE.fullmatch(name):
            del os.environ[name]
    os.environ.update(PYTHONDONTWRITEBYTECODE="1", PYTHONUNBUFFERED="1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if os.environ.get("NCCL_DEBUG") != "TRACE":
        os.environ["NCCL_DEBUG"] = "INFO"
    os.environ["NCCL_DEBUG_SUBSYS"] = "INIT,ENV"
    if spec.library_path:
        folders = [*spec.library_path, os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if spec.nodes == 1:
        # Otherwise gloo needs the host's own name to resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if spec.without_gpus or not spec.on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif spec.unhide_gpus:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    compat.drop_unusable(spec)


def _conduct(spec: Spec) -> None:
    probe = [Command([sys.executable, *role_command("rank")], {})]
    if spec.without_gpus:
        with Team(spec._replace(rungs=("import", "devices")), [None]) as team:
            team.climb(probe)
        return
    # GPUs are picked after the import, so that a broken wheel is known without waiting for them.
    first = [r for r in spec.rungs if r in (("import",) if spec.on_gpu else ALONE)]
    with Team(spec._replace(rungs=first), [None]) as team:
        if not team.climb(probe):
            return
        imported = team.record_of("import")
    rest = [rung for rung in spec.rungs if rung not in first]
    if not rest:
        return

    needed = spec.ranks or (2 if spec.nodes == 1 else 1)
    if spec.on_gpu:
        spec = spec._replace(ranks=len(_claim_gpus(spec, needed)))
    else:
        spec = spec._replace(ranks=needed)
    alone = [rung for rung in rest if rung in ALONE]
    if alone and spec.ranks:
        with Team(spec._replace(rungs=alone), [None]) as team:
            if not team.climb(probe):
                return
    if spec.ranks >= needed and spec.world_size > 1 and not imported["limitation"]:
        _climb_together(spec._replace(rungs=TOGETHER, version=imported["version"]))


def _climb_together(spec: Spec) -> None:
    try:
        with Meeting(spec) as meeting:
            spec = meeting.settle()
            ranks = list(range(spec.node * spec.ranks, (spec.node + 1) * spec.ranks))
            tell("launch", ranks=ranks)
            with Team(spec, ranks) as team:
                meeting.leave(team.climb(adapters.create(spec).launch()))
    except MeetingError as error:
        tell("failure", rung=TOGETHER[0], cause="unreachable", detail=str(error), nodes=error.nodes)


def _survey(spec: Spec) -> Record:
    """In a process of its own, because NVML hangs when the driver does."""
    with tempfile.TemporaryFile(dir=spec.folder) as output:
        process = subprocess.Popen([sys.executable, *role_command("gpus")], stdout=output)
        deadline = Deadline(spec.deadline_s)
        while process.poll() is None:
            if not deadline.wait():
                process.kill()
                return {"error": f"the NVIDIA driver gave no answer in {spec.deadline_s:g} s"}
        output.seek(0)
        lines = output.read().splitlines()
    return json.loads(lines[-1]) if process.returncode == 0 else {"error": "NVML crashed"}


def _claim_gpus(spec: Spec, needed: int) -> List[Record]:
    """Wait for `needed` free GPUs, and make them the only visible ones. May return fewer."""
    deadline, announced = Deadline(spec.gpu_wait_s), None
    while True:
        survey = _survey(spec)
        if "error" in survey:
            tell("failure", rung="devices", cause="no-gpu", detail=survey["error"])
            return []
        gpus = survey["gpus"]
        free = [gpu for gpu in gpus if spec.share_gpus or not gpu["busy"]]
        hopeless = len(gpus) < needed
        if len(free) >= needed or hopeless or not deadline.wait(min(_GPU_POLL_S, spec.gpu_wait_s)):
            break
        if len(free) != announced:
            announced = len(free)
            tell("waiting", needed=needed, free=len(free), total=len(gpus))
    chosen = free[: spec.ranks or None]
    tell("gpus", gpus=chosen, needed=needed, total=len(gpus))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu["uuid"] for gpu in chosen)
    return chosen
