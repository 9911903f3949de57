"""Which container a process is in, and what that container is called."""

import contextlib
import json
import os
import re
import threading
from pathlib import Path

from msgspec.structs import replace

from tui.base import host
from tui.base.text import one_line
from tui.base.users import user_name
from tui.telemetry.lookups import Lookups
from tui.telemetry.model import Container

POD_LOGS = Path("/var/log/pods")
OWNER_LABEL = "stoker.user"
_ASK_AGAIN_S = 600
_ENGINE_TURNS = threading.Semaphore(2)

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
    """From the text of /proc/PID/cgroup. Of nested containers, the outermost."""
    for line in cgroups.splitlines():
        path = line.split(":", 2)[-1]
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
    """Some engines make cgroups alike, but mount files from folders with their own names."""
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


def _named(container: Container) -> Container:
    if container.engine == "kubernetes":
        return replace(container, name=_pod_name(container.id))
    if container.engine not in ("docker", "podman"):
        return container
    with _ENGINE_TURNS:
        answer = host.run([container.engine, "container", "inspect", container.id], timeout_s=10)
    try:
        details = json.loads(answer.stdout)[0]
        owner = (details["Config"]["Labels"] or {}).get(OWNER_LABEL)
        return replace(
            container,
            name=one_line(details["Name"].lstrip("/")),
            owner=container.owner or (owner and one_line(owner)),
        )
    except (ValueError, LookupError, TypeError):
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
