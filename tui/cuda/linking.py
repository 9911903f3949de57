"""Whether the libraries and symbols that a file needs are here. Nothing is loaded to find out."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tui.cuda.binary import Binary
from tui.cuda.contents import numbers
from tui.cuda.environment import Environment
from tui.cuda.fit import Reason, Status, allows, some_of
from tui.cuda.frameworks import FRAMEWORKS
from tui.cuda.inspection import Inspection
from tui.inside.probes.libraries import Loader
from tui.inside.probes.place import Place

_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_DRIVER_LIBRARY = re.compile(r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so.*")
# The component in the name of one of NVIDIA's packages, and the CUDA version where it has one.
_NVIDIA_PACKAGE = re.compile(r"nvidia-(?:cuda-)?(\w+?)(?:-cu(\d+))?")
# Libraries whose names differ from that of the component that holds them.
_COMPONENTS = {
    "cudart": "runtime",
    "cublaslt": "cublas",
    "nvblas": "cublas",
    "cufftw": "cufft",
    "cusolvermg": "cusolver",
    "nvtoolsext": "nvtx",
}
_NAMED_FOR_TOOLKIT = ("runtime", "cublas", "nvrtc")


class Linking:
    """A wheel is taken to be installed in the environment, and a binary to stay where it is."""

    def __init__(self, path: Path, inspection: Inspection, environment: Environment) -> None:
        self._contents = contents = inspection.contents
        self._binaries = [binary for binary in inspection.binaries if binary.machine]
        self._inside = {name: binary for binary in self._binaries for name in binary.names}
        self._environment = environment
        self._loader = Loader(Place(os.getcwd()))
        self._roots = environment.machine.path if contents.kind == "wheel" else [path.parent]
        self._known = FRAMEWORKS[contents.framework.name] if contents.framework else None
        self._framework_folders = environment.find(*self._known.folders) if self._known else []
        self._nvidia_folders = environment.find("nvidia/*/lib")
        # A program has no Python around it.
        in_python = contents.kind != "executable"
        self._python = environment.binary(environment.machine.executable) if in_python else None
        self._found: dict[tuple[str, str], Binary | None] = {}
        self._essential = self._find_essential()

    def reasons(self) -> Iterator[Reason]:
        if self._contents.libraries:
            yield from self._libraries()
            yield from self._versions()
            yield from self._symbols()

    def _libraries(self) -> Iterator[Reason]:
        missing: dict[str, list[Binary]] = {}
        for binary in self._binaries:
            for name in binary.needed:
                if not self._find(name, binary):
                    missing.setdefault(name, []).append(binary)
        if not missing:
            yield Reason("libraries", "pass", "finds every library that it needs")
        grouped: dict[tuple[Status, str], list[str]] = {}
        for name, users in sorted(missing.items()):
            grouped.setdefault(self._explain_missing(name, users), []).append(name)
        for (status, why), names in grouped.items():
            yield Reason("libraries", status, f"needs {', '.join(names)}, {why}")

    def _explain_missing(self, name: str, users: list[Binary]) -> tuple[Status, str]:
        from_driver = _DRIVER_LIBRARY.fullmatch(name)
        for requirement in () if from_driver else self._unmet_requirements():
            if _brings(requirement, name):
                return "warn", f"which pip will install with {requirement.name}"
            if self._known and canonicalize_name(requirement.name) in self._known.distributions:
                its_own = self._known.libraries.fullmatch(name)
                if its_own or name in self._contents.cuda_libraries:
                    return "unknown", f"which pip may install with {requirement.name}"
        why = "which cannot be found here"
        if from_driver:
            why = "from the NVIDIA driver, which is not installed here"
        if any(user.path in self._essential for user in users):
            return "fail", why
        return "warn", f"{why}, but only for {some_of([user.path for user in users])}"

    def _unmet_requirements(self) -> Iterator[Requirement]:
        python = self._environment.machine.python
        markers = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
        for requirement in map(Requirement, self._contents.requirements):
            installed = self._environment.packages.get(canonicalize_name(requirement.name))
            met = installed and allows(str(requirement.specifier), installed)
            if not met and (not requirement.marker or requirement.marker.evaluate(markers)):
                yield requirement

    def _versions(self) -> Iterator[Reason]:
        """Symbol versions other than glibc's, which `tui.cuda.fit` judges."""
        absent: dict[str, set[str]] = {}
        places: dict[str, str] = {}
        for binary in self._binaries:
            for name, versions in binary.needed_versions.items():
                library = None if name in self._inside else self._find(name, binary)
                # The loader accepts a library that has no versions at all.
                if library and library.versions:
                    lacking = {v for v in versions if not v.startswith("GLIBC_")} - library.versions
                    absent.setdefault(name, set()).update(lacking)
                    if lacking or name not in places:
                        places[name] = library.path
        for name, lacking in absent.items():
            check = "libstdc++" if name.startswith("libstdc++") else "libraries"
            if lacking:
                wanted = some_of(sorted(lacking, key=numbers, reverse=True))
                yield Reason(check, "fail", f"needs {wanted}, which {places[name]} is too old for")
            elif check == "libstdc++":
                yield Reason(check, "pass", f"finds the versions that it needs in {places[name]}")

    def _symbols(self) -> Iterator[Reason]:
        undefined: set[str] = set()
        files, checked = [], 0
        for binary in self._binaries:
            # Another file may be a plug-in, whose symbols come from the program that loads it.
            if binary.path in self._essential and (left := self._unresolved(binary)) is not None:
                checked += 1
                undefined |= left
                files += [binary] if left else []
        if not undefined:
            if checked == len(self._essential) > 0:
                yield Reason("symbols", "pass", "finds every symbol that it needs")
            return
        detail = f"needs symbols that none of its libraries define: {some_of(sorted(undefined))}"
        if self._contents.kind == "wheel":
            detail += f" (in {some_of([file.path for file in files])})"
        if self._known and any(map(self._known.symbols.search, undefined)):
            yield Reason(
                "symbols", "fail", f"was built for another {self._known.title}; it {detail}"
            )
        else:
            certain = any(_is_module(file) or file.kind == "executable" for file in files)
            yield Reason("symbols", "fail" if certain else "warn", detail)

    def _unresolved(self, binary: Binary) -> set[str] | None:
        """None where a missing library might define them."""
        left = binary.undefined
        # Python's symbols are global, and a package may load its own libraries that way too.
        waiting = deque([binary, *filter(None, [self._python]), *self._binaries])
        seen = {id(entry) for entry in waiting}
        missing: set[str] = set()
        while waiting and left:
            current = waiting.popleft()
            left = left - current.defined
            for name in current.needed:
                library = self._find(name, current)
                if library is None:
                    missing.add(name)
                elif id(library) not in seen:
                    seen.add(id(library))
                    waiting.append(library)
        if not (left and missing):
            return left
        if self._known and missing <= set(self._contents.cuda_libraries):
            # NVIDIA's libraries would not define the framework's symbols.
            return set(filter(self._known.symbols.search, left)) or None
        return None

    def _find_essential(self) -> set[str]:
        """The files that the wheel is of no use without, as opposed to its optional plug-ins."""
        extends = self._known and self._contents.framework and not self._contents.framework.included
        waiting = [
            binary
            for binary in self._binaries
            if _is_module(binary)
            or binary.kernels.with_kernels
            or (
                extends and self._known and any(map(self._known.libraries.fullmatch, binary.needed))
            )
        ] or list(self._binaries)
        essential: set[str] = set()
        while waiting:
            binary = waiting.pop()
            if binary.path not in essential:
                essential.add(binary.path)
                waiting += [self._inside[name] for name in binary.needed if name in self._inside]
        return essential

    def _find(self, name: str, user: Binary) -> Binary | None:
        key = (name, user.path)
        if key not in self._found:
            candidates = map(self._environment.binary, self._candidates(name, user))
            self._found[key] = self._inside.get(name) or next(filter(None, candidates), None)
        return self._found[key]

    def _candidates(self, name: str, user: Binary) -> Iterator[str]:
        """The framework's folders come first, since it is imported before its extensions."""
        first = [*self._framework_folders, *self._search_path(user)]
        # This is how a conda environment supplies its own libstdc++.
        first += self._search_path(self._python) if self._python else []
        yield from (os.path.normpath(os.path.join(folder, name)) for folder in first)
        by_loader = self._loader.find(name)
        # The toolkit's stubs are for linking, and do nothing when they are called.
        system = [by_loader["path"]] if by_loader and not by_loader["stub"] else []
        packaged = [os.path.join(folder, name) for folder in self._nvidia_folders]
        yield from [*packaged, *system] if self._known else [*system, *packaged]

    def _search_path(self, binary: Binary) -> Iterable[str]:
        # An installed library has an absolute path, which the root does not change.
        origins = {str(Path(root, binary.path).resolve().parent) for root in self._roots}
        return [
            origin.join(_ORIGIN.split(entry))
            for entry in binary.search_path
            for origin in sorted(origins)
        ]


def _is_module(binary: Binary) -> bool:
    return any(name.startswith("PyInit_") for name in binary.defined)


def _brings(requirement: Requirement, soname: str) -> bool:
    """Whether it is the package of NVIDIA's that holds this library."""
    stem, _, version = soname.lower().removeprefix("lib").partition(".so")
    stem = re.split(r"[-_]", stem)[0]
    component = _COMPONENTS.get(stem, stem)
    name = canonicalize_name(requirement.name)
    if name == "cuda-toolkit":
        return bool({stem, component, "all"} & requirement.extras)
    package = _NVIDIA_PACKAGE.fullmatch(name)
    if not package or package[1] != component:
        return False
    # The packages hold no file without a version in its name, such as libnccl.so.
    if package[2] and component in _NAMED_FOR_TOOLKIT:
        return numbers(version)[:1] == numbers(package[2])
    return bool(version)
