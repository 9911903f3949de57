"""Which CUDA a framework was built for, read from its files: it may well fail to import."""

import glob
import os
import re
import sys
from typing import Callable, Optional

from ..linux.files import read_text

CPU_ONLY = "cpu"

_VERSION_FILES = {
    "paddle": ("paddle/version/__init__.py", "paddle/version.py"),
    "torch": ("torch/version.py",),
    "tensorflow": (
        "tensorflow/python/platform/build_info.py",
        "tensorflow_core/python/platform/build_info.py",
    ),
}
_CUDA = re.compile(r"\bcuda(?:_version\w*)?\b[^\n\d]{0,30}?['\"](\d+\.\d+)")
_NO_CUDA = re.compile(
    r"\b(?:cuda|cuda_version|is_cuda_build)'?(?:: \S+)? *[=,:] '?(?:False|None)\b"
)
_NCCL_PIN = re.compile(r"Requires-Dist: *(nvidia-nccl-cu\d+) *\(?(==[\w.]+)")


def cuda_in_files(read: Callable[[str], str], module: Optional[str] = None) -> str:
    """A version such as `12.6`, `CPU_ONLY`, or empty. `read` gives "" for a missing file."""
    for name, paths in _VERSION_FILES.items():
        for text in map(read, paths if module in (None, name) else ()):
            # Paddle's docstrings, further down, hold examples.
            head = text.partition("\ndef ")[0]
            version = _CUDA.search(head)
            if _NO_CUDA.search(head):
                return CPU_ONLY
            if version:
                return version.group(1)
    return ""


def _read_installed(pattern: str) -> str:
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
            return read_text(path)
    return ""


def installed_cuda(module: str) -> str:
    return cuda_in_files(_read_installed, module)


def pinned_nccl(module: str) -> str:
    """The requirement that the framework's own metadata gives for NVIDIA's wheel, if any."""
    for pattern in ("-", "[_p]*gpu-"):
        pin = _NCCL_PIN.search(_read_installed(f"{module}{pattern}*.dist-info/METADATA"))
        if pin:
            return "".join(pin.groups())
    return ""
