"""The instance that a run wants: its configuration and devices."""

import os
from dataclasses import dataclass
from typing import Literal

from tui.base.errors import StokerError
from tui.config.settings import Mount, Settings
from tui.runtimes.lxd.client import LABEL_PREFIX, Object
from tui.telemetry.model import Gpu

CUDA_TARGET = "/usr/local/cuda"
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What one server can do."""

    # `shift` maps ids on each disk. `idmap` maps the user's own ids into the whole container.
    ownership: Literal["shift", "idmap"] = "shift"
    # Where the driver's libraries come from: CDI, the `nvidia.runtime` hook, or the image.
    driver: Literal["cdi", "runtime", "image"] = "runtime"
    remote: bool = False


def chosen_gpus(gpus: str, present: list[Gpu]) -> list[Gpu]:
    chosen = []
    for name in gpus.split(","):
        gpu = next((gpu for gpu in present if name in (str(gpu.index), gpu.uuid)), None)
        if gpu is None or not gpu.pci_address:
            raise StokerError(
                f"This machine has no GPU {name}.",
                "`stoker top` lists the GPUs. `--gpus none` builds without any.",
            )
        chosen.append(gpu)
    return chosen


def gpu_devices(chosen: list[Gpu] | None, traits: Traits) -> dict[str, Object]:
    """None is all of them. A plain `id` would be the DRM card's number, not the CUDA index."""
    if traits.driver == "cdi":
        names = ["all"] if chosen is None else [str(gpu.index) for gpu in chosen]
        selectors = [{"id": f"nvidia.com/gpu={name}"} for name in names]
    elif chosen is None:
        # By vendor, which leaves out the display chip of a server's management board.
        selectors = [{"vendorid": "10de"}]
    else:
        selectors = [{"pci": gpu.pci_address or ""} for gpu in chosen]
    return {
        f"stoker-gpu{number}": {"type": "gpu", "gputype": "physical", **selector}
        for number, selector in enumerate(selectors)
    }


def instance(
    settings: Settings,
    mounts: tuple[Mount, ...],
    gpus: dict[str, Object],
    labels: dict[str, str],
    traits: Traits,
) -> Object:
    config = {LABEL_PREFIX + key: value for key, value in labels.items()}
    config["boot.autostart"] = "false"
    if settings.memory:
        config |= {"limits.memory": f"{settings.memory}B", "limits.memory.swap": "false"}
    if settings.cpus:
        config["limits.cpu"] = str(settings.cpus)
    if gpus and traits.driver == "runtime":
        config["nvidia.runtime"] = "true"
    if traits.ownership == "idmap" and mounts:
        uid, gid = os.getuid(), os.getgid()
        config["raw.idmap"] = f"uid {uid} {uid}\ngid {gid} {gid}"
    if cuda := settings.lxd.cuda_folder:
        mounts = (*mounts, Mount(cuda, CUDA_TARGET, readonly=True))
        config |= {
            "environment.CUDA_HOME": CUDA_TARGET,
            "environment.PATH": f"{CUDA_TARGET}/bin:{_SYSTEM_PATH}",
            "environment.LD_LIBRARY_PATH": f"{CUDA_TARGET}/lib64:{CUDA_TARGET}/lib",
        }
    devices = dict(gpus)
    for number, mount in enumerate(mounts):
        disk = {"type": "disk", "source": mount.source, "path": mount.target}
        if mount.readonly:
            disk["readonly"] = "true"
        if traits.ownership == "shift":
            disk["shift"] = "true"
        devices[f"stoker-disk{number}"] = disk
    # An instance cannot share the host's network, so `host` leaves it to the profile.
    if settings.network == "none":
        devices["eth0"] = {"type": "none"}
    elif settings.network not in ("host", "bridge"):
        devices["eth0"] = {"type": "nic", "network": settings.network}
    return {"config": config, "devices": devices}


def memory_limit(described: Object) -> int:
    """The bytes that `instance` asked for. Zero for none, or for a limit that someone changed."""
    limit = described["config"].get("limits.memory", "").removesuffix("B")
    return int(limit) if limit.isdecimal() else 0
