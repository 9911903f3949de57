"""Whether a file's tags, glibc, CUDA version and kernels suit a Python and its machine."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tui.cuda.contents import Capability, Contents, GpuFile, is_ptx, newest, numbers

Status = Literal["pass", "warn", "fail", "unknown"]
Verdict = Literal["yes", "no", "unknown"]

_OLD_MANYLINUX = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
_PLATFORM = re.compile(r"(?:(many|musl)linux_(\d+)_(\d+)|linux)_(\w+)")
_NAMES_SHOWN = 3


class Machine(Struct, frozen=True, kw_only=True):
    """One Python and the machine under it, as `tui.inside.ladder.survey` describes them."""

    python: str
    # Python's SOABI, such as `cpython-36m-x86_64-linux-gnu`.
    abi: str
    machine: str
    # Empty with another C library.
    glibc: str
    executable: str = ""
    # Python's `sys.path`.
    path: tuple[str, ...] = ()
    # The newest CUDA that the driver supports. Empty where there is no driver.
    driver_cuda: str = ""
    # One for each GPU whose compute capability is known.
    capabilities: tuple[Capability, ...] = ()

    def describe(self) -> str:
        library = f"glibc {self.glibc}" if self.glibc else "no glibc"
        return f"Python {self.python} on {self.machine} with {library}"


class Reason(Struct, frozen=True):
    # machine, python, glibc, libstdc++, libraries, framework, abi, symbols, driver or kernels.
    check: str
    status: Status
    # The rest of a sentence whose subject is the file, such as "needs glibc 2.28".
    detail: str


def verdict_of(reasons: Iterable[Reason]) -> Verdict:
    statuses = {reason.status for reason in reasons}
    return "no" if "fail" in statuses else "unknown" if "unknown" in statuses else "yes"


def some_of(names: Sequence[str]) -> str:
    """The first few names, and how many others there are."""
    others = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {others} more" if others > 0 else "")


def host_reasons(contents: Contents, machine: Machine) -> Iterator[Reason]:
    """The Python, the machine type and glibc."""
    if contents.python_tags:
        yield _python(contents, machine)
    mismatch = _wrong_platform(contents, machine)
    if mismatch:
        yield Reason(
            "machine", "fail", f"is for {mismatch}, and this is Linux on {machine.machine}"
        )
        return
    if contents.machine:
        yield Reason("machine", "pass", f"is for {contents.machine}")
    # pip refuses a wheel by its tags, and the loader refuses a library by its symbols.
    floors = _glibc_floors(contents, machine)
    needed = newest([contents.glibc, min(floors, key=numbers, default=None)])
    if needed:
        status: Status = "fail" if numbers(needed) > numbers(machine.glibc) else "pass"
        detail = f"needs glibc {needed}, and this has {machine.glibc or 'none'}"
        yield Reason("glibc", status, detail)


def gpu_reasons(contents: Contents, machine: Machine) -> Iterator[Reason]:
    """The driver, and kernels for the GPUs."""
    if contents.cuda or contents.cuda_libraries:
        yield _driver(contents.cuda, machine.driver_cuda)
    if not contents.architectures:
        if contents.empty_architectures:
            yield Reason("kernels", "warn", "was compiled with nvcc, but holds no kernels")
    elif not machine.capabilities:
        detail = "has kernels, but with no GPU to read here, whether they suit one cannot be told"
        yield Reason("kernels", "unknown", detail)
    else:
        reasons = [_kernels(contents, machine, gpu) for gpu in sorted(set(machine.capabilities))]
        runs_on_some = any(reason.status != "fail" for reason in reasons)
        for reason in reasons:
            if reason.status == "fail" and runs_on_some:
                yield Reason("kernels", "warn", f"{reason.detail}, so it cannot use every GPU")
            else:
                yield reason


def _python(contents: Contents, machine: Machine) -> Reason:
    version = numbers(machine.python)[:2]
    abi = re.match(r"cpython-(\w+)", machine.abi)
    supported = {
        f"{tag.interpreter}-{tag.abi}"
        for tag in (
            *tags.cpython_tags(version, [f"cp{abi[1]}"] if abi else None, ["any"]),
            *tags.compatible_tags(version, platforms=["any"]),
        )
    }
    detail = f"is for {', '.join(contents.python_tags)}, and this is Python {machine.python}"
    if supported.isdisjoint(contents.python_tags):
        return Reason("python", "fail", detail)
    if not allows(contents.requires_python, machine.python):
        detail = f"needs Python {contents.requires_python}, and this is {machine.python}"
        return Reason("python", "fail", detail)
    return Reason("python", "pass", detail)


def allows(specifier: str | None, version: str) -> bool:
    """A specifier that cannot be parsed allows every version, as it does for pip."""
    try:
        return SpecifierSet(specifier or "").contains(version, prereleases=True)
    except InvalidSpecifier:
        return True


def _glibc_floors(contents: Contents, machine: Machine) -> list[str]:
    """For each platform tag that suits this machine type, its glibc, or "" if it names none."""
    floors = []
    for platform in contents.platform_tags:
        kind, _, rest = platform.partition("_")
        if kind in _OLD_MANYLINUX:
            platform = f"manylinux_{_OLD_MANYLINUX[kind]}_{rest}"
        found = _PLATFORM.fullmatch(platform)
        if platform == "any":
            floors.append("")
        elif found and found[4] == machine.machine and not (found[1] == "musl" and machine.glibc):
            floors.append(f"{found[2]}.{found[3]}" if found[1] == "many" else "")
    return floors


def _wrong_platform(contents: Contents, machine: Machine) -> str | None:
    if contents.platform_tags and not _glibc_floors(contents, machine):
        return ", ".join(contents.platform_tags)
    return contents.machine if contents.machine != machine.machine else None


def _driver(cuda: str | None, offered: str) -> Reason:
    subject = f"is for CUDA {cuda}" if cuda else "uses CUDA"
    if not offered:
        return Reason("driver", "unknown", f"{subject}, and no NVIDIA driver answers here")
    needed, most = numbers(cuda or "")[:2], numbers(offered)[:2]
    detail = f"{subject}, and the driver supports up to {offered}"
    if needed[:1] > most[:1]:
        return Reason("driver", "fail", detail)
    if needed > most:
        return Reason("driver", "warn", f"{detail}, which usually works")
    return Reason("driver", "pass", detail)


def _kernels(contents: Contents, machine: Machine, capability: Capability) -> Reason:
    gpu = "compute capability {}.{}".format(*capability)
    if not contents.runs_on(capability):
        detail = f"has no kernels for {gpu} (it has {' '.join(contents.architectures)})"
        return Reason("kernels", "fail", detail)

    def has_cubin(file: GpuFile) -> bool:
        return not all(map(is_ptx, file.usable_on(capability)))

    def driver_compiles(file: GpuFile) -> bool:
        too_new = numbers(file.ptx_cuda or "") > numbers(machine.driver_cuda)
        return bool(file.usable_on(capability)) and not (machine.driver_cuda and too_new)

    lacking = [file for file in contents.files if not (has_cubin(file) or driver_compiles(file))]
    if lacking and len(lacking) == len(contents.files):
        needed = newest(file.ptx_cuda for file in lacking if file.usable_on(capability))
        detail = (
            f"has only PTX for {gpu}, which takes a driver for CUDA {needed} to compile, "
            f"and this one supports up to {machine.driver_cuda}"
        )
        return Reason("kernels", "fail", detail)
    if lacking:
        paths = some_of([file.path for file in lacking])
        return Reason("kernels", "warn", f"has kernels for {gpu}, but none that run in {paths}")
    if not any(map(has_cubin, contents.files)):
        detail = f"has only PTX for {gpu}, which the driver compiles at the first start"
        return Reason("kernels", "warn", detail)
    return Reason("kernels", "pass", f"has kernels for {gpu}")
