"""Builds the stand-ins for libcuda.so.1 and libnccl.so.2. See cuda.c and nccl.c."""

import subprocess
from pathlib import Path

from tests.rig import require_program, require_tool

HERE = Path(__file__).parent


def compile_against_headers(*arguments, source=None):
    """Run the C compiler with NVIDIA's own nccl.h and cuda.h, and every warning an error."""
    packages = require_tool("nccl/nvidia")
    includes = [f"-isystem{folder}" for folder in packages.glob("*/include")]
    command = [require_program("cc"), "-O1", "-Wall", "-Werror", *includes, *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _library(path, *arguments):
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_against_headers("-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, *arguments)
    return path


def build_cuda(folder, *flags):
    return _library(folder / "libcuda.so.1", HERE / "cuda.c", *flags)


def build_nccl(folder, libcuda, cuda="12.9"):
    """Like NVIDIA's wheel, it has no unversioned name. `cuda` is what it says it was built with."""
    return _library(folder / "libnccl.so.2", HERE / "nccl.c", f'-DSTANDIN_CUDA="{cuda}"', libcuda)
