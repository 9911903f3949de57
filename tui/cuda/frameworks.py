"""Which framework and which CUDA a file was built with, from the records that there are."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tui.cuda.contents import Framework


class FrameworkTraits(NamedTuple):
    # Its key in a build's `built_with` table.
    title: str
    distributions: tuple[str, ...]
    # The sonames that its extensions are linked with.
    libraries: re.Pattern[str]
    # The mangled names in its C++ namespaces.
    symbols: re.Pattern[str]
    # The folders in site-packages from which importing it loads libraries.
    folders: tuple[str, ...]
    # A library of its own that shows its C++ ABI.
    core: str
    version_file: str = ""


FRAMEWORKS = {
    "torch": FrameworkTraits(
        "PyTorch",
        ("torch",),
        re.compile(r"lib(c10|torch)(_cpu|_cuda|_python)?\.so"),
        re.compile(r"^_Z\w*?N[KO]?(3c10|2at|5torch|6caffe2)\d"),
        ("torch/lib",),
        "libc10.so",
        "torch/version.py",
    ),
    "paddle": FrameworkTraits(
        "Paddle",
        ("paddlepaddle", "paddlepaddle-gpu"),
        re.compile(r"lib(paddle|phi|phi_core|phi_gpu)\.so"),
        re.compile(r"^_Z\w*?N[KO]?(6paddle|3phi)\d"),
        ("paddle/libs", "paddle/base", "paddle/fluid"),
        "libpaddle.so",
        "paddle/version/__init__.py",
    ),
    "tensorflow": FrameworkTraits(
        "TensorFlow",
        ("tensorflow", "tensorflow-cpu", "tensorflow-gpu"),
        re.compile(r"libtensorflow_(framework|cc)\.so(\.\d+)?"),
        re.compile(r"^_Z\w*?N[KO]?(10tensorflow|3tsl)\d"),
        ("tensorflow", "tensorflow_core"),
        "libtensorflow_framework.so.2",
    ),
}

_OWN_VERSION = re.compile(r"^(?:__version__|full_version) *= *['\"]([\w.+]+)", re.MULTILINE)
# As in `+cu12torch2.4`, and `+pt24cu121` or `+pt113cu117`.
_TORCH_IN_VERSION = re.compile(r"\+.*?(?:torch(\d)\.(\d+(?:\.\d+)?)|pt(\d)(\d\d?)(?!\d))")
# As in `+cu126`, `+cu12torch2.4`, `+pt24cu121`, `nvidia_nccl_cu12` and Paddle's `.post117`.
_CUDA_IN_NAME = re.compile(r"(?:[+_.\d]cu|\.post(?=1\d\d-))(1\d)(\d?)")


def cuda_in_name(name: str) -> str | None:
    found = _CUDA_IN_NAME.search(name)
    return ".".join(filter(None, found.groups())) if found else None


def own_version(name: str, read: Callable[[str], str]) -> str | None:
    """What a framework's version file says. `read` gives "" for a missing file."""
    path = FRAMEWORKS[name].version_file
    found = _OWN_VERSION.search(read(path)) if path else None
    return found[1] if found else None


def included_framework(
    distribution: str, version: str, read: Callable[[str], str]
) -> Framework | None:
    """The framework that a wheel is."""
    for name, known in FRAMEWORKS.items():
        stated = own_version(name, read)
        if stated or distribution in known.distributions:
            return Framework(name=name, version=stated or version, included=True)
    return None


def needed_framework(
    libraries: Iterable[str],
    requirements: Iterable[Requirement],
    version: str,
    built_with: Mapping[str, str],
) -> Framework | None:
    """The framework that a file is linked with, or else one that its wheel names."""
    in_version = _TORCH_IN_VERSION.search(version)
    named = {"torch": ".".join(filter(None, in_version.groups()))} if in_version else {}
    candidates = []
    for name, known in FRAMEWORKS.items():
        linked = any(map(known.libraries.fullmatch, libraries))
        declared = [r for r in requirements if canonicalize_name(r.name) in known.distributions]
        built = built_with.get(known.title) or named.get(name)
        if linked or declared or built:
            specifier = ",".join(sorted({str(s) for r in declared for s in r.specifier}))
            framework = Framework(
                name=name, version=built, specifier=specifier or None, declared=bool(declared)
            )
            candidates.append((linked, framework))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None
