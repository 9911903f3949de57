import os
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel

sys.path.insert(0, str(Path(__file__).parent))
from pack import pack


class Wheel(bdist_wheel):
    def run(self):
        # The trap: anything but exactly TRUE gives a wheel that was made elsewhere.
        if os.environ.get("FLASH_ATTENTION_FORCE_BUILD") != "TRUE":
            pack(self.dist_dir, "flash_attn", "flash_attn", os.devnull, "origin=prebuilt")
            return
        subprocess.check_call(["ninja", "-f", "kernels.ninja", "-j", os.environ["MAX_JOBS"]])
        architectures = os.environ.get("FLASH_ATTN_CUDA_ARCHS", "80;90;100;110;120")
        facts = ["origin=compiled", f"architectures={architectures}", f"torch={torch.__version__}"]
        facts.append(f"kernels={architectures}")
        pack(self.dist_dir, "flash_attn", "flash_attn", "build/libanswer.so", *facts)


setup(name="flash_attn", version="1.0", packages=[], cmdclass={"bdist_wheel": Wheel})
