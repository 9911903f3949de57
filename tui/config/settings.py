"""What the user asked for. Field names are the keys of `config.toml`; None leaves it to Stoker."""

from typing import Literal

from msgspec import Struct

RuntimeName = Literal["local", "docker", "lxd", "kubernetes"]
Device = Literal["gpu", "cpu"]


class Mount(Struct, frozen=True):
    source: str
    target: str
    readonly: bool = False


class DockerSettings(Struct, frozen=True, kw_only=True):
    context: str | None = None
    gpu_mode: Literal["auto", "gpus", "cdi", "runtime"] = "auto"
    shm_size: int = 8 << 30


class LxdSettings(Struct, frozen=True, kw_only=True):
    client: Literal["lxc", "incus"] | None = None
    profile: str | None = None
    cuda_folder: str | None = None


class KubernetesSettings(Struct, frozen=True, kw_only=True):
    context: str | None = None
    namespace: str | None = None
    source_claim: str | None = None
    git_url: str | None = None
    git_ref: str | None = None
    claim_path: str | None = None
    pull_secret: str | None = None
    node_selector: dict[str, str] = {}
    schedule_wait_s: float = 120


class SmokeSettings(Struct, frozen=True, kw_only=True):
    device: Device | None = None
    ranks: int | None = None
    nodes: int = 1
    python: str | None = None
    wheel: str | None = None
    package: str | None = None
    deadline_s: float = 180
    gpu_wait_s: float = 600


class NotifySettings(Struct, frozen=True, kw_only=True):
    bell: bool = True
    command: str | None = None
    webhook: str | None = None


class ConsoleSettings(Struct, frozen=True, kw_only=True):
    theme: Literal["auto", "dark", "light", "ansi"] = "auto"
    ascii: bool | None = None
    interval_s: float = 2


class Settings(Struct, frozen=True, kw_only=True):
    """Paths are absolute and sizes are bytes."""

    source: str
    recipe: str | None = None
    runtime: RuntimeName | None = None
    image: str | None = None
    dockerfile: str | None = None
    container: str | None = None
    # "all", "none", "free", or indices or UUIDs joined by commas.
    gpus: str | None = None
    jobs: int | None = None
    memory: int | None = None
    cpus: int | None = None
    governor: bool = True
    network: str = "host"
    pip_index: str | None = None
    # Each is `FROM=TO`.
    git_mirrors: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    skip_checks: tuple[str, ...] = ()
    options: dict[str, str] = {}
    env: dict[str, str] = {}
    docker: DockerSettings = DockerSettings()
    lxd: LxdSettings = LxdSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    smoke: SmokeSettings = SmokeSettings()
    notify: NotifySettings = NotifySettings()
    console: ConsoleSettings = ConsoleSettings()
    # The files that these came from. Not a key.
    config_files: tuple[str, ...] = ()
    # What Stoker fetched `source` from, with the version or commit and no credentials. None for a
    # folder of the user's. Not a key.
    origin: str | None = None
