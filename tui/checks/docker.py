"""The Docker engine: whether it can be used, and whether it can pull images and give GPUs."""

import functools
import re
import shlex
from dataclasses import replace
from typing import Any

from tui.base.text import format_size
from tui.base.versions import version
from tui.checks.definition import CheckContext, CheckGroup, Judge, Need, required_if
from tui.checks.disks import exhausted, room
from tui.checks.docker_facts import ENGINE, GPU_SUPPORT, GPU_TRIAL, Engine, GpuSupport, GpuTrial
from tui.checks.facts import GIB, SYSTEM, System, counted, some
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned
from tui.checks.machine import LOGIN, Login
from tui.runtimes.docker.engine import remedy
from tui.runtimes.environment import is_loopback

IMAGE_BYTES, CUDA_IMAGE_BYTES = 2 * GIB, 30 * GIB
# From this version on, a rootless daemon's `--network host` is the machine's own network.
ROOTLESS_HOST_NETWORK = (29, 5)

_RESTART = "systemctl restart docker"
_RESTART_WARNING = "A restart stops everyone's containers, so agree on a time."
_NO_CGROUPS = "nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place"
_GENERATE_CDI = "nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"

CHECKS = CheckGroup("Docker", lambda context: required_if(context.plan.runtime == "docker"))


def _gives_gpus(context: CheckContext) -> Need:
    makes_container = context.plan.runtime == "docker" and not context.settings.container
    return required_if(makes_container and context.uses_gpus)


def _skip_without_engine(judge: Judge) -> Judge:
    @functools.wraps(judge)
    def judgement(context: CheckContext, engine: Engine, *facts: Any) -> Judgement:
        return skipped("No engine answers") if engine.error else judge(context, engine, *facts)

    return judgement


@CHECKS.add(
    "docker-daemon", "Daemon", ENGINE, LOGIN, SYSTEM, why="The build runs in one of its containers."
)
def daemon(context: CheckContext, engine: Engine, login: Login, system: System) -> Judgement:
    endpoint = engine.endpoint
    named = f" (context {endpoint.context})" if endpoint.context else ""
    if not engine.error:
        name = "Podman" if engine.traits.podman else "Docker"
        detail = f"{name} {engine.version} at {endpoint.address}{named}"
        if system.container and engine.elsewhere and not endpoint.remote:
            return warned(
                f"{detail}, outside the container that Stoker runs in",
                "It mounts its own machine's folders. Give the checkout and STOKER_HOME the same "
                "paths on both sides, or use `--runtime local`.",
            )
        return passed(detail)
    detail = engine.error + named
    if "timed out" in engine.error:
        # The launch waits far longer, so a daemon that is merely busy must not stop the run.
        return warned(detail, "It is busy or stuck. `journalctl -u docker` may say which.")
    if engine.advice:
        return failed(detail, engine.advice)
    if system.container and not engine.denied:
        advice = "Stoker is in a container already: use `--runtime local`, or mount the socket."
        return failed(detail, advice, absent=True)
    fix = Fix(**remedy(endpoint, login.user, denied=engine.denied)._asdict())
    if engine.installed:
        return failed(detail, fix)
    install = replace(fix, advice=f"Install Docker. {fix.advice}", install=("docker",))
    return failed(detail, install, absent=True)


def _has_host_network(engine: Engine) -> bool:
    traits = engine.traits
    return not traits.rootless or traits.podman or version(engine.version) >= ROOTLESS_HOST_NETWORK


@CHECKS.add(
    "docker-rootless",
    "Rootless mode",
    ENGINE,
    GPU_SUPPORT,
    LOGIN,
    why="A rootless daemon cannot set up devices, networks and limits as the system's does.",
)
@_skip_without_engine
def rootless(context: CheckContext, engine: Engine, support: GpuSupport, login: Login) -> Judgement:
    traits = engine.traits
    if not traits.rootless:
        return passed("The daemon runs as root")
    broken: dict[str, str] = {}
    commands = []
    if context.uses_gpus and traits.gpu_mode != "cdi" and not support.no_cgroups:
        broken["the GPU hook cannot set device cgroups"] = (
            'Use CDI, with `docker.gpu_mode = "cdi"`. The other way, no-cgroups, takes GPUs from '
            "the system daemon's containers."
        )
        commands.append(_GENERATE_CDI)
    if context.settings.network == "host" and not _has_host_network(engine):
        broken["`--network host` is not this machine's network"] = (
            "Training across machines needs the system daemon, or Docker 29.5."
        )
    if not (traits.limits_memory and traits.limits_cpus):
        broken["it cannot limit both memory and CPUs"] = (
            "Limits need cgroup v2 with the controllers delegated; the governor works without."
        )
    if engine.shell_proxies and not engine.proxy and not traits.podman:
        broken["it has no proxy"] = "It does not share the system daemon's: see docker-proxy."
    if not login.lingers:
        broken["it stops at logout, with its containers"] = (
            "Let the user's processes run after logout."
        )
        commands.append(f"loginctl enable-linger {shlex.quote(login.user)}")
    if not broken:
        return passed("Rootless, with all that this build needs")
    fix = Fix(" ".join(broken.values()), as_root=tuple(commands))
    return warned(f"Rootless: {'; '.join(broken)}", fix)


@CHECKS.add(
    "docker-system-daemon",
    "System daemon",
    ENGINE,
    why="A rootless context or DOCKER_HOST can hide a system daemon that has fewer limits.",
)
def system_daemon(context: CheckContext, engine: Engine) -> Judgement:
    if not engine.error and not engine.traits.rootless:
        return passed("The daemon in use runs as root")
    if engine.system_permitted:
        return warned(
            "This user may also use the system daemon's socket",
            Fix(
                'Use it in place of this one: set `docker.context = "default"`, or',
                as_user=("unset DOCKER_HOST DOCKER_CONTEXT; docker context use default",),
            ),
        )
    return skipped("This user may not use it" if engine.system_socket else "There is no other")


@CHECKS.add(
    "docker-podman",
    "Podman",
    ENGINE,
    why="Podman answers as Docker, but silently ignores `--gpus` and takes GPUs by CDI alone.",
)
@_skip_without_engine
def podman(context: CheckContext, engine: Engine) -> Judgement:
    if not engine.traits.podman:
        return passed("The engine is Docker itself")
    detail = f"The engine is Podman {engine.version}"
    if context.uses_gpus and version(engine.version) < (4, 1):
        return warned(f"{detail}, too old for NVIDIA's CDI devices", "Use Podman 4.1 or newer.")
    if context.uses_gpus and context.settings.container:
        return warned(
            f"{detail}: a container made with `--gpus` may have no GPUs",
            "Make it with `--device nvidia.com/gpu=all`.",
        )
    return passed(f"{detail}, so Stoker asks for GPUs by CDI")


@CHECKS.add(
    "docker-disk",
    "Disk for images",
    ENGINE,
    why="Images and containers' own files go there, and a CUDA image is tens of gigabytes.",
)
@_skip_without_engine
def image_disk(context: CheckContext, engine: Engine) -> Judgement:
    stores = [disk for disk in engine.stores if not disk.error and disk.total_bytes]
    if not stores:
        return skipped("The engine's disk cannot be seen from here")
    disk = min(stores, key=lambda each: each.free_bytes)
    fix = "`docker system df` shows what fills it. Remove your own, or have `data-root` moved."
    if problem := exhausted(disk):
        return failed(problem, fix)
    pulls_cuda = not engine.has_image and (context.needs.cuda or context.plan.image_cuda)
    wanted = CUDA_IMAGE_BYTES if pulls_cuda else IMAGE_BYTES
    if disk.free_bytes < wanted:
        return warned(f"{room(disk)}, where {format_size(wanted)} may be needed", fix)
    return passed(room(disk))


def _provide_toolkit(engine: Engine, *, install: bool) -> Fix:
    packages = ("nvidia-container-toolkit",) if install else ()
    source = "Install the NVIDIA Container Toolkit, from NVIDIA's repository. " if install else ""
    if engine.traits.podman:
        return Fix(f"{source}Describe the GPUs for CDI.", packages, as_root=(_GENERATE_CDI,))
    configure = "nvidia-ctk runtime configure --runtime=docker"
    if engine.traits.rootless:
        own = (
            f"{configure} --config=$HOME/.config/docker/daemon.json",
            "systemctl --user restart docker",
        )
        return Fix(f"{source}Restart your daemon.", packages, as_user=own)
    advice = f"{source}Restart the daemon. {_RESTART_WARNING}"
    return Fix(advice, packages, as_root=(configure,), disruptive=(_RESTART,))


@CHECKS.add(
    "docker-toolkit",
    "NVIDIA Container Toolkit",
    ENGINE,
    GPU_SUPPORT,
    GPU_TRIAL,
    SYSTEM,
    why="Without it the engine cannot put GPUs in a container, though the driver works.",
    need=_gives_gpus,
)
@_skip_without_engine
def toolkit(
    context: CheckContext, engine: Engine, support: GpuSupport, trial: GpuTrial, system: System
) -> Judgement:
    """It never fails: the daemon has its own PATH, and only a trial or the launch is proof."""
    traits, has_runtime = engine.traits, "nvidia" in engine.runtimes
    if _gpu_count(trial):
        return passed("It gave GPUs to a container")
    if traits.gpu_mode == "cdi" and (support.cdi_specification or not traits.podman):
        return passed("The GPUs are described for CDI")
    if engine.endpoint.remote or (system.container and engine.elsewhere):
        return (
            passed("The daemon has the nvidia runtime")
            if has_runtime
            else skipped("The daemon's files cannot be seen from here")
        )
    if not support.hook and not has_runtime:
        fix = _provide_toolkit(engine, install=True)
        return warned("No sign of it on this machine", fix, absent=True)
    if traits.podman:
        return warned("Installed, with no CDI description", _provide_toolkit(engine, install=False))
    if not has_runtime and (support.configured or support.newer_than_daemon):
        detail = "Installed, but the daemon has not been restarted since"
        return warned(detail, _provide_toolkit(engine, install=False))
    if support.no_cgroups and not traits.rootless:
        return warned(
            "It is set to no-cgroups, for rootless daemons, which gives this daemon's containers "
            "`Failed to initialize NVML: Unknown Error`",
            Fix(
                'Use CDI, with `docker.gpu_mode = "cdi"`. Rootless users need that setting.',
                as_root=(_GENERATE_CDI,),
            ),
        )
    return passed(support.hook or "The daemon has the nvidia runtime")


def _gpu_count(trial: GpuTrial) -> int:
    return 0 if trial.exit_code else len(re.findall(r"(?m)^GPU ", trial.output))


@CHECKS.add(
    "docker-gpu-trial",
    "GPUs in a container",
    ENGINE,
    GPU_TRIAL,
    why="Only a real container proves that the driver, the toolkit and the engine work together.",
    need=_gives_gpus,
)
@_skip_without_engine
def gpu_trial(context: CheckContext, engine: Engine, trial: GpuTrial) -> Judgement:
    if trial.skipped:
        return skipped(trial.skipped)
    if count := _gpu_count(trial):
        return passed(f"nvidia-smi in {context.plan.image} lists {counted(count, 'GPU')}")
    words = (trial.refusal or trial.output).strip() or f"nvidia-smi ended with {trial.exit_code}"
    lacks = ("could not select device driver", "no known gpu vendor", "unknown runtime")
    if any(sign in words.lower() for sign in (*lacks, "invalid runtime name")):
        return failed(words, _provide_toolkit(engine, install=True))
    if "CDI devices" in words:
        return failed(words, Fix("Describe the GPUs for CDI.", as_root=(_GENERATE_CDI,)))
    if "nvidia-smi" in trial.refusal and "not found" in trial.refusal:
        return warned(
            "The engine took the GPU request, but put no nvidia-smi in the container",
            "Set NVIDIA_DRIVER_CAPABILITIES=compute,utility in the image.",
        )
    if engine.traits.rootless and any(sign in words for sign in ("cgroup", "bpf_prog_query")):
        advice = 'Use CDI (`docker.gpu_mode = "cdi"`). no-cgroups breaks the system daemon\'s GPUs.'
        return failed(words, Fix(advice, as_root=(_GENERATE_CDI,), disruptive=(_NO_CGROUPS,)))
    if "unsatisfied condition: cuda" in words:
        return failed(words, "Use an image of an older CUDA, or upgrade the driver.")
    return failed(
        words, "First fix what the Driver rows report. `--gpus none` builds without GPUs."
    )


def _daemon_proxy_fix(engine: Engine) -> Fix:
    own = engine.traits.rootless
    where = "~/.config/systemd/user" if own else "/etc/systemd/system"
    advice = (
        f"In {where}/docker.service.d/proxy.conf, put `[Service]` and "
        "`Environment=HTTPS_PROXY=...` with an address that the daemon can reach. Then restart it."
    )
    if own:
        return Fix(
            advice, as_user=("systemctl --user daemon-reload", "systemctl --user restart docker")
        )
    return Fix(f"{advice} {_RESTART_WARNING}", disruptive=("systemctl daemon-reload", _RESTART))


@CHECKS.add(
    "docker-proxy",
    "The daemon's proxy",
    ENGINE,
    why="The daemon pulls images itself, and does not see this shell's proxy.",
)
@_skip_without_engine
def daemon_proxy(context: CheckContext, engine: Engine) -> Judgement:
    if engine.proxy and is_loopback(engine.proxy) and not _has_host_network(engine):
        detail = f"It is {engine.proxy}, which a rootless daemon's own network does not reach"
        return warned(detail, _daemon_proxy_fix(engine))
    if engine.proxy:
        return passed(engine.proxy)
    if not engine.shell_proxies:
        return passed("None, as in this shell")
    if engine.traits.podman:
        return skipped("Podman takes the proxy of whatever started its service")
    name, address = next(iter(engine.shell_proxies.items()))
    detail = f"This shell has {name}={address}, and the daemon has no proxy"
    if engine.has_image and (context.plan.image or context.settings.container):
        return passed(f"{detail}, but there is nothing to pull")
    return warned(detail, _daemon_proxy_fix(engine))


@CHECKS.add(
    "docker-loopback-proxy",
    "Proxy for containers",
    ENGINE,
    why="In a container with its own network, 127.0.0.1 is the container, so downloads fail.",
)
@_skip_without_engine
def loopback_proxy(context: CheckContext, engine: Engine) -> Judgement:
    chosen = {k: v for k, v in context.settings.env.items() if k.lower().endswith("_proxy")}
    proxies = {
        name.lower(): value
        for layer in (engine.client_proxies, engine.shell_proxies, chosen)
        for name, value in layer.items()
        if name.lower() != "no_proxy"
    }
    local = sorted({address for address in proxies.values() if is_loopback(address)})
    if not local:
        return passed(some(sorted(set(proxies.values()))) or "None is set")
    listen = "have the proxy listen on the machine's own address, and name that."
    if engine.endpoint.remote:
        return warned(f"{some(local)} is not on the engine's machine", listen.capitalize())
    if not _has_host_network(engine):
        return warned(f"A rootless container cannot reach {some(local)}", listen.capitalize())
    if context.settings.network != "host":
        detail = f"A container on the {context.settings.network} network cannot reach {some(local)}"
        return warned(detail, f"Use `--network host`, or {listen}")
    return passed(f"{some(local)}, through the host's network")


def _registry(image: str) -> str | None:
    """None is Docker Hub."""
    first, slash, _ = image.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost")
    return first if named and first not in ("docker.io", "index.docker.io") else None


@CHECKS.add(
    "docker-mirrors",
    "Registry mirrors",
    ENGINE,
    why="Mirrors stand in for Docker Hub alone, which some networks block and which limits pulls.",
)
@_skip_without_engine
def mirrors(context: CheckContext, engine: Engine) -> Judgement:
    registry = _registry(context.plan.image or "")
    if not engine.mirrors:
        return passed(f"None; the image comes from {registry or 'Docker Hub'}")
    listed = some(engine.mirrors)
    if registry:
        return passed(f"{listed}; not used for {registry}")
    retired = [m for m in engine.mirrors if any(r in m for r in context.tables.retired_mirrors)]
    if retired and not (context.plan.image and engine.has_image):
        return warned(
            f"{some(retired)} is listed as closed to the public, and pulls would wait on it",
            Fix(
                "Take it out of `registry-mirrors` in daemon.json. A reload stops no container.",
                disruptive=("systemctl reload docker",),
            ),
        )
    return passed(listed)
