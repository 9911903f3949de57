"""Reads GPUs on background threads, so that one failed or stuck NVML call blocks nothing else."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

import pynvml
from msgspec.structs import replace

from tui.telemetry import xids
from tui.telemetry.model import Gpu, Gpus, GpuStatus
from tui.telemetry.nvml import Device, Query, Unavailable, error_kind

HANG_S = 3.0
# When a call is stuck, another thread makes the GPU's other calls, up to this many times.
_MOST_STUCK_CALLS = 3
# How long to wait for a thread before another is started for the remaining GPUs.
_HELD_UP_S = 0.2
# A tick is one call of `GpuWatch.read`.
_RETRY_UNSUPPORTED_TICKS = 30
_RETRY_OPENING_TICKS = 5

_UNSUPPORTED = {
    "NotSupported": "not supported",
    "FunctionNotFound": "not in this driver",
    "NoPermission": "no permission",
}
_WHOLE_GPU: dict[str, tuple[GpuStatus, str]] = {
    "GpuIsLost": ("lost", "The GPU has fallen off the bus. It needs a reset or a reboot."),
    "ResetRequired": ("error", "The GPU needs a reset."),
}
_SHORT_FAULTS = {"lost": "the GPU is lost", "hung": "the GPU hangs", "error": "the GPU has failed"}
_NO_DRIVER = {
    "LibraryNotFound": "No NVIDIA driver is visible here: libnvidia-ml.so.1 was not found.",
    "DriverNotLoaded": "The NVIDIA driver is installed, but its kernel module is not loaded.",
    "LibRmVersionMismatch": (
        "The NVIDIA library and the loaded kernel module are of different versions. "
        "After a driver upgrade, reboot."
    ),
    "NoPermission": "This user may not open /dev/nvidia*.",
    "Unknown": (
        "NVML gave an unknown error. In a container, its GPUs have probably been taken away: "
        "restart it."
    ),
}


class _GpuReader:
    """One GPU's latest readings."""

    def __init__(self, index: int, device: Device, queries: Sequence[Query]) -> None:
        self._device = device
        self._index = index
        self._queries = queries
        # If all of these fail, the GPU as a whole has failed.
        self._vital = [q for q in queries if q.every_ticks == 1 and "xids" not in q.fields]
        self._lock = threading.RLock()
        self._values: dict[Query, dict[str, Any]] = {}
        self._reasons = dict.fromkeys(queries, "not read yet")
        self._due = dict.fromkeys(queries, 0.0)
        self._asked_at: dict[Query, float] = {}
        self._answered_at = time.monotonic()
        self._fault: tuple[GpuStatus, str] | None = None

    def _stuck(self, for_s: float) -> list[Query]:
        now = time.monotonic()
        return [query for query, since in self._asked_at.items() if now - since >= for_s]

    def is_busy(self) -> bool:
        """Whether a call is under way that may yet answer in time."""
        with self._lock:
            return len(self._asked_at) > len(self._stuck(HANG_S))

    def _next(self, tick: int) -> Query | None:
        if self._asked_at and (self.is_busy() or len(self._asked_at) >= _MOST_STUCK_CALLS):
            return None
        return next(
            (q for q, due in self._due.items() if due <= tick and q not in self._asked_at), None
        )

    def has_work(self, tick: int) -> bool:
        with self._lock:
            return self._next(tick) is not None

    def take_due(self, tick: int) -> None:
        """Makes the calls that are due. Returns at once if another thread is making them."""
        while True:
            with self._lock:
                if (query := self._next(tick)) is None:
                    return
                self._asked_at[query] = time.monotonic()
            self._take(query, tick)

    def close(self) -> None:
        with contextlib.suppress(pynvml.NVMLError):
            self._device.close()

    def _take(self, query: Query, tick: int) -> None:
        values, reason, kind = None, "", ""
        wait_ticks = query.every_ticks or float("inf")
        try:
            result = query.read(self._device)
            several = len(query.fields) > 1
            values = dict(zip(query.fields, result if several else [result], strict=True))
        except Unavailable as error:
            reason = str(error)
        except pynvml.NVMLError as error:
            kind = error_kind(error)
            reason = _UNSUPPORTED.get(kind) or str(error)
            wait_ticks = _RETRY_UNSUPPORTED_TICKS if kind in _UNSUPPORTED else 1
        except (AttributeError, UnicodeDecodeError) as error:
            # An old pynvml lacks the call, or the driver's text is not text.
            reason = f"cannot be read: {error}"
        with self._lock:
            del self._asked_at[query]
            self._answered_at = time.monotonic()
            self._due[query] = tick + wait_ticks
            if values is None:
                self._values.pop(query, None)
                self._reasons[query] = reason
            else:
                self._values[query] = values
                self._reasons.pop(query, None)
            if kind in _WHOLE_GPU:
                self._fault = _WHOLE_GPU[kind]
            elif values and "memory_used_bytes" in values:
                self._fault = None

    def current(self) -> Gpu:
        with self._lock:
            stuck, fault = self._stuck(HANG_S), self._fault
            values, reasons = dict(self._values), dict(self._reasons)
            settled = all(due > 0 for due in self._due.values())
            silent = time.monotonic() - self._answered_at >= HANG_S
            # A GPU that has answered before counts as hung only when a second call is stuck too.
            stuck_calls_needed = 2 if values else 1
            hangs = silent and len(self._stuck(HANG_S / 6)) >= stuck_calls_needed
        if hangs:
            fault = ("hung", "The driver gives no answer for this GPU.")
        elif settled and not fault and all(query in reasons for query in self._vital):
            fault = ("error", f"The GPU cannot be read: {reasons[self._vital[0]]}.")
        reasons |= dict.fromkeys(stuck, "the driver gives no answer")
        if fault:
            stale = [q for q in self._queries if q.every_ticks and "xids" not in q.fields]
            reasons |= dict.fromkeys(stale, _SHORT_FAULTS[fault[0]])
        status, problem = fault or ("ok", "")
        return Gpu(
            index=self._index,
            status=status,
            problem=problem,
            missing={field: reason for q, reason in reasons.items() for field in q.fields},
            **{f: v for q, found in values.items() if q not in reasons for f, v in found.items()},
        )


def _take_due(readers: list[_GpuReader], tick: int) -> None:
    for reader in readers:
        reader.take_due(tick)


class GpuWatch:
    """Use it from one thread only. No method waits longer than it is told to."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self._queries = queries
        self._readers: list[_GpuReader] = []
        self._driver: Gpus | None = None
        self._initialised = False
        self._opening: threading.Thread | None = None
        self._opening_since = 0.0
        self._threads: list[threading.Thread] = []
        self._tick = -1

    def _open(self) -> None:
        try:
            if not self._initialised:
                pynvml.nvmlInit()
                self._initialised = True
            driver = Gpus(driver_version=pynvml.nvmlSystemGetDriverVersion())
            with contextlib.suppress(pynvml.NVMLError):
                cuda = pynvml.nvmlSystemGetCudaDriverVersion()
                driver = replace(driver, cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}")
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            kind = error_kind(error)
            self._driver = Gpus(error=kind, problem=_NO_DRIVER.get(kind, f"NVML failed: {error}."))
            return
        if count:
            logged = xids.read_kernel_log()
            self._readers = [_GpuReader(i, Device(i, logged), self._queries) for i in range(count)]
        else:
            driver = replace(driver, error="NoDevices", problem="The NVIDIA driver sees no GPU.")
        self._driver = driver

    def read(self, wait_s: float) -> Gpus:
        """Take one interval's readings, and return what there is after at most `wait_s`."""
        deadline = time.monotonic() + wait_s
        self._tick += 1
        if not self._readers:
            self._await_opening(wait_s)
        self._read_all(deadline)
        if self._driver:
            devices = tuple(reader.current() for reader in self._readers)
            return replace(self._driver, devices=devices)
        waited_s = time.monotonic() - self._opening_since
        if waited_s < HANG_S:
            return Gpus(error="Pending", problem="Reading the GPUs.")
        return Gpus(
            error="Timeout", problem=f"The NVIDIA driver gave no answer in {waited_s:.0f} s."
        )

    def _read_all(self, deadline: float) -> None:
        """One thread reads all GPUs. Whenever it is slow, another is started for the rest."""
        while True:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if waiting := [reader for reader in self._readers if reader.has_work(self._tick)]:
                arguments = (waiting, self._tick)
                self._threads.append(
                    threading.Thread(target=_take_due, args=arguments, daemon=True)
                )
                self._threads[-1].start()
            elif not (self._threads and any(reader.is_busy() for reader in self._readers)):
                return
            if (left := deadline - time.monotonic()) <= 0:
                return
            self._threads[-1].join(min(left, _HELD_UP_S))

    def _await_opening(self, wait_s: float) -> None:
        is_opening = self._opening and self._opening.is_alive()
        if not is_opening and self._tick % _RETRY_OPENING_TICKS == 0:
            self._opening = threading.Thread(target=self._open, daemon=True)
            self._opening_since = time.monotonic()
            self._opening.start()
        if self._opening:
            self._opening.join(wait_s)

    def close(self) -> None:
        """Shuts NVML down once every call has returned. An open NVML blocks a GPU reset."""
        closing = threading.Thread(target=self._shut_down, daemon=True)
        closing.start()
        closing.join(0.2)

    def _shut_down(self) -> None:
        if self._opening:
            self._opening.join()
        for thread in self._threads:
            thread.join()
        for reader in self._readers:
            reader.close()
        if self._initialised:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
