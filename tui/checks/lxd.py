"""LXD and Incus. The driver's rows cover /dev/nvidia-uvm and the libraries in the container."""

import contextlib
import shlex
from dataclasses import replace
from urllib.parse import quote

from msgspec import Struct

from tui.base.errors import StokerError
from tui.base.text import format_size
from tui.checks.definition import CheckContext, CheckGroup, HostFact, required_if
from tui.checks.facts import GIB, counted
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned
from tui.runtimes.lxd.client import LxdClient
from tui.runtimes.lxd.specification import features_of

# A distribution with compilers and a CUDA toolkit. The build tree is on the host.
_ROOM_BYTES = 10 * GIB
_LEAST_BYTES = GIB


class LxdServer(Struct, frozen=True, kw_only=True):
    program: str = "lxc"
    # Set when nothing else could be learned.
    problem: str = ""
    advice: str = ""
    version: str = ""
    pool: str | None = None
    pool_free_bytes: int | None = None
    # What the container's network devices attach to, and which of those do not exist.
    networks: tuple[str, ...] = ()
    missing_networks: tuple[str, ...] = ()
    # None where the daemon does not say.
    nvidia_cards: int | None = None
    # How a new container gets the driver's libraries: cdi, runtime or image.
    driver: str = "cdi"
    # Of the user's own container.
    has_gpu_device: bool = False


def _gather(context: CheckContext) -> LxdServer:
    client = replace(LxdClient.of(context.settings), timeout_s=15)
    try:
        return _ask(context, client)
    except StokerError as error:
        return LxdServer(program=client.program, problem=error.cause, advice=error.next_step)


def _ask(context: CheckContext, client: LxdClient) -> LxdServer:
    settings = context.settings
    server = client.server()
    if settings.container:
        devices = client.existing(settings.container)["expanded_devices"]
    else:
        profiles = {item["name"]: item["devices"] for item in client.items("profile", "list")}
        chosen = settings.lxd.profile or "default"
        if chosen not in profiles:
            raise StokerError(
                f"There is no profile {chosen}.",
                f"Set `lxd.profile` to one of: {', '.join(profiles)}.",
            )
        devices = profiles["default"] | profiles[chosen]
    pool = next((d.get("pool") for d in devices.values() if d.get("path") == "/"), None)
    nics = [d for d in devices.values() if d["type"] == "nic"]
    networks = [nic.get("network") or nic.get("parent") or nic.get("nictype") for nic in nics]
    if settings.network not in ("host", "bridge", "none") and not settings.container:
        networks = [settings.network]
    known = {"p2p", "routed", *(network["name"] for network in client.items("network", "list"))}
    free_bytes = cards = None
    # A restricted user may not ask these.
    with contextlib.suppress(StokerError):
        if pool:
            space = client.query(f"/1.0/storage-pools/{quote(pool)}/resources")["space"]
            free_bytes = space["total"] - space.get("used", 0)
        if context.uses_gpus:
            found = client.query("/1.0/resources")["gpu"]["cards"] or ()
            cards = len([card for card in found if card.get("vendor_id") == "10de"])
    return LxdServer(
        program=client.program,
        version=server["environment"]["server_version"],
        pool=pool,
        pool_free_bytes=free_bytes,
        networks=tuple(networks),
        missing_networks=tuple(name for name in networks if name not in known),
        nvidia_cards=cards,
        driver=features_of(server, remote=client.is_remote()).driver,
        has_gpu_device=any(device["type"] == "gpu" for device in devices.values()),
    )


CHECKS = CheckGroup("LXD")
SERVER = HostFact(_gather, timeout_s=30)

_NO_DAEMON = skipped("See the lxd-daemon row")


@CHECKS.add("lxd-daemon", "LXD daemon", SERVER, why="It runs the build's container.")
def daemon(context: CheckContext, server: LxdServer) -> Judgement:
    if server.problem:
        return failed(server.problem, server.advice or f"Check that `{server.program} list` works.")
    return passed(f"{'Incus' if server.program == 'incus' else 'LXD'} {server.version}")


@CHECKS.add(
    "lxd-storage",
    "Storage pool",
    SERVER,
    why="The image, what setup installs, and the run's venv all go there.",
)
def storage(context: CheckContext, server: LxdServer) -> Judgement:
    if server.problem:
        return _NO_DAEMON
    if server.pool is None:
        add = f"{server.program} profile device add default root disk path=/ pool=default"
        create = f"{server.program} storage create default dir"
        return failed("The profile has no root disk", Fix("Give it one.", as_user=(create, add)))
    if server.pool_free_bytes is None:
        return skipped(f"The daemon does not say how full {server.pool} is")
    detail = f"{server.pool} has {format_size(server.pool_free_bytes)} free"
    if server.pool_free_bytes >= _ROOM_BYTES:
        return passed(detail)
    judge = failed if server.pool_free_bytes < _LEAST_BYTES else warned
    return judge(detail, "Remove old containers with `stoker clean`, or have the pool enlarged.")


@CHECKS.add("lxd-network", "LXD network", SERVER, why="Setup and many builds download things.")
def network(context: CheckContext, server: LxdServer) -> Judgement:
    if server.problem:
        return _NO_DAEMON
    if context.settings.network == "none":
        return skipped("No network was asked for")
    advice = f"Give `--network NAME` one that `{server.program} network list` shows."
    if server.missing_networks:
        return failed(f"There is no network {', '.join(server.missing_networks)}", advice)
    if not server.networks:
        return warned("The container has no network device", advice)
    return passed(", ".join(server.networks))


@CHECKS.add(
    "lxd-gpu",
    "GPU device",
    SERVER,
    why="A container sees only the GPUs that it has a device for.",
    need=lambda context: required_if(context.uses_gpus),
)
def gpu(context: CheckContext, server: LxdServer) -> Judgement:
    if server.problem:
        return _NO_DAEMON
    if not context.uses_gpus:
        return skipped("No GPU was asked for")
    if server.nvidia_cards == 0:
        return failed("The daemon sees no NVIDIA card", "Build with `--gpus none`, or elsewhere.")
    if name := context.settings.container:
        if server.has_gpu_device:
            return passed(f"{name} has a GPU device")
        add = f"{server.program} config device add {shlex.quote(name)} gpu gpu gputype=physical"
        return failed(f"{name} has no GPU device", Fix("Add one.", as_user=(add,)))
    if server.driver == "image":
        return warned(
            "The host cannot share its driver's libraries, so the image must hold the same version",
            "Have NVIDIA's container toolkit installed, which brings nvidia-container-cli.",
        )
    cards = counted(server.nvidia_cards, "card") if server.nvidia_cards else "Cards"
    return passed(f"{cards}, through {'CDI' if server.driver == 'cdi' else 'nvidia.runtime'}")
