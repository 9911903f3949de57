"""Calls the compilers as torch.utils.cpp_extension does for a CUDAExtension."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

HERE = Path(__file__).parent.resolve()
sys.path.insert(0, str(HERE))
from pack import pack  # noqa: E402

# A trap: too old for the headers.
FLAGS = ["-std=c++17", f"-I{Path(torch.__file__).parent}/include"]


def architecture_flags():
    # A trap: some projects have a list of their own.
    listed = os.environ.get("OWN_LIST") or os.environ["TORCH_CUDA_ARCH_LIST"]
    for number in listed.replace(".", "").split(";"):
        yield from ("-gencode", f"arch=compute_{number},code=sm_{number}")


class Wheel(bdist_wheel):
    def run(self):
        Path("build").mkdir(exist_ok=True)
        cxx, objects = os.environ.get("CXX", "c++"), ["build/module.o"]
        subprocess.check_call([cxx, *FLAGS, "-fPIC", "-c", HERE / "module.cpp", "-o", objects[0]])
        # A trap: with no GPU in sight, it quietly builds for the CPU.
        if os.environ.get(os.environ.get("OWN_SWITCH", "FORCE_CUDA")) == "1":
            home = os.environ["CUDA_HOME"]
            nvcc = [f"{home}/bin/nvcc", *FLAGS, f"-I{home}/include", "-Xcompiler", "-fPIC"]
            # As PyTorch 2.8 spells them.
            nvcc += ["--generate-dependencies-with-compile", "--dependency-output", "build/k.d"]
            nvcc += [*architecture_flags(), "-c", HERE / "kernel.cu", "-o", "build/kernel.o"]
            subprocess.check_call(nvcc)
            objects += ["build/kernel.o", f"-L{home}/lib64", "-lcudart_static"]
        subprocess.check_call([cxx, "-shared", *objects, "-o", "build/libanswer.so"])
        facts = [f"torch={torch.__version__}"]
        pack(self.dist_dir, "extension", "extension", "build/libanswer.so", *facts)


setup(name="extension", version="1.0", packages=[], cmdclass={"bdist_wheel": Wheel})
