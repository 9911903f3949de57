"""Usage: pack.py FOLDER DISTRIBUTION MODULE LIBRARY [NAME=VALUE...]. Runs on Python 3.6.

`kernels=LIST` has nvcc compile a kernel into the wheel, for each architecture in the list.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path


def compile_kernel(architectures):
    numbers = re.findall(r"\d+", architectures.replace(".", ""))
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text("__global__ void clear(float* v) { v[0] = 0; }")
        subprocess.check_call(["nvcc", "--fatbin", *flags, "kernel.cu"], cwd=folder)
        return Path(folder, "kernel.fatbin").read_bytes()


def pack(folder, distribution, module, library, *facts):
    built_with = dict(fact.split("=", 1) for fact in facts)
    kernels = built_with.pop("kernels", "")
    info = f"{distribution}-1.0.dist-info"
    files = {
        f"{module}/__init__.py": Path(__file__).with_name("package.py").read_bytes(),
        f"{module}/libanswer.so": Path(library).read_bytes(),
        f"{module}/built_with.json": json.dumps(built_with),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n"
        'Provides-Extra: and-cuda\nRequires-Dist: six; extra == "and-cuda"\n',
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    if kernels:
        files[f"{module}/kernel.fatbin"] = compile_kernel(kernels)
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    wheel = Path(folder, f"{distribution}-1.0-py3-none-any.whl")
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


if __name__ == "__main__":
    pack(*sys.argv[1:])
