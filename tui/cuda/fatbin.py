"""Finds the kernels in NVIDIA's containers for GPU code: fatbins, cubins and PTX.

NVIDIA does not document the fatbin layout. A fatbin is a header followed by images, each with a
header of its own. The tests compare what is read here with the output of NVIDIA's cuobjdump.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import lz4.block
import zstandard

from tui.cuda.contents import is_ptx, newest
from tui.cuda.streams import DamagedFileError, find_all, read_at

# The magic number, the format's version and the size of this header.
FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_FATBIN = struct.Struct("<8xQ")
_IMAGE = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
# Images of other kinds, such as LTO-IR, are input for a linker, and no GPU runs them.
_PREFIXES = {1: "compute", 2: "sm"}
_LZ4, _ZSTD = 0x2000, 0x8000
_ARCHITECTURE_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
# The payload is encoded in a way that only NVIDIA's tools read.
_OPAQUE = 0x1000 | 0x4000 | 0x10000
# The largest image that is unpacked to look for a kernel. An empty one has a few kilobytes.
_LARGEST_UNPACKED_BYTES = 32 << 20

# The ELF header's ABI version, e_version and e_flags. Their meaning changed with ABI version 8.
_CUBIN = struct.Struct("<8xB11xI24xI")
_NEW_CUBIN_ABI = 8
_OLD_CUBIN_ARCHITECTURE_SPECIFIC = 0x800
_CUBIN_TARGET = re.compile(rb"-arch (sm_\d{2,4}[af]?) ")
_CUBIN_TOOLKIT = re.compile(rb"Cuda compilation tools, release (\d{1,3}\.\d{1,3})")
_PTX_TARGET = re.compile(rb"^\s*\.target\s+(?:sm|compute)_(\d{2,4}[af]?)", re.MULTILINE)
_PTX_VERSION = re.compile(rb"^\s*\.version\s+(\d{1,3})\.(\d{1,3})", re.MULTILINE)
# From PTX 7.0 and CUDA 11.0, the two versions rise together, except for these.
_IRREGULAR_PTX = {
    (6, 0): "9.0",
    (6, 1): "9.1",
    (6, 2): "9.2",
    (6, 3): "10.0",
    (6, 4): "10.1",
    (6, 5): "10.2",
    (8, 6): "12.7",
    (8, 7): "12.8",
    (8, 8): "12.9",
}


class Image(NamedTuple):
    kind: int
    header_size: int
    padded_size: int
    compressed_size: int
    minor: int
    major: int
    number: int
    flags: int
    unpacked_size: int
    offset: int

    @property
    def architecture(self) -> str:
        suffix = "a" if self.flags & _ARCHITECTURE_SPECIFIC else ""
        suffix = suffix or ("f" if self.flags & _FAMILY_SPECIFIC else "")
        return f"{_PREFIXES[self.kind]}_{self.number}{suffix}"


@dataclass
class GpuCode:
    """Gathers the images of one file."""

    # Device functions count as well as kernels in a file that has yet to be linked.
    relocatable: bool = False
    with_kernels: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    toolkit: str | None = None
    ptx_cuda: str | None = None

    def add_fatbins(self, file: IO[bytes], start: int, end: int) -> None:
        """Read a range that holds nothing but fatbins and the padding between them."""
        while start + _FATBIN.size <= end:
            head = read_at(file, start, len(FATBIN_START))
            if head == FATBIN_START:
                start = self._add_fatbin(file, start, end)
            elif head[0]:
                raise DamagedFileError("a fatbin has an unknown header")
            else:
                start += len(head) - len(head.lstrip(b"\0"))

    def add_embedded_fatbins(self, file: IO[bytes], start: int, end: int) -> None:
        """Search other data, where bytes that only begin like a fatbin are no fault."""
        for offset in find_all(file, FATBIN_START, start, end):
            try:
                self._add_fatbin(file, offset, end)
            except DamagedFileError:
                continue

    def add_cubin(self, cubin: bytes) -> None:
        abi, _, flags = _CUBIN.unpack_from(cubin)
        if named := _CUBIN_TARGET.search(cubin):
            architecture = named[1].decode()
        elif abi >= _NEW_CUBIN_ABI:
            architecture = f"sm_{flags >> 8 & 0xFF}"
        else:
            suffix = "a" if flags & _OLD_CUBIN_ARCHITECTURE_SPECIFIC else ""
            architecture = f"sm_{flags & 0xFF}{suffix}"
        self._add(architecture, cubin)

    def add_ptx(self, text: bytes) -> None:
        """Text with no target, such as a fragment for inclusion, adds nothing."""
        target, version = _PTX_TARGET.search(text), _PTX_VERSION.search(text)
        if target and version:
            architecture = f"compute_{target[1].decode()}"
            self._add(architecture, text)
            self._note_ptx(architecture, int(version[1]), int(version[2]))

    def merge(self, other: "GpuCode") -> None:
        self.with_kernels |= other.with_kernels
        self.listed |= other.listed
        self.toolkit = newest([self.toolkit, other.toolkit])
        self.ptx_cuda = newest([self.ptx_cuda, other.ptx_cuda])

    def _add_fatbin(self, file: IO[bytes], start: int, limit: int) -> int:
        """Returns the offset of its end."""
        end = start + _FATBIN.size + int(_FATBIN.unpack(read_at(file, start, _FATBIN.size))[0])
        if end > limit:
            raise DamagedFileError("a fatbin is cut short")
        for image in list(_images(file, start + _FATBIN.size, end)):
            if image.kind not in _PREFIXES:
                continue
            # One kernel settles an architecture, so most images are never unpacked.
            if image.architecture not in self.with_kernels:
                self._add(image.architecture, _unpack(file, image))
            if is_ptx(image.architecture):
                self._note_ptx(image.architecture, image.major, image.minor)
        return end

    def _add(self, architecture: str, payload: bytes | None) -> None:
        """A payload that was not unpacked is taken to hold kernels."""
        self.listed.add(architecture)
        # A cubin has a section for each kernel's parameters, and one for each function's code.
        kernel, function = (
            (b".entry", b".func") if is_ptx(architecture) else (b".nv.constant0.", b".text.")
        )
        if payload is None or kernel in payload or (self.relocatable and function in payload):
            self.with_kernels.add(architecture)
        if payload and not is_ptx(architecture):
            self.toolkit = newest([self.toolkit, _toolkit_of(payload)])

    def _note_ptx(self, architecture: str, major: int, minor: int) -> None:
        if architecture in self.with_kernels:
            regular = f"{major + 4}.{minor}" if major >= 7 else None
            self.ptx_cuda = newest([self.ptx_cuda, _IRREGULAR_PTX.get((major, minor), regular)])


def _images(file: IO[bytes], offset: int, end: int) -> Iterator[Image]:
    while offset < end:
        image = Image._make((*_IMAGE.unpack(read_at(file, offset, _IMAGE.size)), offset))
        offset += image.header_size + image.padded_size
        if image.header_size < _IMAGE.size or offset > end:
            raise DamagedFileError("an image does not fit in its fatbin")
        yield image


def _unpack(file: IO[bytes], image: Image) -> bytes | None:
    too_large = max(image.padded_size, image.unpacked_size) > _LARGEST_UNPACKED_BYTES
    if too_large or image.flags & _OPAQUE:
        return None
    payload = read_at(file, image.offset + image.header_size, image.padded_size)
    compressed = payload[: image.compressed_size]
    try:
        if image.flags & _ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(compressed).read(image.unpacked_size)
        if image.flags & _LZ4:
            return bytes(lz4.block.decompress(compressed, image.unpacked_size))
    except (zstandard.ZstdError, lz4.block.LZ4BlockError):
        raise DamagedFileError(
            f"its code for {image.architecture} cannot be decompressed"
        ) from None
    return payload


def _toolkit_of(cubin: bytes) -> str | None:
    if named := _CUBIN_TOOLKIT.search(cubin):
        return named[1].decode()
    if len(cubin) < _CUBIN.size or not cubin.startswith(b"\x7fELF"):
        return None
    abi, version, _ = _CUBIN.unpack_from(cubin)
    return f"{version // 10}.{version % 10}" if abi < _NEW_CUBIN_ABI and version > 1 else None
