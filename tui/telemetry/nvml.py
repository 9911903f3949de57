"""What to ask NVML about one GPU, and how often. Any call here may raise or never return."""

import ctypes
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import pynvml

from tui.base.text import strip_controls
from tui.telemetry import xids
from tui.telemetry.model import THROTTLE_REASONS, GpuProcess, MigInstance, Xid

T = TypeVar("T")

_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_FABRIC_STATES = {1: "not started", 2: "in progress", 3: "completed"}
_ALL_LINKS = _NO_INSTANCE = 0xFFFFFFFF
_NOT_AVAILABLE = 0xFFFFFFFFFFFFFFFF
_MOST_EVENTS_AT_ONCE = 64


class Unavailable(Exception):
    """A reading is missing for the reason given, although NVML reported no error."""


def error_kind(error: pynvml.NVMLError) -> str:
    """NVML's name for an error, such as `GpuIsLost`."""
    return type(error).__name__.partition("_")[2] or "Unknown"


def sysfs_address(bus_id: str) -> str:
    """NVML pads the PCI domain to eight digits, and writes capitals."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def _text(value: str | bytes) -> str:
    return strip_controls(value.decode(errors="replace") if isinstance(value, bytes) else value)


def _each_slot(ask: Callable[[int], T], count: int) -> Iterator[tuple[int, T]]:
    """Links and MIG instances have numbered slots, of which any may be empty."""
    for slot in range(count):
        try:
            yield slot, ask(slot)
        except (
            pynvml.NVMLError_NotFound,
            pynvml.NVMLError_NotSupported,
            pynvml.NVMLError_InvalidArgument,
        ):
            continue


@cache
def _process_lister(kind: str) -> tuple[Any, type[ctypes.Structure]]:
    """The function and record that this driver lists processes with.

    pynvml knows only the newest, so it fails before driver 510 and misreads the first 535
    releases, whose record had one more field under the same function name.
    """
    library = ctypes.CDLL("libnvidia-ml.so.1")
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    suffix = next((s for s in ("_v3", "_v2", "") if hasattr(library, name + s)), None)
    if suffix is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    fields: list[tuple[str, Any]] = [("pid", ctypes.c_uint), ("memory", ctypes.c_ulonglong)]
    if suffix:
        fields += [("instance", ctypes.c_uint), ("compute_instance", ctypes.c_uint)]
    if hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    ):
        fields.append(("protected_memory", ctypes.c_ulonglong))
    return getattr(library, name + suffix), type(
        "Record", (ctypes.Structure,), {"_fields_": fields}
    )


def _list_processes(handle: Any, kind: str) -> Iterator[GpuProcess]:
    function, record = _process_lister(kind)
    room, result = 16, pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    while result == pynvml.NVML_ERROR_INSUFFICIENT_SIZE and room < 1 << 16:
        count, records = ctypes.c_uint(room), (record * room)()
        result = function(handle, ctypes.byref(count), records)
        room *= 4
    if result != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(result)
    for found in records[: count.value]:
        known = found.memory != _NOT_AVAILABLE
        instance = getattr(found, "instance", _NO_INSTANCE)
        yield GpuProcess(
            pid=found.pid,
            memory_bytes=found.memory if known else None,
            mig_instance=None if instance == _NO_INSTANCE else instance,
            graphics_only=kind == "Graphics",
            missing={} if known else {"memory_bytes": "not reported by the driver"},
        )


def _memory(handle: Any) -> tuple[int, int]:
    try:
        # Unlike the first version, it does not count the driver's own reserve as used.
        info = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_ArgumentVersionMismatch):
        info = pynvml.nvmlDeviceGetMemoryInfo(handle)
    if not info.total:
        raise Unavailable("shares the machine's RAM")
    return info.used, info.total


class Device:
    """One GPU's handle, and what its readings remember between calls."""

    def __init__(self, index: int, logged_xids: dict[str, tuple[Xid, ...]] | None) -> None:
        self._index = index
        self._handle: Any = None
        self._logged_xids = logged_xids
        self._xids: tuple[Xid, ...] = ()
        self._events: Any = None
        self._mig_handles: list[Any] = []
        self._nvlink_totals: tuple[float, int, int] | None = None

    @property
    def handle(self) -> Any:
        if self._handle is None:
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        return self._handle

    def close(self) -> None:
        if self._events is not None:
            pynvml.nvmlEventSetFree(self._events)

    def pci_address(self) -> str:
        address = sysfs_address(_text(pynvml.nvmlDeviceGetPciInfo(self.handle).busId))
        self._xids = (self._logged_xids or {}).get(address.partition(".")[0], ())
        return address

    def memory(self) -> tuple[int, int]:
        return _memory(self.handle)

    def utilisation(self) -> int:
        try:
            return int(pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu)
        except pynvml.NVMLError_NotSupported:
            if self._mig_handles:
                raise Unavailable("not measured while MIG is on") from None
            raise

    def throttle_reasons(self) -> tuple[str, ...]:
        try:
            bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self.handle)
        except pynvml.NVMLError_FunctionNotFound:
            bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)
        return tuple(words for words, (bit, _) in THROTTLE_REASONS.items() if bits & bit)

    def ecc(self) -> tuple[int, ...]:
        return tuple(
            pynvml.nvmlDeviceGetTotalEccErrors(self.handle, kind, pynvml.NVML_VOLATILE_ECC)
            for kind in (
                pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            )
        )

    def pcie_traffic(self) -> tuple[float, ...]:
        return tuple(
            pynvml.nvmlDeviceGetPcieThroughput(self.handle, counter) * 1024.0
            for counter in (pynvml.NVML_PCIE_UTIL_RX_BYTES, pynvml.NVML_PCIE_UTIL_TX_BYTES)
        )

    def nvlinks(self) -> tuple[int, int, tuple[str, ...]]:
        handle = self.handle
        states = dict(
            _each_slot(
                lambda link: pynvml.nvmlDeviceGetNvLinkState(handle, link),
                pynvml.NVML_NVLINK_MAX_LINKS,
            )
        )
        if not states:
            raise Unavailable("has no NVLink")
        ends = _each_slot(
            lambda link: states.get(link) and pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link),
            max(states) + 1,
        )
        peers = tuple(sysfs_address(_text(end.busId)) for _, end in ends if end)
        return sum(map(bool, states.values())), len(states), peers

    def nvlink_traffic(self) -> tuple[float, float]:
        values = pynvml.nvmlDeviceGetFieldValues(
            self.handle,
            [
                (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS),
                (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS),
            ],
        )
        for value in values:
            if value.nvmlReturn != pynvml.NVML_SUCCESS:
                raise pynvml.NVMLError(value.nvmlReturn)
        now_s, rx_kib, tx_kib = time.monotonic(), values[0].value.ullVal, values[1].value.ullVal
        before, self._nvlink_totals = self._nvlink_totals, (now_s, rx_kib, tx_kib)
        if before is None or rx_kib < before[1] or tx_kib < before[2]:
            raise Unavailable("needs a second sample")
        scale = 1024 / (now_s - before[0])
        return (rx_kib - before[1]) * scale, (tx_kib - before[2]) * scale

    def fabric_state(self) -> str:
        info = pynvml.c_nvmlGpuFabricInfo_t()
        pynvml.nvmlDeviceGetGpuFabricInfo(self.handle, ctypes.byref(info))
        if info.state not in _FABRIC_STATES:
            raise Unavailable("has no NVSwitch fabric")
        failed = info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status
        return "failed" if failed else _FABRIC_STATES[info.state]

    def mig(self) -> tuple[bool, tuple[MigInstance, ...]]:
        handle = self.handle
        enabled = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        slots = _each_slot(
            lambda slot: pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot),
            pynvml.nvmlDeviceGetMaxMigDeviceCount(handle) if enabled else 0,
        )
        self._mig_handles = [instance for _, instance in slots]
        return enabled, tuple(map(_mig_instance, self._mig_handles))

    def processes(self) -> tuple[GpuProcess, ...]:
        # With MIG on, only a privileged user may ask the whole GPU.
        handles = self._mig_handles or [self.handle]
        found = {
            (process.pid, process.mig_instance): process
            for kind in (["Compute"] if self._mig_handles else ["Graphics", "Compute"])
            for handle in handles
            for process in _list_processes(handle, kind)
        }
        return tuple(sorted(found.values(), key=lambda p: (-(p.memory_bytes or 0), p.pid)))

    def logged_xids(self) -> tuple[Xid, ...]:
        if self._logged_xids is None:
            raise Unavailable("this user may not read the kernel's log")
        return self._xids

    def watched_xids(self) -> tuple[Xid, ...]:
        try:
            self._collect_xid_events()
        except pynvml.NVMLError:
            # A GPU that has just been lost still has its last Xid to show.
            if not self._xids:
                raise
        return self._xids

    def _collect_xid_events(self) -> None:
        if self._events is None:
            handle, events = self.handle, pynvml.nvmlEventSetCreate()
            try:
                pynvml.nvmlDeviceRegisterEvents(
                    handle, pynvml.nvmlEventTypeXidCriticalError, events
                )
            except pynvml.NVMLError:
                pynvml.nvmlEventSetFree(events)
                raise
            self._events = events
        for _ in range(_MOST_EVENTS_AT_ONCE):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 0)
            except pynvml.NVMLError_Timeout:
                return
            self._xids = xids.record(self._xids, event.eventData, time.time())


def _mig_instance(handle: Any) -> MigInstance:
    used, total = _memory(handle)
    return MigInstance(
        id=pynvml.nvmlDeviceGetGpuInstanceId(handle),
        uuid=_text(pynvml.nvmlDeviceGetUUID(handle)),
        profile=_text(pynvml.nvmlDeviceGetName(handle)).partition("MIG ")[2] or None,
        memory_used_bytes=used,
        memory_total_bytes=total,
    )


@dataclass(frozen=True, eq=False)
class Query:
    """Fills `fields` of a `Gpu`: with what `read` returns, or with its items if several."""

    fields: tuple[str, ...]
    # How often to ask. 0 is for a fact that never changes, which is asked for once.
    every_ticks: int
    read: Callable[[Device], Any]


def _ask(field: str, every_ticks: int, name: str, *arguments: int, then: Any = int) -> Query:
    function = getattr(pynvml, f"nvmlDeviceGet{name}")
    return Query((field,), every_ticks, lambda device: then(function(device.handle, *arguments)))


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


# MIG comes before the readings that depend on it.
_STATE = (
    _ask("uuid", 0, "UUID", then=_text),
    _ask("name", 0, "Name", then=_text),
    Query(("pci_address",), 0, Device.pci_address),
    _ask("minor", 0, "MinorNumber"),
    _ask("compute_capability", 0, "CudaComputeCapability", then=tuple),
    Query(("mig_enabled", "mig_instances"), 3, Device.mig),
    Query(("memory_used_bytes", "memory_total_bytes"), 1, Device.memory),
    Query(("utilisation_percent",), 1, Device.utilisation),
    Query(("processes",), 2, Device.processes),
    _ask("power_w", 1, "PowerUsage", then=_watts),
    _ask("temperature_c", 2, "Temperature", pynvml.NVML_TEMPERATURE_GPU),
    _ask("sm_clock_mhz", 2, "ClockInfo", pynvml.NVML_CLOCK_SM),
    Query(("throttle_reasons",), 2, Device.throttle_reasons),
    _ask("memory_clock_mhz", 5, "ClockInfo", pynvml.NVML_CLOCK_MEM),
    _ask("sm_clock_max_mhz", 0, "MaxClockInfo", pynvml.NVML_CLOCK_SM),
    _ask("power_limit_w", 15, "EnforcedPowerLimit", then=_watts),
    _ask("compute_mode", 15, "ComputeMode", then=_COMPUTE_MODES.get),
    _ask("persistence", 15, "PersistenceMode", then=bool),
    Query(("ecc_corrected", "ecc_uncorrected"), 10, Device.ecc),
    _ask("pcie_generation", 5, "CurrPcieLinkGeneration"),
    _ask("pcie_width", 15, "CurrPcieLinkWidth"),
    _ask("pcie_generation_max", 0, "MaxPcieLinkGeneration"),
    _ask("pcie_width_max", 0, "MaxPcieLinkWidth"),
    Query(("nvlinks_active", "nvlinks_total", "nvlink_peers"), 30, Device.nvlinks),
    Query(("fabric_state",), 30, Device.fabric_state),
)
ONE_SHOT = (*_STATE, Query(("xids",), 0, Device.logged_xids))
WATCHED = (
    *_STATE,
    Query(("xids",), 1, Device.watched_xids),
    Query(("nvlink_rx_bytes_per_s", "nvlink_tx_bytes_per_s"), 1, Device.nvlink_traffic),
    # Last, because the driver takes 20 ms to measure each direction.
    Query(("pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s"), 3, Device.pcie_traffic),
)
