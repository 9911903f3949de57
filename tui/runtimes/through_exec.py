"""Commands, copies and a shell in a running container, all by way of an engine's exec."""

import os
import posixpath
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from tui import host
from tui.errors import StokerError
from tui.runtimes import archive, environment, errands, git_settings, layout, ownership
from tui.runtimes.base import Channel, Runtime
from tui.runtimes.execution import Execution

_EXEC_ALLOWANCE_S = 20


class ExecRuntime(Runtime):
    # The container's.
    name: str

    @abstractmethod
    def _start(self, argv: Sequence[str]) -> Execution:
        """Start a command as the container's root."""

    @abstractmethod
    def _interact(self, argv: Sequence[str]) -> int:
        """Run a command on this terminal."""

    @property
    def _shares_loopback(self) -> bool:
        return False

    @cached_property
    def _git(self) -> git_settings.Carried:
        return git_settings.for_container(self.settings, shares_loopback=self._shares_loopback)

    @property
    def _user(self) -> tuple[int, int, tuple[int, ...]] | None:
        place = self.placement
        return None if place.uid is None else (place.uid, place.gid or 0, place.groups)

    def _errand(
        self,
        errand: str,
        feed: Iterable[bytes] = (),
        /,
        *,
        python: str | None = None,
        wait_s: float | None = 120,
        sink: IO[bytes] | None = None,
        **arguments: object,
    ) -> host.Completed:
        program = errands.program(errand, arguments)
        return errands.call(
            self._start, python or self.placement.python, program, feed, wait_s, sink
        )

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float | None = 30,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        as_root: bool = False,
    ) -> host.Completed:
        try:
            return self._errand(
                "run",
                [stdin],
                wait_s=None if timeout_s is None else timeout_s + _EXEC_ALLOWANCE_S,
                argv=list(argv),
                env={**self.environment(), **(env or {})},
                cwd=self.placement.source,
                user=None if as_root else self._user,
                input_bytes=len(stdin),
                timeout_s=timeout_s,
            )
        except StokerError as error:
            return host.Completed(host.NOT_FOUND, "", error.cause)

    def connect(self, argv: Sequence[str]) -> Channel:
        return self._start(argv)

    def copy_in(self, source: Path, target: str) -> None:
        self._copy(source, target, keep_newer=False, sent=lambda _: None)

    def _copy(
        self, source: Path, target: str, *, keep_newer: bool, sent: Callable[[int], None]
    ) -> None:
        folder, name = posixpath.split(target.rstrip("/"))
        packed = archive.stream(lambda tar: tar.add(source.resolve(), name), sent)
        done = self._errand(
            "unpack", packed, wait_s=None, folder=folder, user=self._user, keep_newer=keep_newer
        )
        errands.require(done, f"Cannot copy {source} into {self.name}")

    def copy_out(self, source: str, target: Path) -> None:
        errands.receive(
            lambda sink: self._errand("send", wait_s=None, sink=sink, path=source),
            target,
            f"Cannot copy {source} out of {self.name}",
        )

    def _proxies(self) -> dict[str, str]:
        return environment.proxies(shares_loopback=self._shares_loopback)

    def environment(self) -> dict[str, str]:
        name = ownership.user_name()
        variables = {"HOME": layout.home_folder(), "USER": name, "LOGNAME": name, **self._proxies()}
        variables |= environment.pip_variables(
            self.settings.pip_index, shares_loopback=self._shares_loopback
        )
        if environment.pip_certificates():
            variables["PIP_CERT"] = f"{layout.home_folder()}/pip-certificates.pem"
        # A dry run has no launch to copy certificates in.
        variables |= self._git.variables(with_files=self._placement is not None)
        if not self.plan.source.isascii():
            variables["LANG"] = "C.UTF-8"
        return variables

    def reclaim(self) -> None:
        place = self.placement
        if place.uid:
            folders = [place.source, place.work, place.cache, layout.home_folder()]
            done = self._errand(
                "reclaim",
                wait_s=None,
                work=place.work,
                folders=folders,
                uid=place.uid,
                gid=place.gid,
            )
            errands.require(done, "Cannot hand root's files back")

    def shell(self) -> int:
        place = self.placement
        variables = {
            **self.environment(),
            **self.settings.env,
            "TERM": os.environ.get("TERM", "xterm"),
            "STOKER_SOURCE": place.source,
            "STOKER_WORK": place.work,
            "STOKER_CACHE": place.cache,
        }
        venv = f"{place.work}/venv/bin"
        program = errands.program(
            "shell", {"env": variables, "cwd": place.source, "path_first": venv, "user": self._user}
        )
        # The terminal takes standard input, so secrets wait in memory, in a file that runs once.
        path = f"/dev/shm/stoker-shell-{os.urandom(8).hex()}"
        errands.require(self._errand("keep_private", path=path, content=program), "No shell")
        return self._interact([place.python, "-I", path])
