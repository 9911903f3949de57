"""Bindings for the few functions of libnccl and the CUDA driver that an all-reduce needs."""

import array
import ctypes
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any, Dict, List

UNIQUE_ID_BYTES = 128
NCCL_FLOAT32 = 7
NCCL_SUM = 0
_FLOAT_BYTES = 4


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * UNIQUE_ID_BYTES),)


# Without these, ctypes would cut pointers and sizes down to an int. Each function returns a status.
NCCL_FUNCTIONS: Dict[str, List[Any]] = {
    "ncclGetVersion": [POINTER(c_int)],
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRank": [POINTER(c_void_p), c_int, UniqueId, c_int],
    "ncclAllReduce": [c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p],
}
CUDA_FUNCTIONS: Dict[str, List[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuMemAlloc_v2": [POINTER(c_ulonglong), c_size_t],
    "cuMemFree_v2": [c_ulonglong],
    "cuMemsetD32_v2": [c_ulonglong, c_uint, c_size_t],
    "cuMemcpyHtoD_v2": [c_ulonglong, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_ulonglong, c_size_t],
}


class NativeError(Exception):
    pass


class _Library:
    def __init__(self, name: str, functions: Dict[str, List[Any]]) -> None:
        self._library = ctypes.CDLL(name)
        for function, argument_types in functions.items():
            getattr(self._library, function).argtypes = argument_types

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._library, function)(*arguments)
        if status:
            raise NativeError(f"{function}: {self._explain(status)}")

    def _explain(self, status: int) -> str:
        raise NotImplementedError


class Cuda(_Library):
    """Buffers are device addresses, and counts are of floats."""

    def __init__(self) -> None:
        super().__init__("libcuda.so.1", CUDA_FUNCTIONS)
        self._call("cuInit", 0)

    def device_count(self) -> int:
        count = c_int()
        self._call("cuDeviceGetCount", byref(count))
        return count.value

    def use(self, index: int) -> None:
        """The primary context is the one that NCCL's CUDA runtime works in."""
        device, context = c_int(), c_void_p()
        self._call("cuDeviceGet", byref(device), index)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def allocate(self, count: int) -> int:
        buffer = c_ulonglong()
        self._call("cuMemAlloc_v2", byref(buffer), count * _FLOAT_BYTES)
        return buffer.value

    def free(self, buffer: int) -> None:
        self._call("cuMemFree_v2", buffer)

    def fill(self, buffer: int, value: float, count: int) -> None:
        self._call("cuMemsetD32_v2", buffer, struct.unpack("I", struct.pack("f", value))[0], count)

    def upload(self, values: List[float]) -> int:
        buffer, floats = self.allocate(len(values)), array.array("f", values)
        self._call("cuMemcpyHtoD_v2", buffer, floats.buffer_info()[0], len(values) * _FLOAT_BYTES)
        return buffer

    def download(self, buffer: int, count: int) -> List[float]:
        floats = array.array("f", bytes(count * _FLOAT_BYTES))
        self._call("cuMemcpyDtoH_v2", floats.buffer_info()[0], buffer, count * _FLOAT_BYTES)
        return floats.tolist()

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def _explain(self, status: int) -> str:
        text = c_char_p()
        self._library.cuGetErrorString(status, byref(text))
        return f"CUDA error: {(text.value or b'unknown').decode()} ({status})"


def loaded_nccl() -> str:
    """The path of the libnccl that this process has loaded, if any."""
    with open("/proc/self/maps", errors="replace") as maps:
        paths = [line.split(None, 5)[-1].strip() for line in maps]
    return next((path for path in paths if "/libnccl.so" in path), "")


class NcclLibrary(_Library):
    def __init__(self, name: str = "libnccl.so.2") -> None:
        super().__init__(name, NCCL_FUNCTIONS)
        self._library.ncclGetErrorString.restype = c_char_p

    def path(self) -> str:
        return loaded_nccl() or "libnccl.so.2"

    def version(self) -> int:
        code = c_int()
        self._call("ncclGetVersion", byref(code))
        return code.value

    def unique_id(self) -> bytes:
        identity = UniqueId()
        self._call("ncclGetUniqueId", byref(identity))
        return bytes(identity)

    def join(self, world_size: int, identity: bytes, rank: int) -> c_void_p:
        communicator = c_void_p()
        by_value = UniqueId.from_buffer_copy(identity)
        self._call("ncclCommInitRank", byref(communicator), world_size, by_value, rank)
        return communicator

    def all_reduce(self, buffer: int, count: int, communicator: c_void_p) -> None:
        """In place, on the default stream."""
        self._call(
            "ncclAllReduce", buffer, buffer, count, NCCL_FLOAT32, NCCL_SUM, communicator, None
        )

    def _explain(self, status: int) -> str:
        return f"NCCL error: {self._library.ncclGetErrorString(status).decode()} ({status})"
