"""Builds in an LXD or Incus container."""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from functools import cached_property

from tui.base import host
from tui.base.errors import StokerError, UsageError
from tui.base.secrets import mask
from tui.config.settings import Mount
from tui.model.placement import LaunchProgress, Placement
from tui.runtimes import container, layout, ownership
from tui.runtimes.container import ContainerRuntime, Opened, Report
from tui.runtimes.execution import ClientExecution, Execution
from tui.runtimes.lxd import specification
from tui.runtimes.lxd.client import LABEL_PREFIX, Client, Object, labels_of
from tui.runtimes.lxd.specification import Traits
from tui.runtimes.yaml import as_yaml
from tui.telemetry.gpus import read_gpus

_ADDRESS_WAIT_S = 30
_NOBODY = 65534


def traits_of(server: Object, *, remote: bool) -> Traits:
    """From the answer to `lxc query /1.0`."""
    features = server["environment"].get("kernel_features") or {}
    shifts = "true" in (features.get("idmapped_mounts"), features.get("shiftfs"))
    # The snap brings the hook with it.
    has_hook = remote or shutil.which("nvidia-container-cli") or os.path.isdir("/snap/lxd")
    return Traits(
        ownership="shift" if shifts else "idmap",
        driver="cdi"
        if "gpu_cdi" in server["api_extensions"]
        else "runtime"
        if has_hook
        else "image",
        remote=remote,
    )


class LxdRuntime(ContainerRuntime):
    # What the launch made, for `equivalent`.
    _launched: Object | None = None

    @cached_property
    def _client(self) -> Client:
        return Client.of(self.settings)

    def _mounts(self, traits: Traits) -> tuple[Mount, ...]:
        source = self.plan.source
        shared = (
            Mount(source, layout.source_target(source)),
            layout.cache_mount(),
            *self._git.mounts,
        )
        return (*(() if traits.remote else shared), *self.settings.mounts)

    def _specify(self, gpus: str, traits: Traits) -> Object:
        if self.settings.dockerfile:
            raise UsageError(
                "LXD cannot build a Dockerfile.", "Use `--runtime docker`, or give `--image`."
            )
        devices = {}
        if gpus != "none":
            chosen = (
                None if gpus == "all" else specification.chosen_gpus(gpus, [*read_gpus().devices])
            )
            devices = specification.gpu_devices(chosen, traits)
        labels = {**ownership.labels(), ownership.SOURCE_LABEL: self.plan.source}
        return specification.instance(self.settings, self._mounts(traits), devices, labels, traits)

    def _name_for(self, gpus: str) -> str:
        asked = (self._required_image(), self.settings.lxd, gpus, self._specify("none", Traits()))
        return ownership.container_name(self.plan.source, asked)

    def _init_arguments(self, name: str) -> list[str]:
        profile = self.settings.lxd.profile
        profiles = ["--profile=default", f"--profile={profile}"] if profile else []
        return ["init", *dict.fromkeys(profiles), "--", self._required_image(), name]

    def _open(self, report: Report) -> Opened:
        traits = traits_of(self._client.server(), remote=self._client.is_remote())
        if self._is_ours:
            instance = self._open_ours(traits, report)
            source = layout.source_target(self.plan.source)
        else:
            self._claim(self.name)
            instance = self._client.existing(self.name)
            source = self._own_source(
                _disks(instance),
                f"Add it with `{self._client.program} config device add {self.name} source disk "
                f"source={shlex.quote(self.plan.source)} path=/src shift=true`, "
                "run Stoker inside the container",
            )
        self._wake(instance, report)
        as_is = self._is_ours and not traits.remote
        return Opened(
            source=source,
            ids=(os.getuid(), os.getgid()) if as_is else None,
            groups=tuple(os.getgroups()) if as_is else (),
            image_digest=instance["config"].get("volatile.base_image"),
            prepared=tuple(instance["config"].get(f"image.{ownership.PREPARED_LABEL}", "").split()),
            remote=traits.remote,
            needs_source=traits.remote and self._is_ours,
        )

    def _prepare(self, opened: Opened, report: Report) -> Placement:
        placement = super()._prepare(opened, report)
        if placement.uid == _NOBODY != os.getuid() and self.plan.builds:
            self._operate("discard", python=placement.python, path=placement.work)
            raise StokerError(
                f"In {self.name}, {opened.source} belongs to nobody, so nothing can build there.",
                "Set `shift=true` on its disk device, or map your ids with `raw.idmap`.",
            )
        return placement

    def _open_ours(self, traits: Traits, report: Report) -> Object:
        if self._placement:
            self._claim(self.name)
            instance = self._client.instance(self.name)
            if instance and not self._outgrows(specification.memory_limit(instance)):
                return self._verified(instance)
        if traits.remote and self.plan.gpus not in ("all", "none"):
            raise UsageError(
                "Stoker cannot choose among the GPUs of an LXD on another machine.",
                "Give `--gpus all`, or run Stoker on that machine.",
            )
        gpus = container.resolve_gpus(self.plan.gpus)
        self._launched = self._specify(gpus, traits)
        if not traits.remote:
            self._require_folders(_disks({"expanded_devices": self._launched["devices"]}))
        alone = self._claim(self._name_for(gpus))
        with self._creating():
            if instance := self._client.instance(self.name):
                self._verified(instance)
                is_running = instance["status"] == "Running"
                if not alone or traits.remote or not is_running or self._mounts_hold():
                    report(LaunchProgress(f"Reusing {self.name}"))
                    return instance
                self._destroy()
            try:
                return self._create_running(report)
            except StokerError as error:
                # NFS, and ZFS before 2.2, cannot shift ids.
                if traits.ownership != "shift" or not re.search("idmapp|shift", error.cause):
                    raise
            self._destroy()
            self._launched = self._specify(gpus, dataclasses.replace(traits, ownership="idmap"))
            return self._create_running(report)

    def _create_running(self, report: Report) -> Object:
        image = self._required_image()
        self._made_container = True
        self._client.call_patiently(
            f"Cannot create a container from {image}",
            self._init_arguments(self.name),
            stdin=json.dumps(self._launched, ensure_ascii=False).encode(errors="replace"),
            waiting=lambda: report(LaunchProgress(f"Creating {self.name} from {image}")),
        )
        instance = self._client.existing(self.name)
        self._wake(instance, report)
        return instance | {"status": "Running"}

    def _verified(self, instance: Object) -> Object:
        if not ownership.is_ours(labels_of(instance)):
            raise StokerError(
                f"An instance named {self.name} exists, and Stoker did not make it for you.",
                f"Rename it with `{self._client.program} rename`.",
            )
        return instance

    def _wake(self, instance: Object, report: Report) -> None:
        if instance["status"] == "Running":
            return
        report(LaunchProgress(f"Starting {self.name}"))
        self._client.start(self.name)
        # Setup's first download would otherwise race with DHCP.
        has_network = any(d["type"] == "nic" for d in instance["expanded_devices"].values())
        deadline = time.monotonic() + _ADDRESS_WAIT_S
        while has_network and time.monotonic() < deadline and not self._has_address():
            report(LaunchProgress(f"Waiting for {self.name} to get an address"))
            time.sleep(0.5)

    def _has_address(self) -> bool:
        state = (self._client.instance(self.name) or {}).get("state") or {}
        return any(
            address["family"] == "inet" and address["scope"] == "global"
            for interface in (state.get("network") or {}).values()
            for address in interface["addresses"]
        )

    def _exec(self, name: str, argv: Sequence[str], mode: str = "non-interactive") -> list[str]:
        return [self._client.program, "exec", f"--mode={mode}", "--cwd=/", name, "--", *argv]

    def _start(self, argv: Sequence[str]) -> Execution:
        return ClientExecution(self._exec(self.name, argv))

    def _interact(self, argv: Sequence[str]) -> int:
        command = self._exec(self.name, argv, "auto")
        return host.spawn(command, stdin=None, stdout=None, stderr=None).wait()

    def _destroy(self) -> None:
        instance = self._client.instance(self.name)
        if instance and ownership.is_ours(labels_of(instance)):
            self._client.delete(self.name)

    def snapshot(self, image: str, prepared: Sequence[str]) -> None:
        """By way of a copy, since publishing stops an instance and keeps all its files."""
        client, failure = self._client, f"Cannot save {self.name} as {image}"
        if any(alias["name"] == image for alias in client.items("image", "alias", "list")):
            raise UsageError(f"An image named {image} exists.", "Choose another name.")
        copy = ownership.container_name(self.plan.source, os.urandom(8))
        settings = [f"--config={LABEL_PREFIX}{k}={v}" for k, v in ownership.labels().items()]
        lease = ownership.Lease(copy)
        try:
            lease.share()
            client.call(failure, "copy", "--instance-only", *settings, self.name, copy, slow=True)
            # A copy of the user's own would start their services a second time.
            if self._is_ours:
                self._remove_runs_from(copy, failure)
            properties = [f"{ownership.PREPARED_LABEL}={' '.join(prepared)}"] if prepared else []
            client.call(failure, "publish", copy, f"--alias={image}", *properties, slow=True)
        finally:
            with contextlib.suppress(StokerError):
                client.delete(copy)
            lease.release()

    def _remove_runs_from(self, copy: str, failure: str) -> None:
        client = self._client
        # They lie beside the mounted cache, which must not go with them.
        for name, device in client.existing(copy)["devices"].items():
            if device["type"] == "disk" and device["path"].startswith(f"{layout.BASE}/"):
                client.call(failure, "config", "device", "remove", copy, name)
        client.start(copy)
        host.run(self._exec(copy, ["rm", "-rf", layout.BASE]), timeout_s=None).require(failure)
        client.call(failure, "stop", "--force", copy)

    def state(self) -> str:
        try:
            instance = self._client.instance(self.name)
        except StokerError:
            return "daemon unreachable"
        return str(instance["status"]).lower() if instance else "gone"

    def equivalent(self) -> str:
        program = self._client.program
        if not self._is_ours:
            return shlex.join([program, "exec", self.name, "--", "sh"])
        gpus = self.plan.gpus
        wanted = self._launched
        if wanted is None:
            try:
                wanted = self._specify(container.resolve_gpus(gpus), Traits())
            except StokerError:
                wanted = self._specify("all", Traits())
        name = self.name or self._name_for(gpus)
        create = shlex.join([program, *self._init_arguments(name)])
        return mask(f"{create} <<'EOF'\n{as_yaml(wanted)}\nEOF\n{program} start {name}")

    def equivalent_exec(self, *, as_root: bool) -> str:
        user = [] if as_root else [f"--user={os.getuid()}", f"--group={os.getgid()}"]
        name = self.name or self._name_for(self.plan.gpus)
        return shlex.join([self._client.program, "exec", *user, name, "--"])


def _disks(instance: Object) -> list[Mount]:
    return [
        Mount(device["source"], device["path"], device.get("readonly") == "true")
        for device in instance["expanded_devices"].values()
        if device["type"] == "disk" and device.get("source", "").startswith("/")
    ]
