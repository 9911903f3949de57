"""A container's life under any engine: made or reused, prepared, shared and removed."""

import contextlib
import dataclasses
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tui.base import paths
from tui.base.errors import StokerError, UsageError
from tui.config.settings import Mount, Settings
from tui.model.placement import LaunchProgress, Layer, Placement
from tui.model.plan import Plan
from tui.runtimes import bundle, environment, interpreter, layout, ownership
from tui.runtimes.exec_runtime import ExecRuntime
from tui.runtimes.execution import communicate

Report = Callable[[LaunchProgress], None]

# A first process that reaps orphans and needs only a shell.
IDLE = ("/bin/sh", "-c", 'trap "exit 0" TERM INT; while :; do sleep 86400 & wait; done')


@dataclasses.dataclass(frozen=True, kw_only=True)
class Opened:
    """A running container, as its engine describes it."""

    source: str
    # None is whoever owns the source in there.
    ids: tuple[int, int] | None = None
    groups: tuple[int, ...] = ()
    image_digest: str | None = None
    prepared: tuple[str, ...] = ()
    remote: bool = False
    # Whether the source has to be brought in, since nothing mounts it.
    needs_source: bool = False
    context: str | None = None
    namespace: str | None = None


def resolve_gpus(gpus: str, *, remote: bool = False) -> str:
    """Turn `free` into a list."""
    if gpus != "free":
        return gpus
    if remote:
        raise UsageError(
            "Stoker cannot tell which of another machine's GPUs are free.",
            "Give `--gpus all`, or run Stoker on that machine.",
        )
    from tui.telemetry.gpus import free_gpus

    if chosen := ",".join(str(gpu.index) for gpu in free_gpus()):
        return chosen
    raise StokerError(
        "No GPU is free.", "See who uses them with `stoker top`, or build with `--gpus none`."
    )


class ContainerRuntime(ExecRuntime):
    def __init__(
        self, settings: Settings, plan: Plan, run_id: str, placement: Placement | None = None
    ) -> None:
        super().__init__(settings, plan, run_id, placement)
        self.name = (placement.container if placement else settings.container) or ""
        self._made_container = False
        self._lease: ownership.Lease | None = None

    @abstractmethod
    def _open(self, report: Report) -> Opened:
        """Have a container running. Call `_claim` first, and set `_made_container` to make one."""

    @abstractmethod
    def _destroy(self) -> None:
        """Remove the container if it exists and has our label."""

    @property
    def _is_ours(self) -> bool:
        return self.settings.container is None

    def _claim(self, name: str) -> bool:
        """Keep the container from being removed. Returns whether no other run is using it."""
        self._release()
        self.name, self._lease = name, ownership.Lease(name)
        alone = self._lease.take_alone()
        self._lease.share()
        return alone

    @contextlib.contextmanager
    def _creating(self) -> Iterator[None]:
        """Of two runs that start together, one makes the container and the other finds it."""
        with ownership.Lease(f"creating {self.name}") as turn:
            turn.take_turn()
            yield

    def _release(self) -> None:
        if self._lease:
            self._lease.release()
            self._lease = None

    def _outgrows(self, limit_bytes: int) -> bool:
        """A retry with more memory needs a new container, since limits are never changed."""
        return 0 < limit_bytes < (self.settings.memory or 0)

    def _required_image(self) -> str:
        if image := self.plan.image or self.settings.image:
            return image
        raise UsageError(
            f"The {self.plan.runtime} runtime needs an image, and the recipe names none.",
            "Give `--image NAME`, or `--container NAME` for a container of your own.",
        )

    def _require_folders(self, mounts: Iterable[Mount]) -> None:
        paths.private_folder(Path(layout.cache_mount().source))
        for mount in mounts:
            if not os.path.exists(mount.source):
                raise UsageError(
                    f"Cannot mount {mount.source}: it does not exist.",
                    "Correct the path, or create it first.",
                )

    def _mounts_hold(self) -> bool:
        """False where the source or the cache was deleted and made anew under a live mount."""
        for mount in (
            Mount(self.plan.source, layout.source_target(self.plan.source)),
            layout.cache_mount(),
        ):
            with contextlib.suppress(StokerError):
                seen = communicate(self._start(["ls", "-di", f"{mount.target}/."]), timeout_s=30)
                if seen.ok and seen.stdout.split()[0] != str(os.stat(mount.source).st_ino):
                    return False
        return True

    def _own_source(self, mounts: Iterable[Mount], how_to_mount: str) -> str:
        """Where the user's own container sees the source."""
        seen = layout.through_mounts(self.plan.source, mounts)
        if seen is None and not self.plan.builds:
            return "/"
        if seen is None or (seen.readonly and self.plan.builds):
            problem = "has a read-only mount of" if seen else "does not mount"
            raise StokerError(
                f"The container {self.name} {problem} {self.plan.source}.",
                f"{how_to_mount}, or leave out `--container` so that Stoker makes one.",
            )
        return seen.target

    def launch(self, report: Report) -> Placement:
        earlier, self._made_container = self._placement, False
        try:
            opened = self._open(report)
            self._placement = self._prepare(opened, report)
            if opened.needs_source:
                self._bring_source(report)
        except BaseException:
            with contextlib.suppress(StokerError):
                if self._made_container:
                    self.remove()
                elif self._placement and not earlier:
                    self._operate("discard", path=layout.work_folder(self.run_id))
            self._placement = earlier
            self._release()
            raise
        return self._placement

    def _prepare(self, opened: Opened, report: Report) -> Placement:
        python = interpreter.provide(
            self._start,
            f"{layout.BASE}/python",
            self._proxies(),
            lambda message: report(LaunchProgress(message)),
        )
        report(LaunchProgress(f"Preparing {self.name}"))
        work, home = layout.work_folder(self.run_id), layout.home_folder()
        trust = environment.git_configuration(self.plan.source, opened.source)
        files = {f"{home}/.gitconfig": trust, **self._git.files}
        if certificates := environment.pip_certificates():
            files[f"{home}/pip-certificates.pem"] = certificates
        prepared = self._operate(
            "prepare",
            python=python,
            source=opened.source,
            work=work,
            cache=layout.cache_target(),
            home=home,
            ids=opened.ids,
            name=ownership.user_name(),
            may_configure=self._is_ours,
            make_source=opened.needs_source,
            files={path: os.fsdecode(content) for path, content in files.items()},
        )
        uid, gid = bundle.result(prepared, f"Cannot prepare {self.name}") or (None, None)
        return Placement(
            source=opened.source,
            work=work,
            cache=layout.cache_target(),
            python=python,
            uid=uid,
            gid=gid,
            groups=opened.groups,
            container=self.name,
            image_digest=opened.image_digest,
            remote=opened.remote,
            context=opened.context,
            namespace=opened.namespace,
            prepared=opened.prepared,
        )

    def _bring_source(self, report: Report) -> None:
        """Times are kept and newer files stay, so a retry brings edits and loses no work."""
        message = f"Copying {self.plan.source} into {self.name}"

        def sent(size_bytes: int) -> None:
            report(LaunchProgress(message, (Layer("source", "Copying", size_bytes),)))

        sent(0)
        self._copy(Path(self.plan.source), self.placement.source, keep_newer=True, sent=sent)

    def shell(self) -> int:
        if (state := self.state()) != "running":
            raise StokerError(
                f"{self.name} is not running: it is {state}.",
                "`stoker retry` or a new build starts it again.",
            )
        self._claim(self.name)
        return super().shell()

    def snapshot(self, image: str, prepared: Sequence[str]) -> None:
        """Save the container as `image`, which holds the setup steps with these keys."""
        raise UsageError(
            f"The {self.plan.runtime} runtime cannot save images.",
            "Prepare the image with `--runtime docker`, save that, and push it.",
        )

    def remove(self) -> None:
        """A container that another run is using stays, less this run's folder."""
        if not self.name:
            return
        self._lease = self._lease or ownership.Lease(self.name)
        try:
            if self._is_ours and self._lease.take_alone():
                self._destroy()
            elif self._placement and self.state() == "running":
                self._operate("discard", path=layout.work_folder(self.run_id))
        finally:
            self._release()

    def finish(self, succeeded: bool) -> None:
        self._release()
