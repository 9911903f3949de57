"""The NVIDIA driver: card, kernel module, device files and libraries."""

import os
import re
from collections import Counter

from msgspec import Struct

from tui.base.versions import version
from tui.checks.definition import (
    CheckContext,
    CheckGroup,
    Need,
    RuntimeFact,
    required_if,
    useful_if,
)
from tui.checks.facts import (
    DRIVER_ACCESS,
    GPUS,
    SYSTEM,
    DriverAccess,
    System,
    counted,
    some,
)
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned
from tui.inside.ladder.compat import CONSUMER_CARDS
from tui.telemetry.gpus import candidate_gpus, find_gpu, listed_names
from tui.telemetry.model import Gpus

_CONSUMER_CARD = re.compile(CONSUMER_CARDS)
_TAKEN_OFF_THE_PATH = (
    "GPU recipes and the smoke test take its folder off LD_LIBRARY_PATH. Do the same for your own "
    "programs."
)


class Card(Struct, frozen=True):
    address: str
    driver: str | None = None


class Bus(Struct, frozen=True, kw_only=True):
    cards: tuple[Card, ...] = ()
    bus_visible: bool = True


class Module(Struct, frozen=True, kw_only=True):
    kernel: str = ""
    # None when it is not loaded. The fields after `nouveau` are read only in that case.
    version: str | None = None
    nouveau: bool = False
    built_for: tuple[str, ...] = ()
    # As `name/version`.
    dkms: tuple[str, ...] = ()
    headers: bool = True
    secure_boot: bool = False


BUS = RuntimeFact("driver.cards", Bus)
MODULE = RuntimeFact("driver.module", Module)


def gpu_need(context: CheckContext) -> Need:
    return required_if(context.needs.gpu, otherwise=useful_if(context.uses_gpus))


def _local_gpu_need(context: CheckContext) -> Need:
    return "unrelated" if context.remote else gpu_need(context)


CHECKS = CheckGroup("Driver", gpu_need)

_ELSEWHERE = skipped("The build uses another machine's GPUs")
_NO_DRIVER = skipped("No driver is loaded")
_SEE_ABOVE = "Fix what the gpu-card and driver-module rows report."
_RELOAD = Fix(
    "The driver was upgraded after its module was loaded. Reboot, or end every GPU program and "
    "load the module again. Both stop other people's GPU work.",
    disruptive=("rmmod nvidia_uvm nvidia_drm nvidia_modeset nvidia", "modprobe nvidia_uvm"),
)
_PASS_GPUS_IN = (
    "Start the container with GPUs (`--gpus all`), and with NVIDIA_DRIVER_CAPABILITIES="
    "compute,utility. The driver's libraries come from the host, so install none in the image."
)
_INSTALL_DRIVER = Fix(
    "Install the driver from NVIDIA's CUDA repository or the distribution's own, then reboot.",
    install=("kernel-headers", "cuda-drivers"),
)


def _inside(context: CheckContext, system: System) -> bool:
    return context.in_runtime_container or system.container is not None


def _in_another_container(context: CheckContext, system: System) -> bool:
    """Whether Stoker is in one container and the build will be in another, with other GPUs."""
    return context.before_container and system.container is not None


@CHECKS.add(
    "gpu-card",
    "NVIDIA card",
    BUS,
    GPUS,
    why="With no card, a build cannot detect its architectures and nothing can be trained.",
    need=_local_gpu_need,
)
def card(context: CheckContext, bus: Bus, gpus: Gpus) -> Judgement:
    if context.remote:
        return _ELSEWHERE
    for_guests = [card.address for card in bus.cards if card.driver == "vfio-pci"]
    if bus.cards and len(for_guests) == len(bus.cards):
        return failed(
            f"Every NVIDIA card is bound to vfio-pci, for a virtual machine: {some(for_guests)}",
            "Build inside that machine, or have the cards given back to the nvidia driver.",
        )
    if bus.cards:
        return passed(f"{counted(len(bus.cards), 'NVIDIA card')} on the PCI bus")
    if gpus.devices:
        return passed(
            f"None on the PCI bus, but the driver has {counted(len(gpus.devices), 'GPU')}"
        )
    if not bus.bus_visible:
        return skipped("The PCI bus cannot be seen from here")
    return failed(
        "No NVIDIA card on the PCI bus",
        "Use a machine with one, or pass one through to this virtual machine. To build without "
        "one, give `--gpus none` and name the architectures in the recipe's options.",
        absent=True,
    )


def _why_not_loaded(module: Module) -> Judgement:
    if module.nouveau:
        blacklist = r"printf 'blacklist nouveau\noptions nouveau modeset=0\n'"
        return failed(
            "nouveau is loaded, and keeps the nvidia module from the cards",
            Fix(
                "Blacklist it, rebuild the initial RAM disk and reboot.",
                as_root=(
                    f'sh -c "{blacklist} > /etc/modprobe.d/blacklist-nouveau.conf"',
                    "sh -c 'update-initramfs -u || dracut --force'",
                ),
                disruptive=("reboot",),
            ),
        )
    if module.kernel in module.built_for:
        if module.secure_boot:
            return failed(
                "The nvidia module is built but not loaded, and Secure Boot is on",
                Fix(
                    "Secure Boot refuses unsigned modules. Enrol DKMS's key and confirm it at the "
                    "machine's console on the next boot, or turn Secure Boot off.",
                    disruptive=("mokutil --import /var/lib/dkms/mok.pub",),
                ),
            )
        return failed(
            "The nvidia module is built for this kernel, but not loaded",
            Fix("Load it. If that fails, `dmesg` says why.", as_root=("modprobe nvidia",)),
        )
    if module.dkms:
        lack = "" if module.headers else ", whose headers are missing"
        return failed(
            f"DKMS has not built {some(module.dkms)} for kernel {module.kernel}{lack}",
            Fix(
                "Build it for the running kernel.",
                install=() if module.headers else ("kernel-headers",),
                as_root=("dkms autoinstall", "modprobe nvidia"),
            ),
        )
    if module.built_for:
        return failed(
            f"The nvidia module is built for kernel {some(module.built_for)}, not {module.kernel}",
            Fix(
                "The kernel was upgraded after the driver. Boot the old one, or install the driver "
                "again with DKMS, which follows upgrades.",
                install=("kernel-headers", "dkms"),
            ),
        )
    return failed("No NVIDIA driver is installed", _INSTALL_DRIVER, absent=True)


@CHECKS.add(
    "driver-module",
    "Kernel module",
    MODULE,
    BUS,
    GPUS,
    SYSTEM,
    why="Without the nvidia module, no program and no container can reach a GPU.",
    need=_local_gpu_need,
)
def module_loaded(
    context: CheckContext, module: Module, bus: Bus, gpus: Gpus, system: System
) -> Judgement:
    if context.remote:
        return _ELSEWHERE
    if loaded := module.version or gpus.driver_version:
        return passed(f"Driver {loaded} is loaded")
    if bus.bus_visible and not bus.cards:
        return skipped("There is no NVIDIA card")
    if system.container and not module.nouveau:
        return failed(
            f"No nvidia module can be seen from this {system.container} container",
            "A container cannot load one. Run `stoker check` on the host to learn why.",
            absent=True,
        )
    return _why_not_loaded(module)


def _newer_compat(detail: str, consumer_card: str, is_on_path: bool) -> Judgement:
    if not consumer_card:
        return warned(
            detail,
            "That works on data-centre GPUs alone. On others it gives CUDA error 804: take the "
            "compat folder off the library path.",
        )
    detail += f", which gives CUDA error 804 on the {consumer_card}"
    if is_on_path:
        return warned(detail, _TAKEN_OFF_THE_PATH)
    return failed(
        detail,
        "Remove the cuda-compat package from the image, use an image of a CUDA that the driver "
        "supports, or upgrade the driver.",
    )


@CHECKS.add(
    "driver-version",
    "Module and libraries",
    DRIVER_ACCESS,
    GPUS,
    SYSTEM,
    why="Libraries of another version than the module give `Driver/library version mismatch`, "
    "or CUDA error 803.",
    where="both",
)
def versions_agree(
    context: CheckContext, access: DriverAccess, gpus: Gpus, system: System
) -> Judgement:
    loaded = access.module_version or gpus.driver_version
    # WSL and Jetson name their libraries 1.1, whatever the driver.
    found = filter(None, (access.libcuda, access.nvml))
    libraries = [library for library in found if version(library.version or "") >= (100,)]
    if _in_another_container(context, system):
        return skipped("Checked inside the build's container, once it is up")
    mismatched = [library for library in libraries if loaded and library.version != loaded]
    if not mismatched:
        if gpus.error == "LibRmVersionMismatch" and not context.in_runtime_container:
            return failed(gpus.problem, _RELOAD)
        if loaded and libraries:
            return passed(f"Both are {loaded}")
        return skipped("No library names its version") if loaded or gpus.devices else _NO_DRIVER
    library = next((library for library in mismatched if not library.compat), mismatched[0])
    detail = f"The module is {loaded}, but {library.path} is {library.version}"
    is_on_path = os.path.dirname(library.path) in access.library_path
    if library.compat and version(library.version or "") > version(loaded or ""):
        detail += ", from the forward-compatibility package"
        names = (gpu.name or "" for gpu in candidate_gpus(context.plan.gpus, gpus))
        return _newer_compat(detail, next(filter(_CONSUMER_CARD.search, names), ""), is_on_path)
    if library.compat and is_on_path:
        return warned(
            f"{detail}, from an outdated forward-compatibility package",
            _TAKEN_OFF_THE_PATH,
        )
    if library.compat:
        return failed(detail, "Take the compat folder off the library path: the driver is newer.")
    if _inside(context, system):
        return failed(
            detail,
            "If the image holds driver packages (libnvidia-compute, nvidia-driver), remove them. "
            "If the host's driver changed since the container was made, make a new container.",
        )
    return failed(detail, _RELOAD)


@CHECKS.add(
    "gpus",
    "GPUs",
    GPUS,
    DRIVER_ACCESS,
    SYSTEM,
    why="A GPU that is missing or has fallen off the bus fails the smoke test, after the build.",
    need=_local_gpu_need,
)
def gpus_answer(
    context: CheckContext, gpus: Gpus, access: DriverAccess, system: System
) -> Judgement:
    if context.remote:
        return _ELSEWHERE
    if not gpus.devices:
        if _in_another_container(context, system):
            return skipped(f"Stoker's own {system.container} container has been given none")
        if not access.module_version and gpus.error in ("LibraryNotFound", "DriverNotLoaded"):
            # This row fails too, because the others are skipped where the PCI bus is hidden.
            return failed(gpus.problem, _SEE_ABOVE, absent=True)
        fix = _PASS_GPUS_IN if system.container else "Run `nvidia-smi`; see `dmesg` for NVRM lines."
        return (warned if gpus.error == "Timeout" else failed)(gpus.problem, fix)
    listed = listed_names(context.plan.gpus)
    if unknown := [name for name in listed if not find_gpu(name, gpus)]:
        indices = ",".join(str(gpu.index) for gpu in gpus.devices)
        return failed(f"There is no GPU {some(unknown)}", f"Choose from `--gpus {indices}`.")
    chosen = candidate_gpus(context.plan.gpus, gpus)
    working = [str(gpu.index) for gpu in gpus.devices if gpu.status == "ok"]
    if broken := [gpu for gpu in chosen if gpu.status != "ok"]:
        usable = len(broken) < len(chosen) and not listed
        others = f" Until then, give `--gpus {','.join(working)}`." if working else ""
        return (warned if usable else failed)(
            "; ".join(f"GPU {gpu.index}: {gpu.problem}" for gpu in broken),
            f"Look for Xid lines in `dmesg`. A lost GPU needs a reboot.{others}",
        )
    # A warning, since the build takes hours and the service can be started meanwhile.
    if down := [gpu for gpu in chosen if gpu.fabric_state not in (None, "completed")]:
        return warned(
            f"The NVSwitch fabric is not up ({down[0].fabric_state}), "
            "so CUDA fails with error 802, `system not yet initialized`",
            Fix(
                "Start Fabric Manager, which must be of exactly the driver's version.",
                as_root=("systemctl enable --now nvidia-fabricmanager",),
            ),
        )
    models = Counter(gpu.name or "GPU" for gpu in chosen)
    return passed(", ".join(f"{count} x {name}" for name, count in models.items()))


@CHECKS.add(
    "driver-uvm",
    "/dev/nvidia-uvm",
    DRIVER_ACCESS,
    SYSTEM,
    why="nvidia-smi works without it, but every CUDA program fails with `unknown error`.",
    where="both",
)
def uvm(context: CheckContext, access: DriverAccess, system: System) -> Judgement:
    if "dxg" in access.nodes:
        return skipped("WSL reaches its GPUs through /dev/dxg")
    if not access.module_version and not access.nodes:
        return _NO_DRIVER
    denied = [name for name in access.denied if name in ("nvidiactl", "nvidia-uvm")]
    if denied and not context.before_container:
        return failed(
            f"This user may not open /dev/{denied[0]}",
            "Join the group that owns it (often `video`), and log in again.",
        )
    if "nvidia-uvm" in access.nodes:
        return passed("Present")
    if context.before_container:
        return skipped("Not there yet. Checked inside the container, once it is up")
    if _inside(context, system):
        return failed(
            "The container has no /dev/nvidia-uvm",
            f"Run `nvidia-modprobe -u -c 0` on the host. {_PASS_GPUS_IN}",
        )
    if access.modprobe:
        return passed("Not there yet; nvidia-modprobe makes it on first use")
    return failed(
        "There is no /dev/nvidia-uvm, and no nvidia-modprobe to make it",
        Fix(install=("nvidia-modprobe",), as_root=("nvidia-modprobe -u -c 0",)),
    )


@CHECKS.add(
    "driver-libcuda",
    "libcuda.so.1",
    DRIVER_ACCESS,
    SYSTEM,
    why="A GPU wheel loads it on import. It comes with the driver, and not with the toolkit.",
    where="build",
)
def libcuda(context: CheckContext, access: DriverAccess, system: System) -> Judgement:
    library = access.libcuda
    if library and library.stub:
        return failed(
            f"{library.path} is the toolkit's stub, which is only for linking",
            "Take the stubs folder off LD_LIBRARY_PATH.",
        )
    if library and not library.empty:
        return passed(library.path)
    detail = f"{library.path} is an empty file" if library else "The loader finds no libcuda.so.1"
    if not access.module_version and not context.in_runtime_container:
        return failed(detail, _SEE_ABOVE, absent=True)
    if _inside(context, system):
        return failed(detail, _PASS_GPUS_IN, absent=not library)
    return failed(
        detail,
        Fix("Install the driver again, or refresh the loader's cache.", as_root=("ldconfig",)),
    )


@CHECKS.add(
    "driver-capabilities",
    "NVIDIA_DRIVER_CAPABILITIES",
    DRIVER_ACCESS,
    SYSTEM,
    why="The container toolkit mounts libcuda only for `compute`, and nvidia-smi for `utility`.",
    where="build",
)
def capabilities(context: CheckContext, access: DriverAccess, system: System) -> Judgement:
    if not _inside(context, system):
        return skipped("Not in a container")
    if not access.capabilities:
        return skipped("Not set, so the container toolkit's default applies")
    given = {word.strip() for word in access.capabilities.split(",")}
    # CDI mounts everything, whatever the variable says.
    parts = {"compute": access.libcuda, "utility": access.nvml}
    lacking = [name for name, found in parts.items() if not found and not given & {name, "all"}]
    if not lacking:
        return passed(access.capabilities)
    return (failed if "compute" in lacking else warned)(
        f"It is `{access.capabilities}`, without {' or '.join(lacking)}",
        "Create the container again with NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
    )
