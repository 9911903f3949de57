"""Room to build in."""

from tui.base import paths
from tui.base.text import format_size
from tui.checks.definition import (
    Fix,
    Group,
    Inspection,
    Subject,
    Verdict,
    failed,
    passed,
    required_if,
    skipped,
    warned,
)
from tui.checks.facts import GIB, SYSTEM, Disk, System

MIB = 1 << 20
FULL_BYTES = 16 * MIB
FEW_INODES = 1000
# nvcc writes every architecture's intermediate files there, for each job at once.
TEMPORARY_BYTES, CUDA_TEMPORARY_BYTES = 256 * MIB, 5 * GIB
# What NVIDIA asks for, and Docker's default, on which NCCL is known to fail.
SHM_BYTES, DOCKER_SHM_BYTES = 1000 * MIB, 64 * MIB


def _output_folder(subject: Subject) -> dict[str, str]:
    """Recipes put Bazel's output in Stoker's cache, and others' at the top of the result's path."""
    plan = subject.plan
    if "bazel" in subject.needs.tools and not subject.remote:
        return {"output": str(paths.cache_home())}
    tops = (path.partition("/")[0] for path in (plan.wheel, plan.artefact) if path)
    return {"output": next((top for top in tops if top[:1] not in "$"), "build")}


BUILD_DISK = Inspection("machine.build_disk", Disk, _output_folder)
TEMPORARY_DISK = Inspection("machine.temporary_disk", Disk)
SHARED_MEMORY = Inspection("machine.disk", Disk, lambda _: {"path": "/dev/shm"})

CHECKS = Group("Machine")


def room(disk: Disk) -> str:
    kind = f" ({disk.filesystem})" if disk.filesystem else ""
    return f"{format_size(disk.free_bytes)} free at {disk.path}{kind}"


def exhausted(disk: Disk) -> str | None:
    """Why nothing more can be written there."""
    if disk.free_inodes is not None and disk.free_inodes < FEW_INODES:
        return f"{room(disk)}, but only {disk.free_inodes} inodes"
    # Some FUSE file systems report no size at all.
    return f"Full: {room(disk)}" if disk.total_bytes and disk.free_bytes < FULL_BYTES else None


@CHECKS.add(
    "disk-build",
    "Disk for the build",
    BUILD_DISK,
    why="A full disk stops the build hours in, and can leave cut files that the next one accepts.",
    need=lambda subject: required_if(subject.needs.disk_bytes, useful=True),
    where="source",
)
def build_disk(subject: Subject, disk: Disk) -> Verdict:
    wanted, make_room = subject.needs.disk_bytes, "Free some space, or build on another disk."
    if disk.error:
        return failed(f"{disk.path}: {disk.error}", "Check `--source`.")
    if not disk.writable and subject.plan.builds:
        return failed(f"This user cannot write to {disk.path}", "Build in a clone of your own.")
    if problem := exhausted(disk):
        return failed(problem, make_room)
    if not disk.total_bytes:
        return skipped(f"The file system of {disk.path} does not tell its size")
    if disk.free_bytes < wanted:
        detail = f"{room(disk)}, and a whole build takes {format_size(wanted)}"
        if disk.started:
            return warned(f"{detail}, of which an earlier one may have written a part", make_room)
        return failed(detail, make_room)
    if disk.noexec and subject.plan.builds:
        return failed(f"{disk.path} is mounted noexec", "Move the checkout to another disk.")
    return passed(room(disk))


@CHECKS.add(
    "disk-tmp",
    "Disk for TMPDIR",
    TEMPORARY_DISK,
    why="Compilers write large files there. When it fills, nvcc reports a crash and not the disk.",
    need=lambda subject: required_if(subject.needs.disk_bytes or subject.needs.cuda, useful=True),
    where="build",
)
def temporary_disk(subject: Subject, disk: Disk) -> Verdict:
    move = Fix("Name a folder on a roomier disk: `--env TMPDIR=/some/folder`.")
    if disk.error or not disk.writable:
        return failed(f"{disk.path}: {disk.error or 'this user cannot write there'}", move)
    if problem := exhausted(disk):
        return failed(problem, move)
    wanted = CUDA_TEMPORARY_BYTES if subject.needs.cuda else TEMPORARY_BYTES
    if disk.total_bytes and disk.free_bytes < wanted:
        return warned(f"{room(disk)}; a wide build can take {format_size(wanted)}", move)
    if disk.noexec and subject.needs.python:
        return warned(f"{disk.path} is mounted noexec, and pip runs build tools from it", move)
    return passed(room(disk))


def _enlarge_shm(subject: Subject, system: System) -> Fix:
    if subject.plan.runtime == "kubernetes" or system.container == "kubernetes":
        return Fix("Mount an emptyDir with `medium: Memory` at /dev/shm.")
    if subject.in_runtime_container and not subject.settings.container:
        return Fix("Raise `docker.shm_size` in config.toml.")
    if subject.in_runtime_container or system.container:
        return Fix("Make a new container with `--shm-size=8g`: it cannot be changed afterwards.")
    return Fix(
        "Delete what is stale there, or enlarge it.", as_root=("mount -o remount,size=8G /dev/shm",)
    )


@CHECKS.add(
    "shm",
    "/dev/shm",
    SHARED_MEMORY,
    SYSTEM,
    why="NCCL's ranks share data through it, and report a lack as `No space left on device`.",
    need=lambda subject: required_if(subject.needs.nccl and subject.needs.gpu, subject.uses_gpus),
    where="build",
)
def shared_memory(subject: Subject, disk: Disk, system: System) -> Verdict:
    fix = _enlarge_shm(subject, system)
    if disk.error or not disk.writable:
        return failed(f"/dev/shm: {disk.error or 'this user cannot write there'}", fix)
    detail = f"{format_size(disk.free_bytes)} free of {format_size(disk.total_bytes)}"
    if disk.total_bytes and disk.free_bytes < SHM_BYTES:
        return (failed if disk.free_bytes <= DOCKER_SHM_BYTES else warned)(detail, fix)
    return passed(detail)
