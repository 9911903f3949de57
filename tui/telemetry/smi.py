"""GPUs from `nvidia-smi -q -x`, for a pod, where NVML cannot be called directly."""

import re
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tui.base.text import one_line
from tui.telemetry.model import THROTTLE_REASONS, Gpu, GpuProcess, Gpus, MigInstance
from tui.telemetry.nvml import sysfs_address
from tui.telemetry.owners import masked_command

_NUMBER = re.compile(r"\d{1,12}(\.\d+)?")
_NOT_REPORTED = "not reported by nvidia-smi"


def _number(text: str) -> float | None:
    found = _NUMBER.match(text)
    return float(found[0]) if found else None


def _integer(text: str, scale: int = 1) -> int | None:
    number = _number(text)
    return None if number is None else round(number * scale)


def _mebibytes(text: str) -> int | None:
    return _integer(text, 1 << 20)


def _kibibytes(text: str) -> int | None:
    return _integer(text, 1 << 10)


def _optional_text(text: str) -> str | None:
    return None if text in ("", "N/A") else text


_switch = {"Enabled": True, "Disabled": False}.get
_mode = {"Default": "default", "Exclusive_Process": "exclusive", "Prohibited": "prohibited"}.get
_LINK = "pci/pci_gpu_link_info"

# Each field's parser and XML paths. Where drivers differ, the newest driver's path comes first.
_FIELDS: dict[str, tuple[Callable[[str], Any], str]] = {
    "uuid": (_optional_text, "uuid"),
    "name": (_optional_text, "product_name"),
    "pci_address": (lambda text: sysfs_address(text) if ":" in text else None, "pci/pci_bus_id"),
    "minor": (_integer, "minor_number"),
    "compute_mode": (_mode, "compute_mode"),
    "persistence": (_switch, "persistence_mode"),
    "mig_enabled": (_switch, "mig_mode/current_mig"),
    "utilisation_percent": (_integer, "utilization/gpu_util"),
    "memory_used_bytes": (_mebibytes, "fb_memory_usage/used"),
    "memory_total_bytes": (_mebibytes, "fb_memory_usage/total"),
    "temperature_c": (_integer, "temperature/gpu_temp"),
    "power_w": (
        _number,
        "gpu_power_readings/average_power_draw gpu_power_readings/instant_power_draw "
        "gpu_power_readings/power_draw power_readings/power_draw",
    ),
    "power_limit_w": (
        _number,
        "gpu_power_readings/current_power_limit power_readings/enforced_power_limit",
    ),
    "sm_clock_mhz": (_integer, "clocks/sm_clock"),
    "sm_clock_max_mhz": (_integer, "max_clocks/sm_clock"),
    "memory_clock_mhz": (_integer, "clocks/mem_clock"),
    "pcie_generation": (_integer, f"{_LINK}/pcie_gen/current_link_gen"),
    "pcie_generation_max": (_integer, f"{_LINK}/pcie_gen/max_link_gen"),
    "pcie_width": (_integer, f"{_LINK}/link_widths/current_link_width"),
    "pcie_width_max": (_integer, f"{_LINK}/link_widths/max_link_width"),
    "pcie_rx_bytes_per_s": (_kibibytes, "pci/rx_util"),
    "pcie_tx_bytes_per_s": (_kibibytes, "pci/tx_util"),
}


def _text(element: Element, path: str = ".") -> str:
    return one_line(element.findtext(path) or "")


def _throttle_reasons(gpu: Element) -> tuple[str, ...] | None:
    states = {
        reason.tag.partition("_reason_")[2]: _text(reason)
        for path in ("clocks_event_reasons/*", "clocks_throttle_reasons/*")
        for reason in gpu.iterfind(path)
    }
    if not {"Active", "Not Active"} & set(states.values()):
        return None
    active = {name for name, state in states.items() if state == "Active"}
    return tuple(words for words, (_, name) in THROTTLE_REASONS.items() if name in active)


def _ecc(gpu: Element, kind: str, old_name: str) -> int | None:
    counters = [c for c in gpu.iterfind("ecc_errors/volatile/*") if f"_{kind}" in c.tag]
    counters += gpu.iterfind(f"ecc_errors/volatile/{old_name}/total")
    counts = [count for counter in counters if (count := _integer(_text(counter))) is not None]
    return sum(counts) if counts else None


def _process(info: Element) -> GpuProcess:
    name = _optional_text(_text(info, "process_name"))
    values: dict[str, Any] = {
        "memory_bytes": _mebibytes(_text(info, "used_memory")),
        "command": name and masked_command([name]),
        "user": None,
        "container": None,
    }
    return GpuProcess(
        pid=_integer(_text(info, "pid")) or 0,
        mig_instance=_integer(_text(info, "gpu_instance_id")),
        graphics_only=_text(info, "type") == "G",
        missing={field: _NOT_REPORTED for field, value in values.items() if value is None},
        **values,
    )


def _mig_instance(device: Element) -> MigInstance:
    return MigInstance(
        id=_integer(_text(device, "gpu_instance_id")) or 0,
        memory_used_bytes=_mebibytes(_text(device, "fb_memory_usage/used")),
        memory_total_bytes=_mebibytes(_text(device, "fb_memory_usage/total")),
    )


def _gpu(index: int, gpu: Element) -> Gpu:
    values: dict[str, Any] = {}
    for field, (convert, paths) in _FIELDS.items():
        found = (convert(_text(gpu, path)) for path in paths.split())
        values[field] = next((value for value in found if value is not None), None)
    processes = map(_process, gpu.iterfind("processes/process_info"))
    values |= {
        "throttle_reasons": _throttle_reasons(gpu),
        "ecc_corrected": _ecc(gpu, "correctable", "single_bit"),
        "ecc_uncorrected": _ecc(gpu, "uncorrectable", "double_bit"),
        "processes": tuple(sorted(processes, key=lambda process: -(process.memory_bytes or 0))),
        "mig_instances": tuple(map(_mig_instance, gpu.iterfind("mig_devices/mig_device"))),
    }
    return Gpu(index=index, **values).explained(_NOT_REPORTED)


def parse(xml: str, first_index: int = 0) -> Gpus | None:
    """None for anything but a whole report."""
    try:
        # Warnings may come before it.
        report = ElementTree.fromstring(xml[max(0, xml.find("<nvidia_smi_log")) :])
    except ElementTree.ParseError:
        return None
    return Gpus(
        devices=tuple(_gpu(*pair) for pair in enumerate(report.iterfind("gpu"), first_index)),
        driver_version=_optional_text(_text(report, "driver_version")),
        cuda_version=_optional_text(_text(report, "cuda_version")),
    )
