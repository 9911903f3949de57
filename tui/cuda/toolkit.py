"""Finds the CUDA toolkits on this machine by their files. No program is run."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda*")
# NVIDIA's installers link `include` to the second. conda has only the second.
_HEADERS = ("include/cuda.h", "targets/*/include/cuda.h")
_VERSION = re.compile(rb"#define\s+CUDA_VERSION\s+(\d+)")


@dataclass(frozen=True)
class InstalledToolkit:
    home: str
    version: tuple[int, int]


def find_toolkits(first: Iterable[str] = ()) -> list[InstalledToolkit]:
    """Those that the user's shell names, then those in `first`, then the system's."""
    on_path = shutil.which("nvcc")
    homes = [
        os.environ.get("CUDA_HOME"),
        os.environ.get("CUDA_PATH"),
        on_path and str(Path(on_path).resolve().parent.parent),
        *first,
        *(home for pattern in _SYSTEM_FOLDERS for home in sorted(glob.glob(pattern), reverse=True)),
    ]
    return [toolkit for home in dict.fromkeys(homes) if home for toolkit in _read(home)]


def _read(home: str) -> Iterator[InstalledToolkit]:
    if not os.access(f"{home}/bin/nvcc", os.X_OK):
        return
    for pattern in _HEADERS:
        for header in Path(home).glob(pattern):
            if os.access(header, os.R_OK) and (found := _VERSION.search(header.read_bytes())):
                major, rest = divmod(int(found[1]), 1000)
                yield InstalledToolkit(home, (major, rest // 10))
                return


def best_for(cuda: tuple[int, ...], toolkits: list[InstalledToolkit]) -> InstalledToolkit | None:
    """The toolkit of that very release, else the nearest of the same major version."""
    same_major = [toolkit for toolkit in toolkits if toolkit.version[0] == cuda[0]]
    return min(same_major, key=lambda toolkit: abs(toolkit.version[1] - cuda[1]), default=None)
