"""The registry of runtimes. Each has a line here, and a package of its name in `tui/runtimes/`."""

from typing import NamedTuple


class RuntimeTraits(NamedTuple):
    """What Stoker needs to know about a runtime without loading its code."""

    # Which it uses, of the settings that only some runtimes do. Its own table always counts.
    settings: tuple[str, ...] = ()
    # Whether its steps always run on another machine.
    always_remote: bool = False


_CONTAINER = ("image", "container", "cpus", "mounts")

RUNTIMES = {
    "local": RuntimeTraits(),
    "docker": RuntimeTraits((*_CONTAINER, "network", "dockerfile")),
    "lxd": RuntimeTraits((*_CONTAINER, "network")),
    "kubernetes": RuntimeTraits((*_CONTAINER, "docker.shm_size"), always_remote=True),
}


def uses_setting(runtime: str, key: str) -> bool:
    """Whether a key of config.toml, such as `lxd.profile`, has any effect in that runtime."""
    if key in RUNTIMES[runtime].settings:
        return True
    table = key.partition(".")[0]
    if table in RUNTIMES:
        return table == runtime
    return not any(key in traits.settings for traits in RUNTIMES.values())
