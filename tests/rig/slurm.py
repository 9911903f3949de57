"""A real Slurm with a controller and two nodes, each in namespaces of its own.

Import the fixtures into a conftest, and ask for `slurm_engine`:

    stoker("run", *slurm_engine.flags, "--", "make")

The nodes share this machine's files, except for the folder `unshared`. Their GPUs are only entries
in Slurm's configuration.
"""

import contextlib
import copy
import json
import os
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.rig import require, require_program, wait_for
from tests.rig.engines import (
    CGROUPS,
    end_isolated,
    engine_folder,
    isolation,
    require_root,
    shared_by_conftests,
)
from tests.rig.ordinary_user import ENTER_VARIABLE, with_account
from tests.rig.project import end_live_runs

# Names the folder of a cluster that is already running, for tests that run as an ordinary user.
FOLDER_VARIABLE = "STOKER_TEST_SLURM"
NODES = ("node1", "node2")
ADDRESSES = {"login": "10.77.0.1", "node1": "10.77.0.11", "node2": "10.77.0.12"}

_CLIENTS = ("sbatch", "srun", "salloc", "squeue", "sinfo", "scancel", "scontrol")
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=login({login})
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=5
DefMemPerCPU=500
GresTypes=gpu
{containment}
NodeName=node1 NodeAddr={node1} CPUs=4 RealMemory=4000 Gres=gpu:4 Features=old
NodeName=node2 NodeAddr={node2} CPUs=4 RealMemory=4000 Gres=gpu:4 Features=new
PartitionName=main Nodes=ALL Default=YES MaxTime=60
PartitionName=cpu Nodes=node1 MaxTime=60
PartitionName=gpu Nodes=node2 MaxTime=60
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF
PartitionName=staff Nodes=ALL AllowAccounts=staff
"""
_WITH_CGROUPS = "ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup"
# Under cgroup v2 this Slurm asks systemd for a scope, which would be outside the test's own group.
_WITHOUT_CGROUPS = "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none"
_CGROUP_CONFIGURATION = "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\n"
# Root's tests enter the login node for each command. An ordinary user's are there already.
_CLIENT = """#!/bin/sh
[ "$(id -u)" = 0 ] || exec {client} "$@"
exec {enter} {client} "$@"
"""
_NODE = """
hostname "$0"
mount -t tmpfs tmpfs "$1"
ip link set lo up
until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
ip address add "$2/24" dev eth0
ip link set eth0 up
exec slurmd -D -N "$0"
"""
_LOGIN = """
hostname login
ip link set lo up
ip link add switch type bridge
ip address add "$1/24" dev switch
ip link set switch up
munged --foreground --force --socket="$0/munge.sock" --key-file="$0/munge.key" \
    --pid-file="$0/munge.pid" --seed-file="$0/munge.seed" &
until [ -S "$0/munge.sock" ]; do sleep 0.05; done
exec slurmctld -D
"""


class Slurm:
    flags = ("--runtime", "slurm")
    image, mounts = None, ()
    has_cgroups = (CGROUPS / "memory/memory.limit_in_bytes").exists()

    def __init__(self, folder):
        self.folder = folder
        # A folder that is empty on the nodes, like a login node's own disk.
        self.unshared = folder / "unshared"

    @property
    def on_login_node(self):
        """A command prefix, for root."""
        return ["nsenter", "--net", "--uts", "--target", (self.folder / "login").read_text()]

    def call(self, *argv):
        done = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr + self.end_of_log()
        return done.stdout.strip()

    def end_of_log(self):
        return (self.folder / "log").read_text()[-1500:]

    def jobs(self, form="%i", *flags):
        return self.call("squeue", "--noheader", f"--format={form}", *flags).splitlines()

    def containers(self):
        """The jobs that stay. One that has been ended takes a moment to leave the queue."""
        wait_for(lambda: "COMPLETING" not in self.jobs("%T"), "the jobs to complete")
        return self.jobs()

    def occupy(self, *flags):
        """Someone else's job. Returns its id."""
        wrapped = ("--output=/dev/null", "--chdir=/", "--wrap=exec sleep 600")
        return self.call("sbatch", "--parsable", *flags, *wrapped)

    @contextlib.contextmanager
    def in_use(self, monkeypatch):
        monkeypatch.setenv("SLURM_CONF", str(self.folder / "slurm.conf"))
        if os.geteuid() == 0:
            monkeypatch.setenv(FOLDER_VARIABLE, str(self.folder))
            monkeypatch.setenv(ENTER_VARIABLE, shlex.join(self.on_login_node))
            monkeypatch.setenv("PATH", f"{self.folder / 'bin'}:{os.environ['PATH']}")
        yield self
        end_live_runs()
        if jobs := self.jobs():
            self.call("scancel", *jobs)
        wait_for(lambda: not self.jobs(), "an empty queue")


def _write_configuration(folder):
    containment = _WITH_CGROUPS if Slurm.has_cgroups else _WITHOUT_CGROUPS
    text = _CONFIGURATION.format(folder=folder, containment=containment, **ADDRESSES)
    (folder / "slurm.conf").write_text(text)
    (folder / "cgroup.conf").write_text(_CGROUP_CONFIGURATION)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3] Flags=nvidia_gpu_env\n")
    for index in range(4):
        (folder / f"gpu{index}").symlink_to(f"/dev/{('null', 'zero', 'full', 'random')[index]}")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    (folder / "bin").mkdir()
    (folder / "unshared").mkdir()
    (folder / "unshared").chmod(0o1777)


def _first_inside(process):
    """The first process of the namespaces that `unshare --fork` has made."""

    def inside():
        # The commands that prepare for it, such as `mount`, are children too.
        for child in psutil.Process(process.pid).children():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{child.pid}/ns/pid") != os.readlink("/proc/self/ns/pid"):
                    return child.pid
        return None

    return wait_for(inside, "unshare")


@contextlib.contextmanager
def running_slurm():
    require_root()
    for program in ("slurmctld", "slurmd", "munged", "ip"):
        require_program(program)
    with engine_folder("slurm") as folder, contextlib.ExitStack() as stack:
        _write_configuration(folder)
        cluster, log = Slurm(folder), stack.enter_context((folder / "log").open("ab"))
        env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
        account = with_account(folder, "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()))

        def start(*argv):
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([*account, *argv], env=env, cwd="/", **streams)
            stack.callback(end_isolated, process)
            return _first_inside(process)

        apart = ("unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc")
        login = start(*apart, "tini", "--", "sh", "-ec", _LOGIN, folder, ADDRESSES["login"])
        (folder / "login").write_text(str(login))
        for client in _CLIENTS:
            parts = {"enter": shlex.join(cluster.on_login_node), "client": require_program(client)}
            (folder / "bin" / client).write_text(_CLIENT.format(**parts))
            (folder / "bin" / client).chmod(0o755)
        wait_for((folder / "munge.sock").exists, "munged")
        for node in NODES:
            isolated = stack.enter_context(isolation(f"{folder.name}-{node}"))
            first = start(*isolated, "sh", "-ec", _NODE, node, cluster.unshared, ADDRESSES[node])
            link = (*cluster.on_login_node, "ip", "link")
            cluster.call(*link, "add", node, "type", "veth", "peer", "eth0", "netns", str(first))
            cluster.call(*link, "set", node, "master", "switch", "up")

        def is_ready():
            asked = [folder / "bin/sinfo", "--noheader", "--partition=main", "--format=%D %t"]
            answer = subprocess.run(asked, env=env, capture_output=True, text=True, check=False)
            return answer.stdout.strip() == f"{len(NODES)} idle"

        try:
            wait_for(is_ready, "the nodes")
        except AssertionError:
            require(False, f"Slurm cannot start: {cluster.end_of_log()}")
        yield cluster


@pytest.fixture(scope="session")
def slurm_cluster(request):
    if os.geteuid() and (running := os.environ.get(FOLDER_VARIABLE)):
        return Slurm(Path(running))
    return shared_by_conftests(request, running_slurm)


@pytest.fixture
def slurm_engine(slurm_cluster, monkeypatch):
    """Points Slurm's commands at the cluster, and cancels the test's jobs afterwards."""
    with slurm_cluster.in_use(monkeypatch):
        yield slurm_cluster


@pytest.fixture
def slurm_apptainer_engine(slurm_engine, apptainer_engine):
    both = copy.copy(slurm_engine)
    both.image, both.mounts = apptainer_engine.image, apptainer_engine.mounts
    both.flags = (*apptainer_engine.flags, *slurm_engine.flags)
    return both


def configure(source, **settings):
    """Write the `[slurm]` table of a checkout's config."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    Path(source, "stoker.toml").write_text("\n".join(["[slurm]", *lines]))
