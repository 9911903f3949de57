"""The checks of `--deep`, which really use each GPU, as NVIDIA's CUDA samples do."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tui.base.text import format_size
from tui.checks.definition import (
    CheckContext,
    CheckGroup,
    Need,
    RuntimeFact,
    required_if,
)
from tui.checks.judgement import Judgement, failed, passed, skipped, warned
from tui.telemetry.gpus import listed_names

# PCIe 3.0 with eight lanes carries about 6 GB/s of pinned memory.
SLOW_BYTES_PER_S = 3e9


class DeviceTrial(Struct, frozen=True, kw_only=True):
    # CUDA's number among the chosen GPUs, in the order of the PCI bus.
    index: int
    error: str = ""
    name: str = ""
    memory_bytes: int = 0
    capability: str = ""
    multiprocessors: int = 0
    # In bytes per second.
    to_device: float = 0
    from_device: float = 0
    intact: bool = True


class CudaTrial(Struct, frozen=True, kw_only=True):
    error: str = ""
    devices: tuple[DeviceTrial, ...] = ()


class CudnnHandle(Struct, frozen=True, kw_only=True):
    path: str | None = None
    error: str = ""
    version_code: int = 0


def _visible(context: CheckContext) -> Mapping[str, Any]:
    return {"visible": ",".join(listed_names(context.plan.gpus))}


def _trial(function: str, kind: type) -> RuntimeFact:
    return RuntimeFact(f"cuda.{function}", kind, _visible, timeout_s=90, isolated=True)


def _need(context: CheckContext) -> Need:
    return required_if(context.needs.gpu and not context.remote, otherwise="useful")


CHECKS = CheckGroup("Deep", _need)

_LOOK_ABOVE = "First fix what the Driver rows report. If they pass, look for Xid lines in `dmesg`."


def _label(context: CheckContext, device: DeviceTrial) -> str:
    listed = listed_names(context.plan.gpus)
    return f"GPU {listed[device.index] if device.index < len(listed) else device.index}"


@CHECKS.add(
    "deep-devices",
    "Device query",
    _trial("devices", CudaTrial),
    why="It proves that CUDA itself starts and sees the GPUs, which nvidia-smi does not.",
)
def devices(context: CheckContext, trial: CudaTrial) -> Judgement:
    errors = [f"{_label(context, d)}: {d.error}" for d in trial.devices if d.error]
    if trial.error or errors or not trial.devices:
        return failed(trial.error or "; ".join(errors) or "CUDA sees no GPU", _LOOK_ABOVE)
    return passed(
        "\n".join(
            f"{_label(context, d)}: {d.name}, capability {d.capability}, "
            f"{d.multiprocessors} multiprocessors, {format_size(d.memory_bytes)}"
            for d in trial.devices
        )
    )


def _copy_line(device: DeviceTrial) -> str:
    if device.error or not device.intact:
        return device.error or "the data came back changed"
    return f"{device.to_device / 1e9:.1f} GB/s in, {device.from_device / 1e9:.1f} GB/s out, intact"


@CHECKS.add(
    "deep-copy",
    "Verified copy",
    _trial("copies", CudaTrial),
    why="Data that comes back changed or slowly means a bad card, slot or riser.",
)
def copies(context: CheckContext, trial: CudaTrial) -> Judgement:
    if not trial.devices:
        return skipped("CUDA has no GPU to copy to")
    detail = "\n".join(f"{_label(context, d)}: {_copy_line(d)}" for d in trial.devices)
    errors = [device.error for device in trial.devices if device.error]
    busy = ("OUT_OF_MEMORY", "DEVICE_UNAVAILABLE")
    if not all(device.intact for device in trial.devices):
        return failed(detail, "Do not train on that GPU. Have it tested with `dcgmi diag -r 3`.")
    if not all(any(word in error for word in busy) for error in errors):
        return failed(detail, _LOOK_ABOVE)
    if errors:
        return warned(detail, "Someone else's work fills that GPU. `stoker top` shows whose.")
    if any(min(d.to_device, d.from_device) < SLOW_BYTES_PER_S for d in trial.devices):
        return warned(detail, "That is slow. `stoker top` shows the PCIe link, and who shares it.")
    return passed(detail)


@CHECKS.add(
    "deep-cudnn",
    "cuDNN handle",
    _trial("cudnn_handle", CudnnHandle),
    why="Creating a handle loads cuDNN's own libraries and starts them on a GPU.",
    need=lambda s: required_if(s.needs.cudnn and s.needs.gpu and s.builds_on_host, "useful"),
)
def cudnn_handle(context: CheckContext, handle: CudnnHandle) -> Judgement:
    if handle.path is None:
        return skipped("The loader finds no cuDNN on this machine")
    if handle.error:
        return failed(
            f"{handle.path}: {handle.error}",
            "Use a cuDNN built for this driver's CUDA, on a GPU with free memory.",
        )
    # The major version counts in thousands up to 8, and in ten thousands from 9.
    major, rest = divmod(handle.version_code, 10_000 if handle.version_code >= 90_000 else 1000)
    return passed(f"cuDNN {major}.{rest // 100}.{rest % 100} made a handle")
