"""Provides a libnccl for the framework's CUDA, without root and outside its environment."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import Iterable, Iterator, Optional, Tuple

from ..linux.files import search
from ..text import version_numbers
from . import adapters
from .gpus import driver_cuda
from .protocol import Spec, emit, print_line
from .variant import CPU_ONLY, installed_cuda, pinned_nccl

_SONAME = "libnccl.so.2"
_BANNER = re.compile(rb"NCCL version (\d+\.\d+\.\d+)[^\0]{0,20}\+cuda(\d+)\.")
_WHEEL_FOLDER = "nvidia/nccl/lib"
_PREFIXES = ("/usr", "/usr/local", "/usr/local/cuda*", "/usr/local/nccl*", "/opt/*", "/opt/*/*")
_HOME_PREFIXES = (".local", "nccl*", "nccl*/build", "*conda*", "*conda*/envs/*", "*forge*/envs/*")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu", f"lib/python3*/*-packages/{_WHEEL_FOLDER}")


def _preference(path: str) -> Tuple[bool, Tuple[int, ...]]:
    """The soname is a link to the copy that was installed last. Then come the highest versions."""
    name = os.path.basename(path)
    return name == _SONAME, version_numbers(name)


def _copies(folders: Iterable[str]) -> Iterator[str]:
    """`folders` are glob patterns."""
    for folder in folders:
        yield from sorted(glob.glob(f"{folder}/{_SONAME}*"), key=_preference, reverse=True)


def _places_on_this_machine() -> Iterator[str]:
    for folder in sys.path:
        yield f"{glob.escape(folder)}/{_WHEEL_FOLDER}"
    yield from map(glob.escape, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    named = [os.environ.get(name) for name in ("NCCL_HOME", "NCCL_ROOT", "CONDA_PREFIX")]
    home = glob.escape(os.path.expanduser("~"))
    prefixes = [
        *map(glob.escape, filter(None, [*named, sys.prefix])),
        *(f"{home}/{prefix}" for prefix in _HOME_PREFIXES),
        *_PREFIXES,
    ]
    yield from (f"{prefix}/{folder}" for prefix in prefixes for folder in _LIBRARY_FOLDERS)


def read_banner(path: str) -> Optional[Tuple[str, str]]:
    """NCCL's version, and the major version of the CUDA that it was built with."""
    found = search(path, _BANNER)
    return (found[0].decode(), found[1].decode()) if found else None


def _first_that_fits(folders: Iterable[str], cuda_major: str) -> Optional[str]:
    for path in _copies(folders):
        banner = read_banner(path)
        load = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", path]
        if not banner:
            print_line(f"Skipping {path}: it does not say which CUDA it is for")
        elif banner[1] != cuda_major:
            print_line(f"Skipping {path}: it is for CUDA {banner[1]}")
        elif subprocess.call(load):
            print_line(f"Skipping {path}: it does not load here")
        else:
            return path
    return None


def _install_wheel(requirement: str, target: str) -> None:
    shutil.rmtree(target, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-deps"]
    subprocess.call([*pip, "--only-binary", ":all:", "--target", target, requirement])


def _expose(library: str, folder: str) -> Tuple[str, str]:
    """Paddle asks for the unversioned name, which NVIDIA's wheel and runtime packages lack."""
    links = os.path.join(folder, "lib")
    os.makedirs(links, exist_ok=True)
    for name in (_SONAME, "libnccl.so"):
        draft = os.path.join(links, f".{name}.{os.getpid()}")
        os.symlink(os.path.realpath(library), draft)
        os.replace(draft, os.path.join(links, name))
    activate = os.path.join(folder, "activate.sh")
    with open(activate, "wb") as file:
        line = f"export LD_LIBRARY_PATH={shlex.quote(links)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
        file.write(os.fsencode(line + "\n"))
    return links, activate


def main(framework: str, cache: str, origin: str, built: str = "") -> None:
    """`origin` is `auto`, `machine`, `wheel`, or `build` with the folder that was `built`."""
    module = adapters.create(Spec(framework, "gpu")).module_name
    cuda = installed_cuda(module) or driver_cuda()
    if cuda in ("", CPU_ONLY):
        reason = "is built without CUDA" if cuda else "names no CUDA version, nor does a driver"
        emit("libnccl", problem=f"{framework} {reason}")
        return
    major = cuda.split(".")[0]
    requirement = pinned_nccl(module) or f"nvidia-nccl-cu{major}"
    folder = os.path.join(cache, "libnccl", requirement.replace("==", "-"))
    wheel = os.path.join(folder, "wheel")
    in_wheel = [f"{glob.escape(wheel)}/{_WHEEL_FOLDER}"]
    library = None
    if origin == "build":
        library = _first_that_fits([glob.escape(built)], major)
    if origin in ("auto", "machine"):
        library = _first_that_fits(_places_on_this_machine(), major)
    if origin in ("auto", "wheel") and not library:
        library = _first_that_fits(in_wheel, major)
        if not library:
            _install_wheel(requirement, wheel)
            library = _first_that_fits(in_wheel, major)
    if library:
        links, activate = _expose(library, folder)
        emit("libnccl", library=library, cuda=cuda, folder=links, activate=activate)
    else:
        emit("libnccl", problem=f"found no libnccl for CUDA {major}")
