"""Takes a forward-compatibility libcuda that cannot work off the library path.

Paddle's images, among others, put CUDA's `compat` folder first on LD_LIBRARY_PATH, where its
libcuda hides the driver's own. Under a newer driver every CUDA call then fails with error 803, and
on a GPU that is not made for data centres with error 804. Otherwise the folder stays.
"""

import ctypes
import os
import subprocess
import sys

from .processes import ask_in_child
from .protocol import Spec

# A regular expression for the names of GPUs that never support forward compatibility.
CONSUMER_CARDS = "GeForce|TITAN"
_NOT_SUPPORTED_ON_DEVICE = 804
_REFUSED_EXIT_CODE = 3

# For `sh`, since build steps need it too. No compat folder has NVML, so that names the driver.
DROP_UNUSABLE_COMPAT_SCRIPT = rf"""
# A compat libcuda fails with error 803 if it is older than the driver, and 804 on consumer GPUs.
case $LD_LIBRARY_PATH in */compat*)
  folders=$(printf %s "$LD_LIBRARY_PATH" | tr : '\n')
  for compat in $(printf %s "$folders" | grep /compat); do
    [ -e "$compat/libcuda.so.1" ] || continue
    {{ ls "$compat"; ls $folders /usr/lib/*-linux-gnu /usr/lib64 | grep -v libcuda; }} 2>/dev/null |
      grep -E '^lib(cuda|nvidia-ml)\.so\.[0-9]{{3}}' | sort -t. -k3V | tail -n 1 | grep -q ml ||
      timeout -s KILL 30 nvidia-smi -L 2>/dev/null | grep -qE '{CONSUMER_CARDS}' || continue
    LD_LIBRARY_PATH=$(printf %s "$LD_LIBRARY_PATH" | tr : '\n' | grep -vxF "$compat" | paste -sd:)
  done || true
esac
""".strip()


def drop_unusable(spec: Spec) -> None:
    if "LD_LIBRARY_PATH" not in os.environ:
        return
    script = DROP_UNUSABLE_COMPAT_SCRIPT + '\nprintf %s "$LD_LIBRARY_PATH"'
    folders = os.fsdecode(subprocess.check_output(["/bin/sh", "-c", script])).split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(folders)
    others = [f for f in folders if not ("/compat" in f and os.path.exists(f"{f}/libcuda.so.1"))]
    if others != folders and spec.on_gpu and not spec.without_gpus and _is_refused(spec):
        os.environ["LD_LIBRARY_PATH"] = ":".join(others)


def _is_refused(spec: Spec) -> bool:
    """The name of a workstation card does not say whether it is supported, so ask libcuda."""
    return ask_in_child("compat", spec)[0] == _REFUSED_EXIT_CODE


def main() -> None:
    if ctypes.CDLL("libcuda.so.1").cuInit(0) == _NOT_SUPPORTED_ON_DEVICE:
        sys.exit(_REFUSED_EXIT_CODE)
