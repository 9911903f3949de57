"""Builds and configures the stand-in for libnvidia-ml.so.1. It is no GPU, only NVML's answers.

    env = nvml.environment(tmp_path, nvml.server(8))
    stoker("top", "--once", env=env)

The loader reads LD_LIBRARY_PATH once, so the environment is for a new process. Call `environment`
again with the same folder to change what a running process sees. For a look by hand:
`eval "$(python -m tests.standins.nvml FOLDER 8)"`.
"""

import contextlib
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from tests.rig import require, require_program

GIB = 1 << 30
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED = 3, 4, 9
LOST, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 15, 16, 18, 999
HANG = -1
SOURCE = Path(__file__).with_suffix(".c")


@dataclass
class Process:
    pid: int
    # -1 is "not available".
    memory: int = GIB
    # Counted from 1, in the order of `Gpu.mig`.
    mig_instance: int = 0
    graphics: bool = False


@dataclass
class Gpu:
    """An idle A100. Sizes are bytes, and traffic is bytes a second."""

    name: str = "NVIDIA A100-SXM4-80GB"
    uuid: str = ""
    pci_address: str = ""
    capability: str = "8.0"
    memory_total: int = 80 * GIB
    memory_used: int = 4 << 20
    utilisation: int = 0
    temperature: int = 33
    power_w: int = 61
    power_limit_w: int = 400
    sm_clock: int = 1410
    # NVML's bits: 0x4 is the power cap, 0x20 thermal.
    throttle: int = 0
    # 2 is prohibited, 3 exclusive.
    compute_mode: int = 0
    persistence: int = 1
    ecc_corrected: int = 0
    ecc_uncorrected: int = 0
    pcie_generation: int = 4
    pcie_width: int = 16
    pcie_rx: int = 0
    pcie_tx: int = 0
    nvlinks: int = 12
    nvlinks_down: int = 0
    nvlink_peer: str = "0000:c1:00.0"
    # 0 is a GPU, and 2 a switch.
    nvlink_peer_type: int = 2
    # Towards every other GPU. 0 is OK, and 1 "chipset not supported", as on GeForce cards.
    p2p_status: int = 0
    nvlink_rx: int = 0
    nvlink_tx: int = 0
    # 0 none, 1 not started, 2 in progress, 3 completed; and an error code once completed.
    fabric_state: int = 0
    fabric_status: int = 0
    # Utilisation, power and so on swing below their values as time passes.
    moving: bool = False
    # What every call on this GPU does: LOST, HANG or another error.
    fail: int = 0
    # The same for one function, such as {"nvmlDeviceGetPowerUsage": NOT_SUPPORTED}.
    failing: dict[str, int] = field(default_factory=dict)
    processes: list[Process] = field(default_factory=list)
    # (profile, used, total) for each instance.
    mig: list[tuple[str, int, int]] = field(default_factory=list)
    xids: list[int] = field(default_factory=list)


def busy(*pids, **changes):
    """A GPU that is training, with moving readings."""
    readings = {
        "memory_used": 62 * GIB,
        "utilisation": 100,
        "temperature": 68,
        "power_w": 385,
        "pcie_rx": 900 << 20,
        "pcie_tx": 210 << 20,
        "nvlink_rx": 41 * GIB,
        "nvlink_tx": 40 * GIB,
        "moving": True,
        "processes": [Process(pid, 58 * GIB // len(pids)) for pid in pids],
    }
    return Gpu(**readings | changes)


def server(count, pids=()):
    """Three GPUs in four are busy, and `pids` take turns to hold them."""
    return [
        Gpu() if index % 4 == 3 else busy(*([pids[index % len(pids)]] if pids else []))
        for index in range(count)
    ]


def uuid(index):
    return f"GPU-{index + 1:08x}-57a9-4d19-8000-00000000{index:04x}"


def pci_address(index):
    return f"0000:{0x1A + index * 8:02x}:00.0"


def library(driver=570):
    """The built library, with the functions and records of that driver branch."""
    compiler = require_program("cc")
    try:
        header = next(f for f in metadata.files("nvidia-nvml-dev") if f.name == "nvml.h").locate()
    except metadata.PackageNotFoundError:
        require(False, "needs nvml.h, from the nvidia-nvml-dev package")
    key = hashlib.sha256(SOURCE.read_bytes() + str(header).encode()).hexdigest()[:12]
    cache = Path(tempfile.gettempdir(), f"stoker-nvml-standin-{os.getuid()}")
    built = cache / f"{key}-{driver}" / "libnvidia-ml.so.1"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        draft = built.with_name(f"draft-{os.getpid()}")
        flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wno-deprecated-declarations", "-pthread"]
        flags += [f"-DDRIVER={driver}", f"-I{header.parent}", f"-Wl,-soname,{built.name}"]
        subprocess.run([compiler, *flags, SOURCE, "-o", draft, "-lm"], check=True)
        draft.replace(built)
    return built


def _lines(index, gpu):
    values = {k: v for k, v in asdict(gpu).items() if not isinstance(v, list | dict)}
    values["moving"] = int(gpu.moving)
    values["uuid"] = gpu.uuid or uuid(index)
    values["pci_address"] = gpu.pci_address or pci_address(index)
    values |= {f"fail.{function}": result for function, result in gpu.failing.items()}
    lists = {"xid": gpu.xids, "mig": [" ".join(map(str, instance)) for instance in gpu.mig]}
    for kind, graphics in (("Compute", False), ("Graphics", True)):
        chosen = [p for p in gpu.processes if p.graphics == graphics]
        lists[kind] = [f"{p.pid} {p.memory} {p.mig_instance}" for p in chosen]
    values |= {f"{name}.{i}": v for name, items in lists.items() for i, v in enumerate(items)}
    return [f"{index}.{key} {value}" for key, value in values.items()]


def environment(folder, gpus=1, *, driver="570.86.15", cuda="12.8", init=0):
    """The variables to add. `gpus` is a list of `Gpu`, or a count of idle ones.

    `init` is what nvmlInit does: DRIVER_NOT_LOADED, VERSION_MISMATCH, HANG and so on.
    """
    gpus = [Gpu() for _ in range(gpus)] if isinstance(gpus, int) else gpus
    major, minor = map(int, cuda.split("."))
    lines = [f"driver {driver}", f"cuda {major * 1000 + minor * 10}", f"count {len(gpus)}"]
    lines.append(f"fail.nvmlInit {init}")
    lines += [line for index, gpu in enumerate(gpus) for line in _lines(index, gpu)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    draft, config = Path(folder, "nvml-standin.new"), Path(folder, "nvml-standin.conf")
    draft.write_text("\n".join(lines) + "\n")
    draft.replace(config)
    path = [str(library(int(driver.split(".")[0])).parent), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, path)), "NVML_STANDIN": str(config.absolute())}


@contextlib.contextmanager
def gpu_program(folder, *arguments):
    """The PID of a live process with `arguments` at the end of its command.

    It maps a file called libcuda.so.1, so that it passes for a GPU's user in a container too.
    """
    marker = Path(folder, "libcuda.so.1")
    marker.write_bytes(b"stand-in")
    script = Path(folder, "train.py")
    script.write_text(
        f"import mmap, sys\nfile = open({str(marker)!r})\n"
        "mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
        "print(flush=True)\nsys.stdin.read()\n"
    )
    argv = [sys.executable, script.name, *arguments]
    with subprocess.Popen(argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child.pid


if __name__ == "__main__":
    added = environment(sys.argv[1], server(int(sys.argv[2]), [os.getppid()]))
    print("export", *(f"{name}={shlex.quote(value)}" for name, value in added.items()))
