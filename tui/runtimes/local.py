"""Steps run on this machine, as this user."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tui.base import host, paths
from tui.base.errors import StokerError
from tui.base.host import Completed
from tui.model.placement import LaunchProgress, Placement
from tui.runtimes import git_settings
from tui.runtimes.base import Runtime
from tui.runtimes.execution import Channel


class ProcessChannel:
    """The streams of a host command. A socket, unlike a pipe, can wake its own reader."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = host.spawn(
                argv, env=env, stdin=theirs, stdout=theirs, stderr=None, start_new_session=True
            )

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def read(self) -> bytes:
        try:
            return self._socket.recv(1 << 18)
        except OSError:
            return b""

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class LocalRuntime(Runtime):
    def launch(self, report: Callable[[LaunchProgress], None]) -> Placement:
        settings = self.settings
        for_containers = {
            "mounts": settings.mounts,
            "cpus": settings.cpus,
            "network": settings.network != "host",
        }
        if unused := ", ".join(name for name, given in for_containers.items() if given):
            report(LaunchProgress(message=f"With no container, these have no effect: {unused}"))
        self._placement = Placement(
            source=self.plan.source,
            work=str(paths.private_folder(paths.run_path(self.run_id) / "work")),
            cache=str(paths.private_folder(paths.cache_home() / "local")),
            python=sys.executable,
        )
        return self._placement

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float | None = 30,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        as_root: bool = False,
    ) -> Completed:
        return host.run(argv, timeout_s=timeout_s, stdin=stdin, env=env, cwd="/")

    def connect(self, argv: Sequence[str]) -> Channel:
        return ProcessChannel(argv)

    def copy_in(self, source: Path, target: str) -> None:
        _copy(source, Path(target))

    def copy_out(self, source: str, target: Path) -> None:
        _copy(Path(source), target)

    def environment(self) -> dict[str, str]:
        variables = git_settings.host_variables(self.settings)
        if self.settings.pip_index:
            variables["PIP_INDEX_URL"] = self.settings.pip_index
        # Nothing hides GPUs from a plain command unless the user chose some.
        if self.settings.gpus == "none":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        elif self.settings.gpus not in (None, "all"):
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            variables["CUDA_VISIBLE_DEVICES"] = self._chosen_gpus()
        return variables

    def _chosen_gpus(self) -> str:
        if self.settings.gpus != "free":
            return self.settings.gpus or ""
        from tui.telemetry.gpus import free_gpus

        return ",".join(str(gpu.index) for gpu in free_gpus())

    def state(self) -> str:
        return "this machine"

    def shell(self) -> int:
        place = self.placement
        variables = {**self.environment(), **self.settings.env, **place.variables()}
        path = variables.get("PATH") or os.environ.get("PATH", os.defpath)
        if not os.path.isdir(place.source):
            raise StokerError(f"The run's source folder {place.source} is gone.")
        return host.spawn(
            [os.environ.get("SHELL") or "/bin/sh"],
            env={**variables, "PATH": f"{place.venv_bin}:{path}"},
            cwd=place.source,
            stdin=None,
            stdout=None,
            stderr=None,
        ).wait()

    def remove(self) -> None:
        shutil.rmtree(paths.run_path(self.run_id) / "work", ignore_errors=True)

    def equivalent(self) -> str:
        return shlex.join(["cd", self.plan.source])


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        elif not (target.exists() and target.samefile(source)):
            shutil.copy(source, target)
    except OSError as error:
        raise StokerError(f"Cannot copy {source} to {target}: {error.strerror or error}") from None
