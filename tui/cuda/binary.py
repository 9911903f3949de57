"""Reads one file: an ELF file, a static archive, a fatbin, a cubin or PTX."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.sections import Section

from tui.cuda.fatbin import FATBIN_START, GpuCode
from tui.cuda.streams import DamagedFileError, copy_of, read_at, size_of

ELF_START = b"\x7fELF"
_ARCHIVE_START = b"!<arch>\n"
_ARCHIVE_HEADER = struct.Struct("48x10s2s")
_MACHINES = {"EM_386": "i686", "EM_ARM": "armv7l", "EM_PPC64": "ppc64le", "EM_S390": "s390x"}
_LINKED_CODE, _RELOCATABLE_CODE = ".nv_fatbin", "__nv_relfatbin"
# A symbol's name, binding and section, for each ELF class.
_SYMBOL = {32: "I8xBxH", 64: "IBxH16x"}
_LOCAL, _GLOBAL = 0, 1
_WEAK_VERSION = 2
_OLD_STRING = re.compile(r"_ZNK?Ss")


@dataclass
class Binary:
    path: str
    kind: str
    machine: str | None = None
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    # The folders of its RPATH or RUNPATH, which may begin with $ORIGIN.
    search_path: list[str] = field(default_factory=list)
    # Symbol versions such as GLIBC_2.34: those that it needs, by soname, and those that it has.
    needed_versions: dict[str, list[str]] = field(default_factory=dict)
    versions: set[str] = field(default_factory=set)
    # Dynamic symbols. Weak references are left out, since they may stay undefined.
    defined: set[str] = field(default_factory=set)
    undefined: set[str] = field(default_factory=set)
    # What the CUDA runtime registers, and what the file holds as data of its own.
    code: GpuCode = field(default_factory=GpuCode)
    embedded: GpuCode = field(default_factory=GpuCode)

    @property
    def names(self) -> set[str]:
        """Those by which another file may ask for it."""
        return {self.path.rpartition("/")[2], *filter(None, [self.soname])}

    @property
    def kernels(self) -> GpuCode:
        """Embedded code does not make up for ordinary kernels that lack an architecture."""
        use_embedded = self.embedded.with_kernels and not self.code.with_kernels
        return self.embedded if use_embedded else self.code

    @property
    def cxx11_abi(self) -> bool | None:
        if any("cxx11" in name for name in self.undefined):
            return True
        return False if any(map(_OLD_STRING.match, self.undefined)) else None


def is_runnable(path: str, head: bytes) -> bool:
    """Whether a file that begins so may hold code that runs without being linked."""
    return head.startswith((ELF_START, FATBIN_START)) or path.endswith(".ptx")


def read_binary(file: IO[bytes], path: str, *, gpu_code: bool = True) -> Binary | None:
    """None for a file of another kind. Raises `DamagedFileError`."""
    size = size_of(file)
    head = read_at(file, 0, min(size, 8))
    if head.startswith(ELF_START):
        try:
            return _read_elf(file, path, gpu_code)
        except (ELFError, ConstructError, struct.error, ValueError, OverflowError) as error:
            raise DamagedFileError(f"its ELF structure is not valid ({error})") from None
    if head == _ARCHIVE_START:
        return _read_archive(file, path)
    if head == FATBIN_START:
        binary = Binary(path, "fatbin")
        binary.code.add_fatbins(file, 0, max(size, 16))
        return binary
    if path.endswith(".ptx"):
        binary = Binary(path, "ptx")
        binary.code.add_ptx(read_at(file, 0, size))
        return binary if binary.code.listed else None
    return None


def _read_elf(file: IO[bytes], path: str, gpu_code: bool) -> Binary | None:
    elf, size = ELFFile(file), size_of(file)
    if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
        raise DamagedFileError("it ends too soon")
    if elf["e_machine"] == "EM_CUDA":
        cubin = Binary(path, "cubin")
        cubin.code.add_cubin(read_at(file, 0, size))
        return cubin
    if elf["e_type"] not in ("ET_REL", "ET_DYN", "ET_EXEC") or elf["e_machine"] == "EM_AMDGPU":
        return None
    if not elf.num_sections():
        raise DamagedFileError("it has no section table")
    machine = str(elf["e_machine"])
    binary = Binary(path, "object", _MACHINES.get(machine, machine.removeprefix("EM_").lower()))
    binary.code.relocatable = elf["e_type"] == "ET_REL"
    for section in elf.iter_sections():
        if section["sh_type"] in ("SHT_NOBITS", "SHT_NULL"):
            continue
        if section["sh_offset"] + section["sh_size"] > size:
            raise DamagedFileError("it ends too soon")
        _read_linking(binary, elf, section)
        if gpu_code:
            _read_gpu_code(binary, file, section)
    if elf["e_type"] != "ET_REL":
        interpreted = elf.has_section(".interp") and not binary.soname
        binary.kind = "executable" if interpreted or elf["e_type"] == "ET_EXEC" else "library"
    return binary


def _read_linking(binary: Binary, elf: ELFFile, section: Section) -> None:
    if isinstance(section, DynamicSection):
        for tag in section.iter_tags():
            values = vars(tag)
            binary.soname = values.get("soname", binary.soname)
            binary.needed += filter(None, [values.get("needed")])
            folders = values.get("runpath") or values.get("rpath") or ""
            binary.search_path += filter(None, folders.split(":"))
    elif isinstance(section, GNUVerNeedSection):
        for library, versions in section.iter_versions():
            binary.needed_versions[str(library.name)] = [
                version.name for version in versions if not version["vna_flags"] & _WEAK_VERSION
            ]
    elif isinstance(section, GNUVerDefSection):
        binary.versions = {next(names).name for _, names in section.iter_versions()}
    elif section["sh_type"] == "SHT_DYNSYM":
        # pyelftools takes seconds to make an object for each symbol of a framework's library.
        layout = ("<" if elf.little_endian else ">") + _SYMBOL[elf.elfclass]
        strings = elf.get_section(section["sh_link"])
        names = read_at(elf.stream, strings["sh_offset"], strings["sh_size"])
        for start, info, place in struct.iter_unpack(layout, section.data()):
            name = names[start : names.index(0, start)].decode(errors="replace")
            if place and info >> 4 != _LOCAL:
                binary.defined.add(name)
            elif not place and info >> 4 == _GLOBAL:
                binary.undefined.add(name)


def _read_gpu_code(binary: Binary, file: IO[bytes], section: Section) -> None:
    start, end = section["sh_offset"], section["sh_offset"] + section["sh_size"]
    if section.name == _RELOCATABLE_CODE and not binary.code.relocatable:
        # This was the device linker's input. Only its output, in the other section, is loaded.
        return
    if section.name in (_LINKED_CODE, _RELOCATABLE_CODE):
        binary.code.add_fatbins(file, start, end)
    elif section["sh_type"] == "SHT_PROGBITS":
        use = section["sh_flags"] & (SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR)
        if use == SH_FLAGS.SHF_ALLOC:
            binary.embedded.add_embedded_fatbins(file, start, end)


def _read_archive(file: IO[bytes], path: str) -> Binary:
    archive = Binary(path, "archive")
    for size in _archive_members(file):
        with copy_of(file, size) as copy:
            is_elf = size >= len(ELF_START) and read_at(copy, 0, len(ELF_START)) == ELF_START
            member = read_binary(copy, path) if is_elf else None
        if member:
            archive.machine = archive.machine or member.machine
            archive.code.merge(member.code)
            archive.embedded.merge(member.embedded)
    return archive


def _archive_members(file: IO[bytes]) -> Iterator[int]:
    """The size of each member, with the file positioned at its first byte."""
    offset, end = len(_ARCHIVE_START), size_of(file)
    while offset < end:
        digits, mark = _ARCHIVE_HEADER.unpack(read_at(file, offset, _ARCHIVE_HEADER.size))
        if mark != b"`\n" or not digits.strip().isdigit():
            raise DamagedFileError("the header of a member is not valid")
        size = int(digits)
        yield size
        offset += _ARCHIVE_HEADER.size + size + size % 2
