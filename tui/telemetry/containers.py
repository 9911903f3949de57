"""Which container a process is in, and what that container is called."""

import contextlib
import json
import os
import re
import threading
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tui.base import host
from tui.base.text import one_line
from tui.base.users import user_name
from tui.inside.linux.cgroups import memberships
from tui.telemetry.lookups import Lookups
from tui.telemetry.model import USER_LABEL, Container

POD_LOGS = Path("/var/log/pods")
_ASK_AGAIN_S = 600
_TIMEOUT_S = 10
_ENGINE_CALLS = threading.Semaphore(2)

_CGROUP = re.compile(
    r"""
      kubepods.*?[-/]pod(?P<kubernetes>[0-9a-f_-]{32,36})
    | /(?:lxc\.payload[./]|lxc/)(?P<lxc>[^/]+)
    | /libpod-(?P<podman>[0-9a-f]{64})
    | /docker[-/](?P<docker>[0-9a-f]{64})
    | /(?:nerdctl-|cri-containerd-)?(?P<containerd>[0-9a-f]{64})(?:\.scope)?(?:/|$)
    """,
    re.VERBOSE,
)
# A kubelet may be set to make no cgroup for a pod.
_POD_MOUNT = re.compile(r"/pods/([0-9a-f-]{32,36})/(?:etc-hosts|containers/)")
_USER_SLICE = re.compile(r"^/user\.slice/user-(\d+)\.slice/")


def parse_cgroups(cgroups: str) -> Container | None:
    """The container that a /proc/PID/cgroup file shows. If they are nested, the outermost."""
    for path in memberships(cgroups).values():
        if (found := _CGROUP.search(path)) and (engine := found.lastgroup):
            name = one_line(found[engine])
            rootless = _USER_SLICE.match(path)
            return Container(
                engine=engine,
                id=name.replace("_", "-") if engine == "kubernetes" else name,
                name=name if engine == "lxc" else None,
                owner=user_name(int(rootless[1])) if rootless else None,
            )
    return None


def container_of(pid: int, cgroups: str) -> Container | None:
    """Some engines name their cgroups alike, so the process's mounts tell them apart."""
    if not (container := parse_cgroups(cgroups)):
        return None
    signs = {
        "lxc": {"/incus/": "incus", "/lxd/": "lxd", "/dev/incus ": "incus", "/dev/lxd ": "lxd"},
        "containerd": {f"/containers/{container.id}/": "docker"},
    }.get(container.engine, {})
    with contextlib.suppress(OSError):
        mounts = Path(f"/proc/{pid}/mountinfo").read_text(errors="replace") if signs else ""
        if container.engine == "containerd" and (pod := _POD_MOUNT.search(mounts)):
            return replace(container, engine="kubernetes", id=pod[1])
        for sign, engine in signs.items():
            if sign in mounts:
                return replace(container, engine=engine)
    return container


def _pod_name(uid: str) -> str | None:
    """The kubelet keeps each pod's logs in a folder called NAMESPACE_NAME_UID."""
    with contextlib.suppress(OSError):
        for folder in os.listdir(POD_LOGS):
            if folder.endswith(f"_{uid}"):
                return one_line("/".join(folder.split("_")[:2]))
    return None


def _inspect(container: Container) -> Any:
    """What the container's engine says about it."""
    if container.engine == "podman":
        # Podman has no daemon, and so usually no socket for the SDK.
        answer = host.run(["podman", "container", "inspect", container.id], timeout_s=_TIMEOUT_S)
        return json.loads(answer.stdout)[0]
    # Imported here, on a background thread, since it takes over 100 ms.
    import docker

    with contextlib.closing(docker.from_env(timeout=_TIMEOUT_S)) as client:
        return client.api.inspect_container(container.id)


def _named(container: Container) -> Container:
    if container.engine == "kubernetes":
        return replace(container, name=_pod_name(container.id))
    if container.engine in ("docker", "podman"):
        # The name is optional, and each of the SDK's transports raises errors of its own.
        with _ENGINE_CALLS, contextlib.suppress(Exception):
            details = _inspect(container)
            user = one_line((details["Config"]["Labels"] or {}).get(USER_LABEL, ""))
            name = one_line(details["Name"].lstrip("/"))
            return replace(container, name=name, owner=container.owner or user or None)
    return container


class Names:
    """Containers' names, asked for in the background."""

    def __init__(self) -> None:
        self._lookups: Lookups[Container] = Lookups(_ASK_AGAIN_S)

    def of(self, container: Container) -> Container:
        """`container`, with its name once that has arrived."""
        if container.name:
            return container
        return self._lookups.get(container, lambda: _named(container)) or container

    def wait(self, patience_s: float) -> None:
        self._lookups.wait(patience_s)
