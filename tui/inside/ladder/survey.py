"""Describes this Python and its machine, so that the host can say whether a wheel fits them."""

import glob
import os
import platform
import signal
import sys
import sysconfig
from typing import Optional

from ..linux.system import libc_version
from .gpus import Nvml, NvmlError, allowed_gpus, driver_cuda
from .protocol import Record, emit

_DRIVER_TIMEOUT_S = 60


def _describe_gpus() -> Record:
    """The compute capabilities of the GPUs that CUDA may use from here."""
    try:
        nvml = Nvml()
        gpus = []
        for index, device in nvml.devices().items():
            number = nvml.pair("nvmlDeviceGetCudaComputeCapability", device)
            if number:
                uuid = nvml.label("nvmlDeviceGetUUID", device)
                gpus.append({"index": index, "uuid": uuid, "number": number})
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
        "glibc": (libc_version() or "").rpartition(" ")[2],
        "executable": sys.executable,
        "path": sys.path,
    }
    if place is None:
        emit("survey", **facts)
        return
    wheels = [place] if os.path.isfile(place) else glob.glob(glob.escape(place) + "/*.whl")
    facts["wheel"] = wheels[0] if wheels else ""
    # The last record counts, so a driver that hangs costs only its own reading.
    emit("survey", **facts)
    signal.alarm(_DRIVER_TIMEOUT_S)
    cuda = driver_cuda()
    if cuda:
        emit("survey", driver_cuda=cuda, **_describe_gpus(), **facts)
