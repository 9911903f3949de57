"""Describes this Python and its machine, so that the host can say whether a wheel fits them."""

import ctypes
import glob
import os
import platform
import signal
import sys
import sysconfig
from typing import Optional

from .gpus import Nvml, NvmlError, allowed_gpus, driver_cuda
from .protocol import Record, tell

_DRIVER_PATIENCE_S = 60


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    except (OSError, ValueError):
        return ""


def _describe_gpus() -> Record:
    """The compute capabilities of the GPUs that CUDA may use from here."""
    try:
        nvml = Nvml()
        gpus = []
        for index in range(nvml.number("nvmlDeviceGetCount_v2")):
            device, major, minor = nvml.device(index), ctypes.c_int(), ctypes.c_int()
            parts = ctypes.byref(major), ctypes.byref(minor)
            if device and not nvml.status("nvmlDeviceGetCudaComputeCapability", device, *parts):
                uuid = nvml.label("nvmlDeviceGetUUID", device)
                gpus.append({"index": index, "uuid": uuid, "number": [major.value, minor.value]})
        return {"capabilities": [gpu["number"] for gpu in allowed_gpus(gpus)]}
    except NvmlError:
        return {}


def main(place: Optional[str] = None) -> None:
    """`place` is a wheel, or a folder that pip may have downloaded one to.

    Without it, the driver is not asked about.
    """
    facts = {
        "python": ".".join(map(str, sys.version_info[:3])),
        "abi": sysconfig.get_config_var("SOABI") or "",
        "machine": platform.machine(),
        "glibc": _glibc(),
        "executable": sys.executable,
        # The first entry is the folder of these scripts.
        "path": sys.path[1:],
    }
    if place is None:
        tell("survey", **facts)
        return
    wheels = [place] if os.path.isfile(place) else glob.glob(glob.escape(place) + "/*.whl")
    facts["wheel"] = wheels[0] if wheels else ""
    # The last record counts, so a driver that hangs costs only its own reading.
    tell("survey", **facts)
    signal.alarm(_DRIVER_PATIENCE_S)
    cuda = driver_cuda()
    if cuda:
        tell("survey", driver_cuda=cuda, **_describe_gpus(), **facts)
