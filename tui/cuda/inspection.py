"""Says what a wheel or a binary holds and needs, without loading or running any of it."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tui.base.errors import UsageError
from tui.cuda.binary import Binary, read_binary
from tui.cuda.contents import Contents, Framework, GpuFile, in_order, newest
from tui.cuda.frameworks import FRAMEWORKS, cuda_in_name, needed_framework
from tui.cuda.streams import DamagedFileError
from tui.cuda.wheel import ZIP_START, Wheel, read_wheel, recorded_tools
from tui.inside.ladder.variant import CPU_ONLY

_NVIDIA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas\w*|cudnn\w*|cudss|cufft\w*|cufile\w*|cupti|curand|cusolver\w*"
    r"|cusparse\w*|cutensor\w*|nccl|npp\w*|nvblas|nvcomp|nvcuvid|nvfatbin|nvidia-[\w-]+|nvinfer\w*"
    r"|nvJitLink|nvjpeg\w*|nvonnxparser|nvrtc[\w-]*|nvshmem\w*|nvToolsExt|nvtx\w*|nvvm)\.so.*"
)
# These carry the toolkit's major version in their sonames.
_NAMED_FOR_TOOLKIT = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+).*")
# The one glibc symbol version in common use that has no number, and the release that added it.
_PACKED_RELOCATIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_PYTHON_IN_NAME = re.compile(r"\.cpython-(\d+)([a-z]*)-[\w-]+\.so$")


class Inspection(NamedTuple):
    contents: Contents
    # With their symbols, which are too many to keep in `contents`.
    binaries: list[Binary]


def inspect_file(path: Path, *, built_with: Mapping[str, str] | None = None) -> Contents:
    """`built_with` is a table such as {"PyTorch": "2.4.1+cu121", "CUDA": "12.1"}.

    Without it, the record that Stoker keeps beside a wheel supplies one. Raises `UsageError`.
    """
    return examine(path, built_with=built_with).contents


def examine(path: Path, *, built_with: Mapping[str, str] | None = None) -> Inspection:
    """`inspect_file`, with the binaries that were read."""
    kind, wheel = _read(path)
    machine = _machine(wheel)
    # A wheel may carry helpers for other machines, which are never loaded on this one.
    binaries = [binary for binary in wheel.binaries if binary.machine in (machine, None)]
    inside = {name for binary in binaries for name in binary.names}
    libraries = sorted({name for binary in binaries for name in binary.needed} - inside)
    versions = {
        _PACKED_RELOCATIONS.get(version, version)
        for binary in binaries
        for library, needed in binary.needed_versions.items()
        for version in needed
        if library not in inside
    }
    tools = built_with or recorded_tools(path)
    framework = wheel.framework or needed_framework(
        libraries, wheel.requirements, wheel.version, tools
    )
    files = _gpu_files(binaries)
    architectures = {name for file in files for name in file.architectures}
    listed = {name for binary in binaries for name in binary.code.listed}
    embedded = {name for binary in binaries for name in binary.embedded.with_kernels}
    cpu_only = wheel.stated_cuda == CPU_ONLY
    contents = Contents(
        name=path.name,
        kind=kind,
        architectures=in_order(architectures),
        empty_architectures=in_order(listed - architectures),
        embedded_architectures=in_order(embedded - architectures),
        files=files,
        glibc=newest_version("GLIBC", versions),
        libstdcxx=newest_version("GLIBCXX", versions),
        cxxabi=newest_version("CXXABI", versions),
        cxx11_abi=_cxx11_abi(binaries, framework),
        libraries=tuple(libraries),
        cuda_libraries=tuple(filter(_NVIDIA_LIBRARY.fullmatch, libraries)),
        cuda=None if cpu_only else _cuda(path.name, wheel, tools, libraries),
        cpu_only=cpu_only,
        framework=framework,
        machine=machine,
        python_tags=_python_tags(path.name, wheel),
        platform_tags=tuple(sorted({tag.platform for tag in wheel.tags})),
        requires_python=wheel.requires_python,
        requirements=tuple(map(str, wheel.requirements)),
    )
    return Inspection(contents, binaries)


def newest_version(prefix: str, versions: set[str]) -> str | None:
    """`2.34` from symbol versions such as `GLIBC_2.34`."""
    found = (re.fullmatch(rf"{prefix}_(\d[\d.]*)", version) for version in versions)
    return newest(match[1] for match in found if match)


def _read(path: Path) -> tuple[str, Wheel]:
    """The file's kind. A single binary is treated as a wheel with no metadata."""
    advice = "Give a wheel, a shared library, an executable, an object file or a static archive."
    try:
        if not path.is_file():
            raise UsageError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        with path.open("rb") as file:
            if file.read(len(ZIP_START)) == ZIP_START:
                if wheel := read_wheel(path):
                    return "wheel", wheel
            elif binary := read_binary(file, path.name):
                return binary.kind, Wheel(binaries=[binary])
    except DamagedFileError as damage:
        cause = f"{path} is truncated or corrupt: {damage}."
        raise UsageError(cause, "Download or build it again.") from None
    except OSError as error:
        raise UsageError(f"{path} could not be read: {error.strerror or error}.") from None
    raise UsageError(f"{path} is not a wheel or a Linux binary.", advice)


def _machine(wheel: Wheel) -> str | None:
    """The one that the wheel's tags name if it has code for that, or else the commonest."""
    counts = Counter(binary.machine for binary in wheel.binaries if binary.machine)

    def preference(machine: str) -> tuple[bool, int]:
        return any(tag.platform.endswith(machine) for tag in wheel.tags), counts[machine]

    return max(counts, key=preference, default=None)


def _gpu_files(binaries: list[Binary]) -> tuple[GpuFile, ...]:
    return tuple(
        GpuFile(
            path=binary.path,
            architectures=in_order(binary.kernels.with_kernels),
            ptx_cuda=binary.kernels.ptx_cuda,
        )
        for binary in sorted(binaries, key=lambda binary: binary.path)
        if binary.kernels.with_kernels
    )


def _cuda(name: str, wheel: Wheel, tools: Mapping[str, str], libraries: list[str]) -> str | None:
    """A record comes first. Other signs may be of older code that was linked in."""
    sonames = filter(None, map(_NAMED_FOR_TOOLKIT.fullmatch, libraries))
    signs = [cuda_in_name(name), *(soname[1] for soname in sonames)]
    for binary in wheel.binaries:
        signs += [binary.kernels.toolkit, binary.kernels.ptx_cuda]
    return wheel.stated_cuda or tools.get("CUDA") or newest(signs)


def _cxx11_abi(binaries: list[Binary], framework: Framework | None) -> bool | None:
    """Files that are linked with the framework decide, since the rest need not agree with it."""
    if framework:
        is_its_library = FRAMEWORKS[framework.name].libraries.fullmatch
        binaries = [binary for binary in binaries if any(map(is_its_library, binary.needed))]
    found = {binary.cxx11_abi for binary in binaries} - {None}
    return found.pop() if len(found) == 1 else None


def _python_tags(name: str, wheel: Wheel) -> tuple[str, ...]:
    if module := _PYTHON_IN_NAME.search(name):
        return (f"cp{module[1]}-cp{module[1]}{module[2]}",)
    return tuple(sorted({f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags}))
