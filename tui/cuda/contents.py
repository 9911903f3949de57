"""What a wheel or a binary holds and needs. Run events store these, so nothing heavy is imported.

Names of files and libraries come from the file that was read, and are foreign text.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

Capability = tuple[int, int]

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")
# CUDA 13 renumbered it 11.0, and it was never in the family of 10.0 and 10.3.
_OWN_FAMILY = (10, 1)
# NVIDIA promises that a cubin runs on later minor versions only among desktop and server GPUs.
EMBEDDED = ((3, 2), (5, 3), (6, 2), (7, 2), (8, 7), (8, 8), (10, 1), (11, 0))


def numbers(version: str) -> tuple[int, ...]:
    """The numbers in a version or in an architecture's name, for comparing."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)))


def newest(versions: Iterable[str | None]) -> str | None:
    return max(filter(None, versions), key=numbers, default=None)


def in_order(architectures: Iterable[str]) -> tuple[str, ...]:
    """Each once, by number, with a cubin before the PTX of the same number."""
    return tuple(sorted(set(architectures), key=lambda name: (numbers(name), is_ptx(name), name)))


def is_ptx(architecture: str) -> bool:
    return architecture.startswith("compute_")


def architecture_runs_on(architecture: str, capability: Capability) -> bool:
    """Whether code for `sm_86`, `sm_90a` or `compute_100f` runs on a GPU, given a new driver."""
    found = _ARCHITECTURE.fullmatch(architecture)
    if not found:
        return False
    target, suffix = (int(found[2]), int(found[3])), found[4]
    if not is_ptx(architecture) and target in EMBEDDED:
        return capability == target
    if suffix == "a" or (suffix == "f" and _OWN_FAMILY in (target, capability)):
        return capability == target
    if is_ptx(architecture) and not suffix:
        return capability >= target
    return capability[0] == target[0] and capability >= target


class GpuFile(Struct, frozen=True, kw_only=True):
    """A file that holds kernels."""

    # Inside the wheel, or the name of the file that was inspected.
    path: str = ""
    architectures: tuple[str, ...] = ()
    # The oldest CUDA version whose driver can compile its PTX.
    ptx_cuda: str | None = None

    def usable_on(self, capability: Capability) -> tuple[str, ...]:
        return tuple(name for name in self.architectures if architecture_runs_on(name, capability))


class Framework(Struct, frozen=True, kw_only=True):
    # As it is imported: torch, paddle or tensorflow.
    name: str = ""
    # The version that the file was built with, such as `2.14.1+cu130` or `2.4`.
    version: str | None = None
    # The versions that the wheel's metadata allows, such as `>=2.1`.
    specifier: str | None = None
    # The wheel's metadata requires it, so pip installs it.
    declared: bool = False
    # The wheel is the framework, and not an extension of it.
    included: bool = False

    def describe(self) -> str:
        return f"{self.name} {self.version or self.specifier or '(version not recorded)'}"


class Contents(Struct, frozen=True, kw_only=True):
    # The file's name, without its folder.
    name: str = ""
    # wheel, library, executable, object, archive, cubin, fatbin or ptx.
    kind: str = ""
    # Those with at least one kernel: `sm_80` is a cubin, and `compute_80` is PTX.
    architectures: tuple[str, ...] = ()
    # Those that the compiler left an image for, with no kernel in it that could be launched.
    empty_architectures: tuple[str, ...] = ()
    # Those found only in data that a library may load itself, beside its ordinary kernels.
    embedded_architectures: tuple[str, ...] = ()
    files: tuple[GpuFile, ...] = ()
    # The newest symbol versions that it needs: GLIBC_, GLIBCXX_ and CXXABI_.
    glibc: str | None = None
    libstdcxx: str | None = None
    cxxabi: str | None = None
    # Whether it was compiled with _GLIBCXX_USE_CXX11_ABI=1, where its symbols tell.
    cxx11_abi: bool | None = None
    # The sonames that it needs from outside the wheel, and NVIDIA's among them.
    libraries: tuple[str, ...] = ()
    cuda_libraries: tuple[str, ...] = ()
    # The toolkit that it was built with, such as `12.4`, or only `12`.
    cuda: str | None = None
    # A framework whose own version file says that it has no CUDA.
    cpu_only: bool = False
    framework: Framework | None = None
    # As `uname -m` gives it. None where there is no host code.
    machine: str | None = None
    # A wheel's tags, such as `cp311-cp311` and `linux_x86_64`, and its metadata.
    python_tags: tuple[str, ...] = ()
    platform_tags: tuple[str, ...] = ()
    requires_python: str | None = None
    requirements: tuple[str, ...] = ()

    def runs_on(self, capability: Capability) -> bool:
        """Whether it has any kernel for such a GPU. PTX also needs a new enough driver."""
        return any(architecture_runs_on(name, capability) for name in self.architectures)

    def summary(self) -> dict[str, str]:
        """A few short lines, by their labels. One with nothing to say is left out."""
        versions = {"glibc ": self.glibc, "GLIBCXX_": self.libstdcxx, "CUDA ": self.cuda}
        needs = [f"{label}{version}" for label, version in versions.items() if version]
        platforms = self.platform_tags or filter(None, [self.machine])
        lines = {
            "Kernels": self._kernels(),
            "Built for": ", ".join([*self.python_tags, *platforms]),
            "Needs": ", ".join(needs),
            "Framework": self._framework(),
            "CUDA libraries": ", ".join(self.cuda_libraries),
        }
        return {label: text for label, text in lines.items() if text}

    def _kernels(self) -> str:
        if not self.architectures:
            empty = " ".join(self.empty_architectures)
            return f"none (only empty images for {empty})" if empty else "none"
        differ = len({file.architectures for file in self.files}) > 1
        return " ".join(self.architectures) + (" (not the same in every file)" if differ else "")

    def _framework(self) -> str:
        if self.framework is None:
            return ""
        abi = {True: ", C++11 ABI", False: ", pre-C++11 ABI", None: ""}[self.cxx11_abi]
        return self.framework.describe() + abi
