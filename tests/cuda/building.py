"""Small real binaries, and wheels that hold them."""

import platform
import subprocess
import zipfile

from tests.rig import require_program

KERNEL = "__global__ void fill(float *x) { x[0] = 1; }"
SHARED = ("-shared", "-Xcompiler", "-fPIC")


def nvcc(output, source, *flags, targets=("sm_80",)):
    """`targets` are names such as sm_80 and compute_90a."""
    path = output.with_suffix(".cu")
    path.write_text(source)
    codes = [f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in targets]
    subprocess.run([require_program("nvcc"), path, "-o", output, *codes, *flags], check=True)
    return output


def library(output, source, *flags, language="c"):
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [require_program("cc" if language == "c" else "c++"), "-shared", "-fPIC"]
    command += [f"-Wl,-soname,{output.name}", "-o", output, "-x", language, "-", "-x", "none"]
    subprocess.run([*command, *flags], input=source, text=True, check=True)
    return output


def wheel(folder, files, *requirements, version="1", python="py3-none"):
    """`files` maps a name in the wheel to a file, or to its content."""
    path = folder / f"sample-{version}-{python}-linux_{platform.machine()}.whl"
    metadata = ["Metadata-Version: 2.1", "Name: sample", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"sample-{version}.dist-info/METADATA", "\n".join(metadata))
        archive.writestr(f"sample-{version}.dist-info/WHEEL", f"Tag: {python}-any")
        for name, file in files.items():
            archive.writestr(name, file if isinstance(file, str | bytes) else file.read_bytes())
    return path
