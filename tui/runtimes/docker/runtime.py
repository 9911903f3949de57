"""Builds in a Docker or Podman container."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tui.base.errors import StokerError
from tui.base.secrets import mask
from tui.config.settings import Mount
from tui.model.placement import LaunchProgress
from tui.runtimes import container, layout, ownership
from tui.runtimes.container import ContainerRuntime, Opened, Report
from tui.runtimes.docker import engine, images, streams
from tui.runtimes.docker.engine import Endpoint, Traits
from tui.runtimes.docker.specification import Specification
from tui.runtimes.execution import Execution

Description = dict[str, Any]

_GPU_ADVICE = "`stoker check` shows what the engine lacks. `--gpus none` builds without GPUs."


class DockerRuntime(ContainerRuntime):
    # What the launch made, for `equivalent`.
    _launched: Specification | None = None

    @cached_property
    def _endpoint(self) -> Endpoint:
        return engine.find_endpoint(self.settings)

    @cached_property
    def _api(self) -> Any:
        """The SDK's low-level client, whose published types have gaps."""
        return engine.open_client(self._endpoint).api

    def _explained(self, failure: str, advice: str = "") -> contextlib.AbstractContextManager[None]:
        return engine.explained(self._endpoint, failure, advice)

    @property
    def _shares_loopback(self) -> bool:
        return self.settings.network == "host" and not self._endpoint.remote

    def _proxies(self) -> dict[str, str]:
        return engine.configured_proxies(self._endpoint) | super()._proxies()

    def _describe(self) -> Description | None:
        from docker.errors import NotFound

        with self._explained(f"Cannot inspect {self.name}"), contextlib.suppress(NotFound):
            return dict(self._api.inspect_container(self.name))
        return None

    def _specify(self, gpus: str, traits: Traits) -> Specification:
        settings, source = self.settings, self.plan.source
        shared = (
            Mount(source, layout.source_target(source)),
            layout.cache_mount(),
            *self._git.mounts,
        )
        dockerfile, mode = settings.dockerfile, settings.docker.gpu_mode
        return Specification(
            image=images.built_name(dockerfile) if dockerfile else self._required_image(),
            mounts=(*(() if self._endpoint.remote else shared), *settings.mounts),
            gpus=gpus,
            gpu_mode=traits.gpu_mode if mode == "auto" or traits.podman else mode,
            network=settings.network,
            shm_size=settings.docker.shm_size,
            memory=settings.memory if traits.limits_memory else None,
            cpus=settings.cpus if traits.limits_cpus else None,
            traits=traits,
        )

    def _name_for(self, gpus: str) -> str:
        """From what was asked for, so that it is known without the engine."""
        return ownership.container_name(self.plan.source, self._specify(gpus, Traits()))

    def _labels(self) -> dict[str, str]:
        return {**ownership.labels(), ownership.SOURCE_LABEL: self.plan.source}

    def _open(self, report: Report) -> Opened:
        with self._explained("Cannot use Docker"):
            traits = engine.traits_of(self._api.info(), self._api.version())
        if self._is_ours:
            described = self._open_ours(traits, report)
            source = layout.source_target(self.plan.source)
        else:
            described = self._open_theirs()
            mounts = [
                Mount(mount["Source"], mount["Destination"], not mount["RW"])
                for mount in described["Mounts"]
                if mount.get("Source")
            ]
            source = self._own_source(
                mounts, f"Create it with `--volume {shlex.quote(self.plan.source)}:/src`"
            )
        self._wake(described, report)
        prepared = (described["Config"].get("Labels") or {}).get(ownership.PREPARED_LABEL, "")
        remote = self._endpoint.remote
        as_is = not traits.rootless and not remote
        return Opened(
            source=source,
            # Rootless, the user is root in our container, and may be themselves in their own.
            ids=(os.getuid(), os.getgid()) if as_is else (0, 0) if self._is_ours else None,
            groups=tuple(os.getgroups()) if as_is else (),
            image_digest=self._digest(described["Image"]),
            prepared=tuple(prepared.split()),
            remote=remote,
            needs_source=remote and self._is_ours,
        )

    def _open_theirs(self) -> Description:
        self._claim(self.name)
        if described := self._describe():
            return described
        raise StokerError(
            f"No such container: {self.name}",
            "`docker ps --all` lists them. Without `--container`, Stoker makes one.",
        )

    def _open_ours(self, traits: Traits, report: Report) -> Description:
        if self._placement:
            self._claim(self.name)
            described = self._describe()
            if described and not self._outgrows(described["HostConfig"]["Memory"]):
                return self._verified(described)
        gpus = container.resolve_gpus(self.plan.gpus, remote=self._endpoint.remote)
        wanted = self._launched = self._specify(gpus, traits)
        if not self._endpoint.remote:
            self._require_folders(wanted.mounts)
        if self.settings.memory and not wanted.memory:
            report(LaunchProgress("This engine cannot limit memory: only the governor keeps to it"))
        image_id = self._provide_image(wanted.image, report)
        alone = self._claim(self._name_for(wanted.gpus))
        with self._creating():
            return self._reuse_or_create(wanted, image_id, report, alone=alone)

    def _reuse_or_create(
        self, wanted: Specification, image_id: str, report: Report, *, alone: bool
    ) -> Description:
        if described := self._describe():
            self._verified(described)
            if not alone or self._is_current(described, image_id):
                report(LaunchProgress(f"Reusing {self.name}"))
                return described
            self._destroy()
            self._drop_superseded(described["Image"])
        report(LaunchProgress(f"Creating {self.name}"))
        try:
            return self._create_running(wanted, report)
        except StokerError as error:
            # An engine that is itself in a container may not raise limits.
            if "rlimit" not in error.cause.lower():
                raise
        report(LaunchProgress("This engine may not raise the limit on locked memory"))
        self._destroy()
        return self._create_running(dataclasses.replace(wanted, raises_memlock=False), report)

    def _create_running(self, wanted: Specification, report: Report) -> Description:
        self._launched = wanted
        self._create(wanted)
        if described := self._describe():
            self._wake(self._verified(described), report)
            return described | {"State": {"Running": True, "Paused": False}}
        raise StokerError(f"{self.name} was removed as it was created.", "Run `stoker retry`.")

    def _drop_superseded(self, image_id: str) -> None:
        """What an earlier version of the Dockerfile made, unless someone has named or uses it."""
        with contextlib.suppress(OSError):
            if self.settings.dockerfile and not self._api.inspect_image(image_id)["RepoTags"]:
                self._api.remove_image(image_id)

    def _is_current(self, described: Description, image_id: str) -> bool:
        """A tag can move, and a tree that was cloned anew is not the folder that is mounted."""
        if described["Image"].removeprefix("sha256:") != image_id.removeprefix("sha256:"):
            return False
        return self._endpoint.remote or not described["State"]["Running"] or self._mounts_hold()

    def _verified(self, described: Description) -> Description:
        if not ownership.is_ours(described["Config"].get("Labels")):
            raise StokerError(
                f"A container named {self.name} exists, and Stoker did not make it for you.",
                "Rename it with `docker rename`.",
            )
        return described

    def _provide_image(self, image: str, report: Report) -> str:
        from docker.errors import NotFound

        if dockerfile := self.settings.dockerfile:
            with self._explained(f"Cannot build {dockerfile}"):
                images.build(self._api, dockerfile, self.settings.network, self._proxies(), report)
        with self._explained(f"Cannot pull {image}", images.PULL_ADVICE):
            with contextlib.suppress(NotFound):
                return str(self._api.inspect_image(image)["Id"])
            images.pull(self._api, image, report)
            return str(self._api.inspect_image(image)["Id"])

    def _digest(self, image_id: str) -> str:
        with contextlib.suppress(OSError):
            return str((self._api.inspect_image(image_id).get("RepoDigests") or [image_id])[0])
        return image_id

    def _create(self, wanted: Specification) -> None:
        self._made_container = True
        with self._explained("Cannot create the container", self._start_advice):
            if wanted.traits.podman:
                request = wanted.for_podman(self.name, self._labels())
                self._post("/v3.0.0/libpod/containers/create", json=request)
            else:
                request = wanted.for_docker(self._labels())
                self._api.create_container_from_config(request, self.name)

    def _post(self, path: str, **options: Any) -> None:
        from docker.errors import create_api_error_from_http_exception
        from requests import HTTPError

        try:
            self._api.post(self._api.base_url + path, **options).raise_for_status()
        except HTTPError as error:
            create_api_error_from_http_exception(error)

    @property
    def _start_advice(self) -> str:
        return _GPU_ADVICE if self.plan.gpus != "none" else "Correct the setting that it names."

    def _wake(self, described: Description, report: Report) -> None:
        state = described["State"]
        if state["Running"] and not state["Paused"]:
            return
        report(LaunchProgress(f"Starting {self.name}"))
        with self._explained(f"Cannot start {self.name}", self._start_advice):
            (self._api.unpause if state["Paused"] else self._api.start)(self.name)

    def _start(self, argv: Sequence[str]) -> Execution:
        with self._explained(f"Cannot run a command in {self.name}", "Run `stoker retry`."):
            return streams.DockerExecution(self._api, self.name, argv)

    def _interact(self, argv: Sequence[str]) -> int:
        with self._explained(f"Cannot open a shell in {self.name}"):
            return streams.interact(self._api, self.name, argv)

    def _destroy(self) -> None:
        described = self._describe()
        if described and ownership.is_ours(described["Config"].get("Labels")):
            with self._explained(f"Cannot remove {self.name}"):
                self._api.remove_container(described["Id"], v=True, force=True)

    def snapshot(self, image: str, prepared: Sequence[str]) -> None:
        from docker.utils import parse_repository_tag

        repository, tag = parse_repository_tag(image)
        with self._explained(f"Cannot save {self.name} as {image}", "Names look like team/dev:v1."):
            described = self._api.inspect_container(self.name)
            base = self._api.inspect_image(described["Image"])["Config"]
            changes = images.snapshot_changes(base, prepared, restore=self._is_ours)
            query = {"container": self.name, "repo": repository, "tag": tag or "latest"}
            # The SDK's own call would give up on a large container after its timeout.
            self._post("/commit", params={**query, "pause": "false", "changes": changes}, json={})

    def state(self) -> str:
        try:
            described = self._describe() if self.name else None
        except StokerError:
            return "engine unreachable"
        if described is None:
            return "gone"
        status = str(described["State"]["Status"])
        return f"exited ({described['State']['ExitCode']})" if status == "exited" else status

    def _expected_traits(self) -> Traits:
        if self._launched:
            return self._launched.traits
        podman = "podman" in Path(self._endpoint.address).name
        return Traits(
            podman=podman,
            rootless=self._endpoint.address.startswith("unix:///run/user/"),
            gpu_mode="cdi" if podman else "gpus",
        )

    def _command_line_client(self) -> list[str]:
        if self._expected_traits().podman:
            return ["podman"]
        context = self.settings.docker.context
        return ["docker", "--context", context] if context else ["docker"]

    def _expected_name(self) -> str:
        return self.name or self._name_for(self.plan.gpus)

    def equivalent(self) -> str:
        client = self._command_line_client()
        if not self._is_ours:
            return shlex.join([*client, "exec", "--interactive", "--tty", self.name, "sh"])
        wanted = self._launched or self._specify(self.plan.gpus, self._expected_traits())
        command = wanted.as_command(client, self._expected_name(), self._labels())
        if dockerfile := self.settings.dockerfile:
            build = ["build", "--file", dockerfile, "--tag", wanted.image]
            command = f"{shlex.join([*client, *build, str(Path(dockerfile).parent)])}\n{command}"
        return mask(command)

    def equivalent_exec(self, *, as_root: bool) -> str:
        is_root = as_root or self._expected_traits().rootless
        user = "0:0" if is_root else f"{os.getuid()}:{os.getgid()}"
        options = ["--interactive", "--user", user]
        return shlex.join([*self._command_line_client(), "exec", *options, self._expected_name()])
