"""What Stoker made for this user in an engine, and no live run is using."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tui.base.errors import StokerError
from tui.config.settings import RuntimeName, Settings
from tui.runtimes import ownership


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    detail: str
    remove: Callable[[], object]


def find(runtime: RuntimeName, settings: Settings) -> list[Leftover]:
    """Raises `StokerError` when the engine cannot be asked."""
    search = {"docker": _in_docker, "lxd": _in_lxd, "kubernetes": _in_kubernetes}[runtime]
    return [
        Leftover(found.kind, found.name, found.detail, partial(_remove_unless_used, found))
        for found in search(settings)
        if not _is_used(found.name)
    ]


def _is_used(name: str) -> bool:
    with ownership.Lease(name) as lease:
        return not lease.take_alone()


def _remove_unless_used(found: Leftover) -> None:
    with ownership.Lease(found.name) as lease:
        if not lease.take_alone():
            raise StokerError(f"{found.name} stays: a run has just begun to use it.")
        found.remove()


def _selector() -> str:
    return f"{ownership.OWNER_LABEL}={ownership.owner()}"


def _in_docker(settings: Settings) -> Iterator[Leftover]:
    from tui.runtimes.docker import engine, images

    endpoint = engine.find_endpoint(settings)
    api = engine.open_client(endpoint).api

    def remove_container(name: str) -> None:
        with engine.explained(endpoint, f"Cannot remove {name}"):
            api.remove_container(name, v=True, force=True)

    def remove_image(name: str) -> None:
        with engine.explained(endpoint, f"Cannot remove {name}"):
            api.remove_image(name)

    with engine.explained(endpoint, "Cannot list containers"):
        containers = api.containers(all=True)
        built = api.images(filters={"label": _selector()})
    kept_images = set()
    for container in containers:
        name = container["Names"][0].lstrip("/")
        # Labels are inherited, so the user's own container from a built image has ours too.
        source = (container["Labels"] or {}).get(ownership.SOURCE_LABEL)
        if ownership.is_ours(container["Labels"]) and source and not _is_used(name):
            yield Leftover("container", name, source, partial(remove_container, name))
        else:
            kept_images.add(container["ImageID"].removeprefix("sha256:"))
    for image in built:
        if image["Id"].removeprefix("sha256:") not in kept_images:
            for tag in filter(images.is_built_name, image["RepoTags"] or ()):
                yield Leftover("image", tag, "built from a Dockerfile", partial(remove_image, tag))


def _in_lxd(settings: Settings) -> Iterator[Leftover]:
    from tui.runtimes.lxd.client import Client, labels_of

    client = Client.of(settings)
    for instance in client.items("list"):
        labels, name = labels_of(instance), instance["name"]
        # `lxc copy` keeps the labels, and the copy is the user's.
        if ownership.is_ours(labels) and ownership.is_container_name(name):
            detail = labels.get(ownership.SOURCE_LABEL, "")
            yield Leftover("container", name, detail, partial(client.delete, name))


def _in_kubernetes(settings: Settings) -> Iterator[Leftover]:
    from tui.runtimes.kubernetes.kubectl import Kubectl

    kubectl = Kubectl.of(settings).pinned()
    for kind in ("pod", "job", "service", "configmap"):
        try:
            found = kubectl.items(kind, f"--selector={_selector()}")
        except StokerError:
            # Someone who may not list jobs has made none.
            if kind == "pod":
                raise
            continue
        for metadata in (item["metadata"] for item in found):
            if not metadata.get("ownerReferences") and not metadata.get("deletionTimestamp"):
                detail = f"in {kubectl.namespace}" + ", with its build tree" * (kind == "pod")
                name = metadata["name"]
                yield Leftover(kind, name, detail, partial(kubectl.delete, kind, name))
