"""Real work on the GPUs, through libcuda and cuDNN. Each function gets a process to itself."""

import ctypes
import os
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Callable

from .libraries import Loader
from .place import Facts, Place

# Values of CUdevice_attribute.
MULTIPROCESSORS, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
COPY_BYTES = 32 << 20
COPY_REPEATS = 4


class CudaError(Exception):
    pass


class Driver:
    def __init__(self, place: Place, visible: str) -> None:
        if visible:
            os.environ.update(CUDA_VISIBLE_DEVICES=visible)
        os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID")
        found = Loader(place).find("libcuda.so.1")
        self._library = _load(place, found["path"] if found else "libcuda.so.1")
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        """Pointers and sizes must be ctypes values: a plain number is passed as a C int."""
        code = getattr(self._library, name)(*arguments)
        if code:
            text = c_char_p()
            self._library.cuGetErrorName(code, byref(text))
            raise CudaError(f"{name} gave {(text.value or b'an error').decode()} ({code})")

    def number(self, name: str, *arguments: Any) -> int:
        value = c_int()
        self.call(name, byref(value), *arguments)
        return value.value

    def enter(self, index: int) -> int:
        device, context = self.number("cuDeviceGet", index), c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        return device


def _load(place: Place, path: str) -> ctypes.CDLL:
    if place.off_limits(path):
        raise CudaError(path + " is inside the checkout, and was not loaded")
    return ctypes.CDLL(path)


def _each_device(place: Place, visible: str, work: Callable[[Driver, int], Facts]) -> Facts:
    try:
        driver = Driver(place, visible)
        count = driver.number("cuDeviceGetCount")
    except (OSError, CudaError) as error:
        return {"error": str(error)}
    found = []
    for index in range(count):
        try:
            found.append(dict(work(driver, index), index=index))
        except CudaError as error:
            found.append({"index": index, "error": str(error)})
    return {"devices": found}


def _describe(driver: Driver, index: int) -> Facts:
    device = driver.number("cuDeviceGet", index)
    name, memory = ctypes.create_string_buffer(256), c_size_t()
    driver.call("cuDeviceGetName", name, len(name), device)
    driver.call("cuDeviceTotalMem_v2", byref(memory), device)
    major, minor, multiprocessors = (
        driver.number("cuDeviceGetAttribute", attribute, device)
        for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR, MULTIPROCESSORS)
    )
    return {
        "name": name.value.decode(errors="replace"),
        "memory_bytes": memory.value,
        "capability": f"{major}.{minor}",
        "multiprocessors": multiprocessors,
    }


def _copy(driver: Driver, index: int) -> Facts:
    device = driver.enter(index)
    size, pinned, on_device = c_size_t(COPY_BYTES), c_void_p(), c_uint64()

    def bytes_per_s(name: str, target: Any, source: Any) -> float:
        driver.call(name, target, source, size)
        start = time.perf_counter()
        for _ in range(COPY_REPEATS):
            driver.call(name, target, source, size)
        driver.call("cuCtxSynchronize")
        return COPY_BYTES * COPY_REPEATS / (time.perf_counter() - start)

    try:
        driver.call("cuMemAllocHost_v2", byref(pinned), size)
        driver.call("cuMemAlloc_v2", byref(on_device), size)
        sent = os.urandom(COPY_BYTES)
        ctypes.memmove(pinned, sent, COPY_BYTES)
        to_device = bytes_per_s("cuMemcpyHtoD_v2", on_device, pinned)
        ctypes.memset(pinned, 0, COPY_BYTES)
        from_device = bytes_per_s("cuMemcpyDtoH_v2", pinned, on_device)
        intact = ctypes.string_at(pinned, COPY_BYTES) == sent
    finally:
        # The last release of a context frees all that was allocated in it.
        driver.call("cuDevicePrimaryCtxRelease", device)
    return {"to_device": to_device, "from_device": from_device, "intact": intact}


def devices(place: Place, visible: str) -> Facts:
    return _each_device(place, visible, _describe)


def copies(place: Place, visible: str) -> Facts:
    return _each_device(place, visible, _copy)


def cudnn_handle(place: Place, visible: str) -> Facts:
    found = Loader(place).find_any_version("libcudnn.so")
    if not found:
        return {}
    path = found[0]["path"]
    try:
        Driver(place, visible).enter(0)
        cudnn = _load(place, path)
    except (OSError, CudaError) as error:
        return {"path": path, "error": str(error)}
    cudnn.cudnnGetVersion.restype = c_size_t
    cudnn.cudnnGetErrorString.restype = c_char_p
    handle = c_void_p()
    status = cudnn.cudnnCreate(byref(handle))
    if status:
        name = cudnn.cudnnGetErrorString(status).decode()
        return {"path": path, "error": f"cudnnCreate gave {name} ({status})"}
    cudnn.cudnnDestroy(handle)
    return {"path": path, "version_code": cudnn.cudnnGetVersion()}
